//! The recursive descent over a query's tree.
//!
//! The methods in these files call each other in a circle, as SQL's grammar does: a query has expressions and a
//! `FROM`, and both of those can hold queries. A query's expressions are lowered before its `FROM`, so that each table
//! and subquery is asked only for the columns in use.

mod calls;
mod from;
mod scalar;
mod select;
mod set_operation;
