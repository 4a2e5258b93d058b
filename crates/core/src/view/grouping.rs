//! `GROUP BY`: folded from the changes where each aggregate allows it, and otherwise recomputed group by group.

use super::accumulator::{Accumulator, Extreme};
use super::build::{Clauses, unchanged};
use super::expr::columns_of;
use super::rel::{Aggregate, Operator};
use super::{Block, Builder, Column, Expr, Outputs, Rel};
use crate::sql::list;

/// A call of an aggregate function.
#[derive(Clone)]
pub struct Call {
    pub output: Column,
    pub text: Expr,
    pub fold: Option<Fold>,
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
    fn has_one_answer(&self) -> bool {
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
    /// A variance or, as its root, a standard deviation.
    Spread {
        number: Number,
        is_of_sample: bool,
        is_root: bool,
    },
    Min,
    Max,
    /// `bool_and` and `bool_or`: the value that decides the result if any row has it.
    DecidedBy(bool),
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
        // Accumulators pay only where they are stored.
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
        let tail = Expr::text(format!("GROUP BY ({})", list(&key_columns)));
        let values = calls.iter().map(|call| (call.output.clone(), call.text.clone()));
        let outputs = unchanged(&key_columns).into_iter().chain(values).collect();
        let has_one_answer = !key_columns.iter().any(|key| key.data_type.has_spellings)
            && calls.iter().all(|call| call.fold.as_ref().is_some_and(Fold::has_one_answer));
        let clauses =
            Clauses { outputs, tail, has_one_row_per_key: true, has_one_answer, ..Clauses::default() };
        self.select(Block::of(&self.partitioned(input, key_columns, clauses)), results)
    }

    /// The keys and a column for each call, which is NULL in the rows that the call skips.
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
            let groupings = groupings.iter().map(|it| (it.output.clone(), Expr::text(bits(it).to_string())));
            self.select(Block::of(&groups), unchanged(&columns).into_iter().chain(groupings).collect())
        };
        let parts = sets.iter().map(groups_of).collect();
        self.union(parts, columns.iter().chain(groupings.iter().map(|it| &it.output)).cloned().collect())
    }
}

/// An [`Aggregate`] in the making, whose calls share the accumulators that they have in common.
struct Accumulators<'a> {
    builder: &'a Builder,
    aggregate: Aggregate,
}

impl<'a> Accumulators<'a> {
    fn new(builder: &'a Builder, input: Rel, keys: Vec<Column>) -> Self {
        let spelled: Vec<Column> = keys.iter().filter(|key| key.data_type.has_spellings).cloned().collect();
        let mut this = Self { builder, aggregate: Aggregate { input, keys, accumulators: Vec::new() } };
        this.count("true".to_owned());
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
            accumulators.push_mut((self.builder.column(super::Type::default()), accumulator)).0.clone()
        })
    }

    fn count(&mut self, condition: String) -> Column {
        self.add(Accumulator::Count { condition })
    }

    fn count_values(&mut self, argument: &Column) -> Column {
        self.count(format!("{argument} IS DISTINCT FROM NULL"))
    }

    fn sum(&mut self, argument: Column, number: Number) -> Column {
        let count = self.count_values(&argument);
        let scales = (number == Number::AnyScale).then(|| self.add(Accumulator::Scales(argument.clone())));
        self.add(Accumulator::Sum { argument, count, is_numeric: number != Number::Integer, scales })
    }

    fn result(&mut self, function: Function, argument: Option<Column>) -> Expr {
        let Some(argument) = argument else { return (&self.count("true".to_owned())).into() };
        let (template, columns) = match function {
            Function::Count => ("{}", vec![self.count_values(&argument)]),
            Function::Sum(number) => ("{}", vec![self.sum(argument, number)]),
            Function::Average(number) => (
                "({}::numeric / {}::numeric)",
                vec![self.sum(argument.clone(), number), self.count_values(&argument)],
            ),
            Function::Spread { number, is_of_sample, is_root } => {
                let (count, sum) = (self.count_values(&argument), self.sum(argument.clone(), number));
                let squares = self.add(Accumulator::Squares { argument, count: count.clone() });
                return spread([count, sum, squares], is_of_sample, is_root);
            }
            Function::Min => ("{}", vec![self.add(Accumulator::Extreme(Extreme::Min, argument))]),
            Function::Max => ("{}", vec![self.add(Accumulator::Extreme(Extreme::Max, argument))]),
            Function::DecidedBy(value) => (
                if value { "CASE WHEN {} > 0 THEN {} > 0 END" } else { "CASE WHEN {} > 0 THEN {} = 0 END" },
                vec![self.count_values(&argument), self.count(format!("{argument} IS {value}"))],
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

/// The server's own steps, so that the result has the same digits.
fn spread(accumulators: [Column; 3], is_of_sample: bool, is_root: bool) -> Expr {
    let [count, sum, squares] = accumulators.map(|it| Expr::format("{}::numeric", [&(&it).into()]));
    let rounded = "pg_catalog.round({} * {} - {} * {}, 2 * coalesce(pg_catalog.scale({}), 0))";
    let excess = Expr::format(rounded, [&count, &squares, &sum, &sum, &sum]);
    let freedom = Expr::format(if is_of_sample { "({} - 1::numeric)" } else { "{}" }, [&count]);
    let mut value = Expr::format("({} / ({} * {}))", [&excess, &count, &freedom]);
    if is_root {
        // With so many more digits that rounding twice gives what rounding once would.
        let root = "pg_catalog.round(pg_catalog.sqrt(pg_catalog.round({}, 3 * pg_catalog.length({}::text))), \
                    coalesce(pg_catalog.scale({}), 0))";
        value = Expr::format(root, [&value; 3]);
    }
    // The server keeps squares with more decimals than a numeric can have. Overflowing has the view recomputed.
    let cases = "CASE WHEN {} < 1::numeric THEN NULL \
                 WHEN pg_catalog.scale({}) > 8191 THEN 1e131071 * pg_catalog.scale({})::numeric \
                 WHEN {} = 0::numeric THEN 0::numeric ELSE {} END";
    Expr::format(cases, [&freedom, &sum, &sum, &excess, &value])
}
