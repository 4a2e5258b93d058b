//! `GROUP BY`: folded from the changes where each aggregate allows it, and otherwise recomputed group by group.

use std::convert::identity;

use super::accumulator::{Accumulator, Extreme};
use super::build::{Block, Builder, Clauses, unchanged};
use super::column::{Column, Columns, Type};
use super::ir::{Aggregate, Expr, Operator, Outputs, Rel, columns_of};
use crate::sql::{Fragment, list, sql};

/// A call of an aggregate function.
#[derive(Clone)]
pub struct Call {
    pub output: Column,
    pub text: Expr,
    /// `None` if it can only be recomputed from all the rows of a group.
    pub fold: Option<Fold>,
    /// If it has `ORDER BY` or `DISTINCT`, those of its sort keys that are bare columns.
    pub sorted_by: Option<Columns>,
}

/// A call whose result follows from accumulators.
#[derive(Clone)]
pub struct Fold {
    pub function: Function,
    /// A column of the argument's type, and the argument. None for `count(*)`.
    pub argument: Option<(Column, Expr)>,
    pub filter: Option<Expr>,
    pub is_distinct: bool,
}

impl Fold {
    /// Of equal values such as `1.0` and `1.00`, an extreme or `DISTINCT` may keep either.
    fn is_deterministic(&self) -> bool {
        let picks_among_equals = match self.function {
            Function::Count => false,
            Function::Min | Function::Max => true,
            _ => self.is_distinct,
        };
        !picks_among_equals || self.argument.as_ref().is_none_or(|(it, _)| !it.data_type.has_spellings)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum(Number),
    Average(Number),
    Variance(Number, Estimate),
    StandardDeviation(Number, Estimate),
    Min,
    Max,
    BoolAnd,
    BoolOr,
}

/// Whether a variance is that of a sample, as in `var_samp`, or of a whole population, as in `var_pop`.
#[derive(Clone, Copy, PartialEq)]
pub enum Estimate {
    Sample,
    Population,
}

/// The kinds of number whose sums are exact.
#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Integer,
    /// `numeric(p,s)`, which can also be NaN.
    FixedScale,
    /// `numeric`, whose sum shows as many decimals as its longest term.
    AnyScale,
}

/// `GROUPING(keys)`.
pub struct Grouping {
    pub output: Column,
    pub keys: Vec<Column>,
}

impl Builder {
    /// A row for each group, with the keys and then the calls' results.
    pub fn aggregate(&self, block: Block, keys: Outputs, calls: &[Call]) -> Rel {
        let key_columns: Vec<Column> = keys.iter().map(|(column, _)| column.clone()).collect();
        let results = unchanged(key_columns.iter().chain(calls.iter().map(|call| &call.output)));
        let read = columns_of(calls.iter().map(|call| &call.text));
        let folds: Option<Vec<&Fold>> = calls.iter().map(|call| call.fold.as_ref()).collect();
        // Accumulators help only if they are stored, which those of a correlated subquery are not.
        if let Some(folds) = folds.filter(|_| read.is_subset(&block.columns()))
            && let (input, arguments) = self.arguments(block.clone(), &keys, &folds)
            && input.is_maintained()
        {
            let mut aggregate = Accumulators::new(self, input, key_columns.clone());
            let values =
                folds.iter().zip(arguments).map(|(fold, argument)| aggregate.result(fold.function, argument));
            let values: Outputs = calls.iter().map(|call| call.output.clone()).zip(values).collect();
            return self.select(Block::of(&aggregate.finish()), [unchanged(&key_columns), values].concat());
        }
        let carried = block.carry(&read).into_iter().filter(|(column, _)| !key_columns.contains(column));
        let input = self.select(block.clone(), keys.iter().cloned().chain(carried).collect());
        let tail = Expr::text(sql!("GROUP BY ({})", list(&key_columns)));
        let values = calls.iter().map(|call| (call.output.clone(), call.text.clone()));
        let outputs = unchanged(&key_columns).into_iter().chain(values).collect();
        // The plan may sort the input for the keys or for one call, and then all the calls see that order.
        let may_be_sorted = !key_columns.is_empty() || calls.iter().any(|call| call.sorted_by.is_some());
        let has_one_answer = |call: &Call| match &call.sorted_by {
            _ if call.fold.as_ref().is_some_and(Fold::is_deterministic) => true,
            Some(by) => input.sorts_without_ties(by, call.text.columns().iter().filter(|it| input.binds(it))),
            None => !may_be_sorted && input.has_fixed_order(),
        };
        let is_deterministic =
            !key_columns.iter().any(|key| key.data_type.has_spellings) && calls.iter().all(has_one_answer);
        let clauses =
            Clauses { outputs, tail, has_one_row_per_key: true, is_deterministic, ..Clauses::default() };
        self.select(Block::of(&self.partitioned(input, key_columns, clauses)), results)
    }

    /// The input of the accumulators: the keys, and a column for each call that is NULL in the rows that the call
    /// skips. Also returns that column for each call, or `None` for a plain `count(*)`.
    fn arguments(&self, block: Block, keys: &Outputs, folds: &[&Fold]) -> (Rel, Vec<Option<Column>>) {
        let mut plain = keys.clone();
        let mut distinct = Outputs::new();
        let mut argument_of = |fold: &&Fold| {
            let counted = || fold.filter.as_ref().map(|_| (self.column_of("integer"), Expr::text("1")));
            let (column, mut value) = fold.argument.clone().or_else(counted)?;
            if let Some(filter) = &fold.filter {
                value = Expr::format("CASE WHEN {} THEN {} END", [filter, &value]);
            }
            let (outputs, first) =
                if fold.is_distinct { (&mut distinct, 0) } else { (&mut plain, keys.len()) };
            let same =
                outputs[first..].iter().find(|(_, other)| *other == value).map(|(column, _)| column.clone());
            same.or_else(|| Some(outputs.push_mut((column, value)).0.clone()))
        };
        let mut arguments: Vec<_> = folds.iter().map(&mut argument_of).collect();
        if distinct.is_empty() {
            return (self.select(block, plain), arguments);
        }
        // Each DISTINCT argument adds its distinct values as rows of their own, which the other calls must skip.
        if arguments.contains(&None) {
            let row = plain.push_mut((self.column_of("integer"), Expr::text("1"))).0.clone();
            arguments = arguments.into_iter().map(|argument| argument.or(Some(row.clone()))).collect();
        }
        let all = self.select(block, [&plain[..], &distinct].concat());
        let part = |outputs: &[(Column, Expr)]| {
            self.select(Block::of(&all), unchanged(outputs.iter().map(|it| &it.0)))
        };
        let values = |argument| self.distinct(&part(&[&keys[..], std::slice::from_ref(argument)].concat()));
        let parts = distinct.iter().map(values).chain((plain.len() > keys.len()).then(|| part(&plain)));
        (
            self.union(parts.map(|part| self.pad(&part, &all.columns)).collect(), all.columns.clone()),
            arguments,
        )
    }

    pub fn distinct(&self, input: &Rel) -> Rel {
        self.aggregate(Block::of(input), unchanged(&input.columns), &[])
    }

    /// The groups of each of the `sets`, with the keys, the calls' results and the `groupings`.
    pub fn grouping_sets(
        &self,
        block: Block,
        keys: Outputs,
        sets: &[Vec<Column>],
        calls: &[Call],
        groupings: &[Grouping],
    ) -> Rel {
        let mut columns: Vec<Column> = keys.iter().map(|(column, _)| column.clone()).collect();
        let mut carried = block.carry(&columns_of(calls.iter().map(|call| &call.text)));
        carried.retain(|(column, _)| !columns.contains(column));
        let input = self.select(block, [keys, carried].concat());
        columns.extend(calls.iter().map(|call| call.output.clone()));
        let groups_of = |set: &Vec<Column>| {
            let groups = self.pad(&self.aggregate(Block::of(&input), unchanged(set), calls), &columns);
            let bits =
                |it: &Grouping| it.keys.iter().fold(0, |bits, key| bits * 2 + i32::from(!set.contains(key)));
            let groupings =
                groupings.iter().map(|it| (it.output.clone(), Expr::text(Fragment::of(bits(it)))));
            self.select(Block::of(&groups), unchanged(&columns).into_iter().chain(groupings).collect())
        };
        let parts = sets.iter().map(groups_of).collect();
        self.union(parts, columns.iter().chain(groupings.iter().map(|it| &it.output)).cloned().collect())
    }
}

/// Builds an [`Aggregate`]. Calls that need the same accumulator share it.
struct Accumulators<'a> {
    builder: &'a Builder,
    aggregate: Aggregate,
}

impl<'a> Accumulators<'a> {
    fn new(builder: &'a Builder, input: Rel, keys: Vec<Column>) -> Self {
        let spelled: Vec<Column> = keys.iter().filter(|key| key.data_type.has_spellings).cloned().collect();
        let mut this = Self { builder, aggregate: Aggregate { input, keys, accumulators: Vec::new() } };
        this.count("true".into());
        if !spelled.is_empty() {
            this.add(Accumulator::Spelling(spelled));
        }
        this
    }

    fn add(&mut self, accumulator: Accumulator) -> Column {
        let accumulators = &mut self.aggregate.accumulators;
        let same =
            accumulators.iter().find(|(_, other)| *other == accumulator).map(|(column, _)| column.clone());
        same.unwrap_or_else(|| {
            accumulators.push_mut((self.builder.column(Type::default()), accumulator)).0.clone()
        })
    }

    fn count(&mut self, condition: Fragment) -> Column {
        self.add(Accumulator::Count { condition })
    }

    fn count_values(&mut self, argument: &Column) -> Column {
        self.count(sql!("{argument} IS DISTINCT FROM NULL"))
    }

    fn sum(&mut self, argument: Column, number: Number) -> Column {
        let count = self.count_values(&argument);
        let scales = (number == Number::AnyScale).then(|| self.add(Accumulator::Scales(argument.clone())));
        self.add(Accumulator::Sum { argument, count, is_numeric: number != Number::Integer, scales })
    }

    fn result(&mut self, function: Function, argument: Option<Column>) -> Expr {
        let Some(argument) = argument else { return (&self.count("true".into())).into() };
        let (template, columns) = match function {
            Function::Count => ("{}", vec![self.count_values(&argument)]),
            Function::Sum(number) => ("{}", vec![self.sum(argument, number)]),
            Function::Average(number) => (
                "({}::numeric / {}::numeric)",
                vec![self.sum(argument.clone(), number), self.count_values(&argument)],
            ),
            Function::Variance(number, estimate) | Function::StandardDeviation(number, estimate) => {
                let (count, sum) = (self.count_values(&argument), self.sum(argument.clone(), number));
                let squares = self.add(Accumulator::Squares { argument, count: count.clone() });
                let is_root = matches!(function, Function::StandardDeviation(..));
                return variance(
                    [count, sum, squares],
                    estimate,
                    if is_root { square_root } else { identity },
                );
            }
            Function::Min => ("{}", vec![self.add(Accumulator::Extreme(Extreme::Min, argument))]),
            Function::Max => ("{}", vec![self.add(Accumulator::Extreme(Extreme::Max, argument))]),
            Function::BoolOr => (
                "CASE WHEN {} > 0 THEN {} > 0 END",
                vec![self.count_values(&argument), self.count(sql!("{argument} IS true"))],
            ),
            Function::BoolAnd => (
                "CASE WHEN {} > 0 THEN {} = 0 END",
                vec![self.count_values(&argument), self.count(sql!("{argument} IS false"))],
            ),
        };
        Expr::format(template, &columns.iter().map(Expr::from).collect::<Vec<_>>())
    }

    fn finish(self) -> Rel {
        let Aggregate { keys, accumulators, .. } = &self.aggregate;
        let columns = keys.iter().chain(accumulators.iter().map(|(column, _)| column)).cloned().collect();
        self.builder.rel(Operator::Aggregate(self.aggregate), columns)
    }
}

/// A variance, with `finish` applied to it. It follows the server's own steps, so that it has the same digits.
fn variance(accumulators: [Column; 3], estimate: Estimate, finish: fn(Expr) -> Expr) -> Expr {
    let [count, sum, squares] = accumulators.map(|it| Expr::format("{}::numeric", [&(&it).into()]));
    let rounded = "pg_catalog.round({} * {} - {} * {}, 2 * coalesce(pg_catalog.scale({}), 0))";
    let numerator = Expr::format(rounded, [&count, &squares, &sum, &sum, &sum]);
    let degrees_of_freedom =
        Expr::format(if estimate == Estimate::Sample { "({} - 1::numeric)" } else { "{}" }, [&count]);
    let value = finish(Expr::format("({} / ({} * {}))", [&numerator, &count, &degrees_of_freedom]));
    // A numeric has at most 16,383 decimals, so the square of a value with over 8,191 would be rounded. The server's
    // own aggregate keeps more. For such values the second case overflows on purpose: any error makes the refresh
    // fall back to the user's own query, which gives the exact result.
    let cases = "CASE WHEN {} < 1::numeric THEN NULL \
                 WHEN pg_catalog.scale({}) > 8191 THEN 1e131071 * pg_catalog.scale({})::numeric \
                 WHEN {} = 0::numeric THEN 0::numeric ELSE {} END";
    Expr::format(cases, [&degrees_of_freedom, &sum, &sum, &numerator, &value])
}

/// The root with as many decimals as `value`. It is first computed with so many more that rounding it a second time
/// gives the same digits as the server's single rounding.
fn square_root(value: Expr) -> Expr {
    let root = "pg_catalog.round(pg_catalog.sqrt(pg_catalog.round({}, 3 * pg_catalog.length({}::text))), \
                coalesce(pg_catalog.scale({}), 0))";
    Expr::format(root, [&value; 3])
}
