//! Finds the places in a query where tables are named, without parsing the rest of it.

use std::collections::HashMap;

use super::Name;
use super::cursor::Cursor;

pub const ENDS_OF_FROM: &str =
    "WHERE GROUP HAVING WINDOW ORDER LIMIT OFFSET FETCH FOR UNION INTERSECT EXCEPT VALUES";

/// The query itself, or a group in brackets.
#[derive(Default)]
struct Level {
    has_select: bool,
    is_in_from: bool,
    is_in_with: bool,
    is_recursive: bool,
    /// The name of the CTE being read. It isn't visible until its body has ended.
    pending_cte: Option<String>,
    ctes: Vec<String>,
}

/// Each place where a `FROM` item starts with a name that is not a CTE's.
pub fn places(mut query: Cursor) -> Vec<Cursor> {
    let (mut places, mut outer, mut level) = (Vec::new(), Vec::new(), Level::default());
    let (first, mut visible, mut expects_table) = (query.at, HashMap::<String, usize>::new(), false);
    while let Some(token) = query.peek() {
        let follows = |words| query.at > first && query.previous().is_some_and(|it| it.is_any(words));
        let was_expected = std::mem::take(&mut expects_table);
        let mut named = None;
        if token.is_any("( [") {
            outer.push(std::mem::replace(&mut level, Level { is_in_from: was_expected, ..Level::default() }));
            expects_table = was_expected;
        } else if token.is_any(") ]") {
            let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
            inner.ctes.iter().for_each(|name| *visible.entry(name.clone()).or_insert(1) -= 1);
            named = level.pending_cte.take_if(|_| !Cursor { at: query.at + 1, ..query }.sees("AS"));
        } else if follows(". AS") {
            // Any word may be a name here.
        } else if token.is("WITH") && (query.at == first || follows("(")) {
            (level.is_in_with, level.is_in_from) = (true, false);
        } else if level.is_in_with && token.is("RECURSIVE") {
            level.is_recursive = true;
        } else if level.is_in_with && follows("WITH RECURSIVE ,") {
            level.pending_cte = { query }.identifier().ok();
            named = level.pending_cte.take_if(|_| level.is_recursive);
        } else if token.is_any("SELECT TABLE") {
            (level.has_select, level.is_in_from, level.is_in_with) = (true, false, false);
            expects_table = token.is("TABLE");
        } else if token.is("FROM") && level.has_select && !follows("DISTINCT") {
            (level.is_in_from, expects_table) = (true, true);
        } else if token.is_any("JOIN ,") {
            expects_table = level.is_in_from;
        } else if token.is_any(ENDS_OF_FROM) {
            level.is_in_from = false;
        } else if token.is_any("ONLY LATERAL") {
            expects_table = was_expected;
        } else if was_expected && token.is_name() {
            let is_cte =
                |it: Name| it.schema.is_none() && visible.get(&it.name).is_some_and(|&count| count > 0);
            if !table(&mut { query }).is_some_and(is_cte) {
                places.push(query);
            }
        }
        if let Some(name) = named {
            *visible.entry(name.clone()).or_default() += 1;
            level.ctes.push(name);
        }
        query.at += 1;
    }
    places
}

/// Consumes the table's name at one of the [`places`]. `None` for a function.
pub fn table(place: &mut Cursor) -> Option<Name> {
    // The server allows the current database's name before the schema.
    if matches!(place.rest(), [_, first, _, second, ..] if first.is(".") && second.is(".")) {
        place.at += 2;
    }
    place.name().ok().filter(|_| !place.sees("("))
}
