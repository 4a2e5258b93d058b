//! The part of `weir_core::sql::sql!` that must read a string literal, which `macro_rules!` can't.

use proc_macro::{Delimiter, Group, Ident, Literal, TokenStream, TokenTree};

/// Turns a format string into a tuple of references to the variables that it captures.
///
/// `"SELECT {columns} FROM {table}"` becomes `(&columns, (&table, ()))`.
#[proc_macro]
pub fn captured_variables(input: TokenStream) -> TokenStream {
    let literal = literal_in(input);
    let source = literal.to_string().replace("{{", "");
    let names = source.split('{').skip(1).filter_map(|rest| rest.split(['}', ':']).next());
    let variables =
        names.filter(|name| name.starts_with(|first: char| first.is_alphabetic() || first == '_'));
    let tuple = |items| TokenStream::from(TokenTree::from(Group::new(Delimiter::Parenthesis, items)));
    let token = |text: &str| text.parse::<TokenStream>().expect("punctuation is a token");
    variables.fold(tuple(TokenStream::new()), |others, name| {
        // With the literal's span, the name is looked up where the string was written.
        let variable = TokenTree::from(Ident::new(name, literal.span())).into();
        tuple([token("&"), variable, token(","), others].into_iter().collect())
    })
}

/// A literal that another macro passes on comes wrapped in an invisible group.
fn literal_in(input: TokenStream) -> Literal {
    match input.into_iter().next() {
        Some(TokenTree::Literal(literal)) => literal,
        Some(TokenTree::Group(group)) => literal_in(group.stream()),
        _ => panic!("expected a string literal"),
    }
}
