//! A streaming table that is declared before its flows. The first of them decides what kind of dataset it is.

mod define;
mod kind;

pub use define::create;
pub use kind::Declared;
