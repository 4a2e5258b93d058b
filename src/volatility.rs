//! Whether a query, or a part of one, would give the same result if it ran again over the same rows.
//!
//! We call a function repeatable if it gives the same result for the same arguments at every refresh. That is wider
//! than `IMMUTABLE`, because a flow always runs with the same settings, such as `TimeZone`.

use std::collections::BTreeSet;

use crate::pg::query_tree::{
    AggregateCall, CommonTable, Constant, Entry, EntryKind, EntryReference, Function, Join, JoinKind, Node,
    Select, Target, TextCast, ValueFunction, Variable, Volatility, WindowCall,
};
use crate::pg::{Query, Table};

/// Why a result may differ, as the end of a sentence that begins "The query".
pub struct Volatile(pub String);

type Checked<T = ()> = Result<T, Volatile>;

/// A built-in `STABLE` function whose name starts with one of these depends only on settings.
#[rustfmt::skip]
const REPEATABLE_PREFIXES: &[&str] = &[
    // Dates and times.
    "date", "extract", "generate_series", "in_range", "interval", "make_timestamptz", "overlaps", "time",
    // Conversion to and from text.
    "array_in", "array_out", "array_to_", "domain_in", "enum_in", "enum_out", "multirange_", "range_", "record_",
    "to_char", "to_date", "to_number", "to_timestamp",
    // Strings.
    "anytextcat", "concat", "convert", "format", "length", "quote_", "textanycat",
    // Money.
    "cash_", "money", "numeric",
    // JSON and XML.
    "json", "row_to_json", "to_json", "xml",
    // Text search.
    "phraseto_tsquery", "plainto_tsquery", "to_tsquery", "to_tsvector", "ts_headline",
    "ts_match_", "websearch_to_tsquery",
];

/// The exceptions, which also read the catalog or the current date.
const NOT_REPEATABLE: &[&str] = &["format_type", "timetz"];

/// Returns the functions that `node` itself calls. Fails if its value can change while the tables don't.
pub fn require_repeatable(node: Node) -> Checked<Vec<Function>> {
    if node.is::<ValueFunction>() {
        return Err(Volatile(format!("uses {}, whose value can change by itself", node.deparse())));
    }
    // `'now'::text::timestamp` is read anew each time that it runs, unlike `'now'::timestamp`.
    if node.get::<TextCast>().is_some_and(|cast| cast.operand().is::<Constant>())
        && let text = node.deparse()
        && ["'now'", "'today'", "'tomorrow'", "'yesterday'"]
            .iter()
            .any(|word| text.as_str().to_lowercase().contains(word))
    {
        return Err(Volatile(format!("uses {text}, whose value can change by itself")));
    }
    let mut functions = node.called_functions();
    // An aggregate always counts as `IMMUTABLE`, whatever the functions that it is made of are.
    let aggregate = node.get().map(AggregateCall::function).or(node.get().map(WindowCall::function));
    functions
        .extend(aggregate.filter(|it| !it.is_built_in()).into_iter().flat_map(Function::aggregate_parts));
    match functions.iter().copied().find(|&function| !is_repeatable(function)) {
        None => Ok(functions),
        Some(it) if it.is_built_in() => {
            Err(Volatile(format!("calls {}(), whose result can change by itself", it.name())))
        }
        Some(it) => Err(Volatile(format!(
            "calls {}(), which is not declared IMMUTABLE and so may read tables",
            it.name()
        ))),
    }
}

fn is_repeatable(function: Function) -> bool {
    match function.volatility() {
        Volatility::Immutable => true,
        Volatility::Stable if function.is_built_in() => {
            let name = function.name();
            REPEATABLE_PREFIXES.iter().any(|start| name.starts_with(start))
                && !NOT_REPEATABLE.contains(&name.as_str())
        }
        _ => false,
    }
}

/// Fails unless the query's rows and these `columns` depend on nothing but the `tables`. Its other columns may be
/// looked up in any table, by a subquery or an outer join, and may call any function.
pub fn require_decided_by(query: &Query, tables: &[Table], columns: &[&str]) -> Checked {
    query.with_tree(|root| {
        let wanted = outputs_named(root, columns).map(Target::number).collect();
        Checker { root, tables, seen: BTreeSet::new() }.check_level(root, &wanted)
    })
}

/// Whether the column is a value such as `now()`: it changes from run to run, and uses no other column.
pub fn is_generated_per_run(query: &Query, column: &str) -> bool {
    query.with_tree(|root| outputs_named(root, &[column]).any(|output| is_generated_per_run_in(root, output)))
}

fn outputs_named<'a>(query: Select<'a>, names: &[&str]) -> impl Iterator<Item = Target<'a>> {
    let is_named =
        |it: &Target| !it.is_hidden() && it.name().is_some_and(|name| names.contains(&name.as_str()));
    query.targets().into_iter().filter(is_named)
}

fn is_generated_per_run_in(level: Select, output: Target) -> bool {
    let Some(variable) = output.expr().get::<Variable>() else {
        let nodes = output.expr().descendants();
        return !nodes.iter().any(|it| it.is::<Variable>())
            && nodes.iter().any(|&it| require_repeatable(it).is_err());
    };
    if variable.levels_up() > 0 || level.set_operation().is_some() {
        return false;
    }
    let EntryKind::Subquery(inner) = level.entry(variable.entry()).kind() else { return false };
    inner
        .targets()
        .into_iter()
        .any(|it| it.number() == variable.attribute() && is_generated_per_run_in(inner, it))
}

/// Follows some output columns and the query's conditions down to what they use. Where it can't follow single columns
/// it checks all of a subquery, so it may fail needlessly, but misses nothing.
struct Checker<'a> {
    root: Select<'a>,
    tables: &'a [Table],
    /// The common table expressions that have been checked in full.
    seen: BTreeSet<String>,
}

impl<'a> Checker<'a> {
    /// Checks what decides the level's rows and its `wanted` output columns. Column number 0 stands for all.
    fn check_level(&mut self, level: Select, wanted: &BTreeSet<i16>) -> Checked {
        let combines_rows =
            level.has_groups() || level.has_window_functions() || !level.distinct().is_empty();
        if combines_rows || level.limit().or(level.offset()).is_some() || level.set_operation().is_some() {
            return self.check_all(level.node());
        }
        let is_wanted =
            |it: &Target| wanted.contains(&0) || wanted.contains(&it.number()) || it.expr().returns_set();
        let outputs = level.targets().into_iter().filter(is_wanted).map(Target::expr);
        let (mut expressions, mut required) = (outputs.chain(level.from().condition()).collect(), Vec::new());
        for item in level.from().items() {
            collect_required(item, &mut expressions, &mut required);
        }

        let mut variables = Vec::new();
        for &index in &required {
            match level.entry(index).kind() {
                EntryKind::Functions(functions) => expressions.extend(functions.iter().map(|it| it.call())),
                EntryKind::Values(rows) => expressions.extend(rows.concat()),
                EntryKind::TableFunction(function) => expressions.push(function),
                EntryKind::Subquery(lateral) => variables.extend(Variable::all_in(lateral.node(), 1)),
                _ => {}
            }
        }
        for expression in expressions {
            self.check_all(expression)?;
            variables.extend(Variable::all_in(expression, 0));
        }
        let mut used = vec![BTreeSet::new(); required.len()];
        while let Some(variable) = variables.pop() {
            if let Some(aliased) = variable.at_own_level(|node| level.resolve_alias(node)) {
                variables.extend(Variable::all_in(aliased, 0));
            } else if let Some(at) = required.iter().position(|&index| index == variable.entry()) {
                used[at].insert(variable.attribute());
            } else {
                return self.check_all(level.node());
            }
        }
        required
            .into_iter()
            .zip(used)
            .try_for_each(|(index, used)| self.check_entry(level.entry(index), &used))
    }

    fn check_entry(&mut self, entry: Entry, wanted: &BTreeSet<i16>) -> Checked {
        match entry.kind() {
            EntryKind::Subquery(query) => self.check_level(query, wanted),
            EntryKind::CommonTable { name, .. } => match self.definitions(&name)[..] {
                [only] if !only.is_recursive() => self.check_level(only.query(), wanted),
                _ => self.check_all(entry.node()),
            },
            _ => self.check_all(entry.node()),
        }
    }

    /// Checks everything under `node`.
    fn check_all(&mut self, node: Node) -> Checked {
        for node in node.descendants() {
            require_repeatable(node)?;
            match node.get().map(Entry::kind) {
                Some(EntryKind::Relation(table)) if !self.tables.contains(&table) => {
                    return Err(Volatile(format!("reads {table}")));
                }
                Some(EntryKind::CommonTable { name, .. }) if self.seen.insert(name.clone()) => {
                    self.definitions(&name)
                        .into_iter()
                        .try_for_each(|it| self.check_all(it.query().node()))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The common table expressions of this name, at any level.
    fn definitions(&self, name: &str) -> Vec<CommonTable<'a>> {
        let all = self.root.node().descendants().into_iter().filter_map(Node::get::<CommonTable>);
        all.filter(|it| it.name() == name).collect()
    }
}

/// Adds the conditions and entries under an item of `FROM` that decide whether a row is there. The optional side of
/// an outer join doesn't.
fn collect_required<'a>(item: Node<'a>, conditions: &mut Vec<Node<'a>>, entries: &mut Vec<i32>) {
    let Some(join) = item.get::<Join>() else { return entries.extend(item.get().map(EntryReference::index)) };
    let (condition, sides) = match join.kind() {
        JoinKind::Left => (None, vec![join.left()]),
        JoinKind::Right => (None, vec![join.right()]),
        JoinKind::Inner | JoinKind::Full => (join.condition(), vec![join.left(), join.right()]),
    };
    conditions.extend(condition);
    sides.into_iter().for_each(|side| collect_required(side, conditions, entries));
}
