//! Building the IR.
//!
//! A selection is split here into its linear part, whose changes follow from its inputs' changes alone, and the part
//! that has subqueries.

use std::cell::Cell;
use std::rc::Rc;

use super::column::{Column, Columns, Type};
use super::ir::{
    Expr, Input, Match, Operator, Outputs, Partitioned, Rel, Removal, RowOrder, Select, columns_of,
};
use super::render::column_aliases;
use crate::sql::{list, sql};

/// A `FROM` and a `WHERE`.
#[derive(Clone, Default)]
pub struct Block {
    pub(super) inputs: Vec<Input>,
    pub conditions: Vec<Expr>,
}

impl Block {
    pub fn of(rel: &Rel) -> Self {
        Self { inputs: vec![Input { rel: rel.clone(), is_optional: false }], conditions: Vec::new() }
    }

    pub fn join(mut self, other: Self) -> Self {
        self.inputs.extend(other.inputs);
        self.filter(other.conditions)
    }

    pub fn filter(mut self, conditions: impl IntoIterator<Item = Expr>) -> Self {
        self.conditions.extend(conditions);
        self
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Rel> {
        self.inputs.iter().map(|input| &input.rel)
    }

    pub(super) fn columns(&self) -> Columns {
        self.inputs().flat_map(|input| input.columns.iter().cloned()).collect()
    }

    /// The columns that its conditions and lateral inputs read.
    fn reads(&self) -> Columns {
        let lateral = self.inputs.iter().flat_map(|input| input.rel.outer_columns.iter().cloned());
        lateral.chain(columns_of(&self.conditions)).collect()
    }

    /// Outputs that pass on those of the `wanted` columns that it has.
    pub fn carry(&self, wanted: &Columns) -> Outputs {
        unchanged(self.columns().intersection(wanted))
    }

    /// Moves the chosen inputs to a new block, with those of the chosen conditions that read only these inputs.
    fn extract(&mut self, input: impl Fn(&Rel) -> bool, condition: impl Fn(&Expr) -> bool) -> Self {
        let inputs = self.inputs.extract_if(.., |it| input(&it.rel)).collect();
        let part = Self { inputs, conditions: Vec::new() };
        let columns = part.columns();
        part.filter(self.conditions.extract_if(.., |it| condition(it) && it.columns().is_subset(&columns)))
    }
}

/// Outputs that pass on the columns as they are.
pub fn unchanged<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Outputs {
    columns.into_iter().map(|column| (column.clone(), column.into())).collect()
}

/// Makes columns and operators. It numbers them in the order of the calls, on which a plan's fingerprint depends.
#[derive(Default)]
pub struct Builder {
    columns: Cell<u32>,
    operators: Cell<u32>,
}

impl Builder {
    pub fn column(&self, data_type: impl Into<Rc<Type>>) -> Column {
        Column { number: self.columns.replace(self.columns.get() + 1), data_type: data_type.into() }
    }

    /// A column of our own, which is never a key.
    pub(super) fn column_of(&self, type_name: &'static str) -> Column {
        self.column(Type { name: type_name.into(), null: sql!("NULL::{type_name}"), ..Type::default() })
    }

    pub(super) fn rel(&self, operator: Operator, columns: Vec<Column>) -> Rel {
        Rel::new(self.operators.replace(self.operators.get() + 1), operator, columns)
    }

    pub fn table(&self, source: usize, columns: Vec<(Column, String)>) -> Rel {
        let (columns, names) = columns.into_iter().unzip();
        self.rel(Operator::Table { source, names }, columns)
    }

    /// The rows of `from_item`, whose columns are `columns` in order.
    pub fn opaque(&self, from_item: &Expr, columns: Vec<Column>, order: RowOrder) -> Rel {
        let text = Expr::format("SELECT * FROM {} t", [from_item]).then_text(column_aliases(&columns));
        self.rel(Operator::Opaque(text, order), columns)
    }

    /// `columns` of `input`, sorted by the clause `order`. Only an operator that reads it directly sees that order.
    pub fn sorted(&self, input: &Rel, order: &Expr, columns: Vec<Column>) -> Rel {
        let names = Expr::text(list(&columns));
        let text = Expr::format("SELECT {} FROM ({}) t {}", [&names, &input.into(), order]);
        let may_have_ties = !input.sorts_without_ties(&order.columns(), &columns);
        self.rel(Operator::Opaque(text, RowOrder::Sorted { may_have_ties }), columns)
    }

    /// The rows of all the inputs, whose columns match by position.
    pub fn union(&self, inputs: Vec<Rel>, columns: Vec<Column>) -> Rel {
        self.rel(Operator::Union(inputs), columns)
    }

    /// `SELECT prefix outputs FROM input tail`, where rows with different `keys` don't affect each other.
    pub(super) fn partitioned(&self, input: Rel, keys: Vec<Column>, clauses: Clauses) -> Rel {
        let Clauses { prefix, mut outputs, tail, has_one_row_per_key, keeps_first_rows, is_deterministic } =
            clauses;
        self.ensure_a_column(&mut outputs);
        let named = |(column, expr): &(Column, Expr)| expr.clone().then_text(sql!(" AS {column}"));
        let head = prefix.then(&Expr::join(outputs.iter().map(named), ", "));
        let operator = Operator::Partitioned(Partitioned {
            input,
            keys,
            head,
            tail,
            has_one_row_per_key,
            keeps_first_rows,
            is_deterministic,
        });
        self.rel(operator, outputs.into_iter().map(|(column, _)| column).collect())
    }

    /// `SELECT outputs` over the block.
    pub fn select(&self, mut block: Block, outputs: Outputs) -> Rel {
        if let ([input], []) = (&block.inputs[..], &block.conditions[..])
            && !input.is_optional
            && !matches!(input.rel.operator, Operator::Opaque(..))
            && outputs == unchanged(&input.rel.columns)
        {
            return input.rel.clone();
        }
        let wanted = columns_of(outputs.iter().map(|(_, expr)| expr));
        let own = block.columns();
        if !wanted.is_subset(&own) || !block.reads().is_subset(&own) {
            return self.plain_select(self.gather_uncorrelated(block, &wanted), outputs);
        }
        let driver = linear_part(&mut block);
        if block.inputs.is_empty() && block.conditions.is_empty() && !outputs.iter().any(|it| it.1.may_vary())
        {
            return self.plain_select(self.push_filters_down(driver, &wanted), outputs);
        }
        self.dependent(driver, block, outputs)
    }

    /// `rel` with exactly these `columns`. Those that it lacks are NULL.
    pub(super) fn pad(&self, rel: &Rel, columns: &[Column]) -> Rel {
        let value =
            |it: &Column| if rel.columns.contains(it) { it.into() } else { Expr::text(&it.data_type.null) };
        self.select(Block::of(rel), columns.iter().map(|column| (column.clone(), value(column))).collect())
    }

    fn plain_select(&self, block: Block, outputs: Outputs) -> Rel {
        let (columns, outputs) = outputs.into_iter().unzip();
        self.rel(
            Operator::Select(Select { inputs: block.inputs, conditions: block.conditions, outputs }),
            columns,
        )
    }

    /// Makes `part` a subquery, and the first input of `rest`. It keeps only the columns that are still read.
    fn nest(&self, part: Block, rest: Block, wanted: &Columns) -> Block {
        let read = wanted | &rest.reads();
        let outputs =
            unchanged(part.inputs().flat_map(|input| &input.columns).filter(|it| read.contains(it)));
        Block::of(&self.select(part, outputs)).join(rest)
    }

    /// Filters each input of a join by itself, so that the planner is told how many of its changes pass.
    fn push_filters_down(&self, mut block: Block, wanted: &Columns) -> Block {
        let joined = maintained_inputs(&block);
        for rel in joined.iter().rev().filter(|_| joined.len() > 1) {
            let part = block.extract(|input| input == rel, |condition| !condition.columns().is_empty());
            block = self.nest(part, block, wanted);
        }
        block
    }

    /// In a correlated subquery, joins what can be joined without the outer row, so that it has changes of its own.
    fn gather_uncorrelated(&self, mut block: Block, wanted: &Columns) -> Block {
        let mut waiting = maintained_inputs(&block);
        while let Some(first) = waiting.pop() {
            let mut group = vec![first];
            while let Some(next) = waiting.iter().position(|rel| is_joined(rel, &group, &block.conditions)) {
                group.push(waiting.remove(next));
            }
            let part = block.extract(|input| group.contains(input), |_| true);
            block = self.nest(part, block, wanted);
        }
        block
    }

    fn dependent(&self, mut driver: Block, mut rest: Block, mut outputs: Outputs) -> Rel {
        let wanted = columns_of(outputs.iter().map(|(_, expr)| expr));
        // The cheaper conditions move into the driver, which is then stored, so that the costliest ones are evaluated
        // for as few rows as possible.
        if let (true, Some(costliest)) =
            (rest.inputs.is_empty(), rest.conditions.iter().map(SubqueryCost::of).max())
        {
            driver = driver
                .filter(rest.conditions.extract_if(.., |condition| SubqueryCost::of(condition) < costliest));
        }
        let Block { inputs, conditions } = self.nest(driver, rest, &wanted);
        let driving: Columns = inputs[0].rel.columns.iter().cloned().collect();
        let exprs = conditions.iter().chain(outputs.iter().map(|(_, expr)| expr));
        let mut matches = Vec::new();
        for subquery in inputs[1..].iter().map(|input| &input.rel).chain(exprs.flat_map(Expr::subqueries)) {
            find_matches(subquery, &driving, &mut matches);
        }
        let visible = unchanged(outputs.iter().map(|(column, _)| column));
        let removal = Removal::of(&inputs, &conditions, &outputs);
        // The stored rows are found by the same conditions as the driving rows, so they keep those columns.
        let mut kept = &columns_of(matches.iter().flat_map(|it| &it.conditions)) & &driving;
        kept.extend(removal.kept_columns(&inputs[0].rel).cloned());
        kept.retain(|column| !outputs.iter().any(|(output, _)| output == column));
        outputs.extend(unchanged(&kept));
        self.ensure_a_column(&mut outputs);
        let (columns, outputs) = outputs.into_iter().unzip();
        let select = Select { inputs, conditions, outputs };
        let rel = self.rel(Operator::Dependent { select, matches, removal }, columns);
        self.select(Block::of(&rel), visible)
    }

    /// A stored row is found by its values, so it needs at least one column.
    fn ensure_a_column(&self, outputs: &mut Outputs) {
        if outputs.is_empty() {
            outputs.push((self.column_of("boolean"), Expr::text("true")));
        }
    }
}

/// The parts of a [`Partitioned`], as [`Builder::partitioned`] takes them.
#[derive(Default)]
pub(super) struct Clauses {
    pub prefix: Expr,
    pub outputs: Outputs,
    pub tail: Expr,
    pub has_one_row_per_key: bool,
    pub keeps_first_rows: bool,
    pub is_deterministic: bool,
}

/// What a condition with a subquery costs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SubqueryCost {
    /// The planner makes a join of it.
    Join,
    ForEachRow,
    /// A change to an uncorrelated value affects every row.
    ForAllRows,
}

impl SubqueryCost {
    fn of(condition: &Expr) -> Self {
        if condition.is_existence_test() || condition.columns().is_empty() {
            Self::Join
        } else if condition.subqueries().any(Rel::is_maintained) {
            Self::ForAllRows
        } else {
            Self::ForEachRow
        }
    }
}

fn maintained_inputs(block: &Block) -> Vec<Rel> {
    block
        .inputs
        .iter()
        .filter(|it| !it.is_optional && it.rel.is_maintained())
        .map(|it| it.rel.clone())
        .collect()
}

/// Whether some condition reads `rel` and `group`, and nothing else.
fn is_joined(rel: &Rel, group: &[Rel], conditions: &[Expr]) -> bool {
    conditions.iter().map(Expr::columns).any(|columns| {
        let others: Vec<_> = columns.iter().filter(|column| !rel.binds(column)).collect();
        let in_group = |column: &&Column| group.iter().any(|member| member.binds(column));
        !others.is_empty() && others.len() < columns.len() && others.iter().all(in_group)
    })
}

/// Moves to a new block the inputs and conditions that run no subquery for each row whose answer may vary.
fn linear_part(block: &mut Block) -> Block {
    let (mut linear, mut columns) = (Vec::new(), Columns::new());
    for Input { rel, is_optional } in &block.inputs {
        let is_function_of_row = !rel.may_vary && rel.outer_columns.is_subset(&columns);
        if is_function_of_row || (rel.is_maintained() && !is_optional) {
            columns.extend(rel.columns.iter().cloned());
            linear.push(rel.clone());
        }
    }
    block.extract(|input| linear.contains(input), |condition| !condition.may_vary())
}

/// Finds the largest maintained relations in `rel`, each with the conditions that tie it to the `driving` columns.
fn find_matches(rel: &Rel, driving: &Columns, matches: &mut Vec<Match>) {
    if rel.is_maintained() {
        return matches.push(matching(rel, &[], driving));
    }
    for child in rel.operator.children() {
        let is_joined = |input: &Input| !input.is_optional && input.rel == *child;
        match &rel.operator {
            Operator::Select(select) if child.is_maintained() && select.inputs.iter().any(is_joined) => {
                matches.push(matching(child, &select.conditions, driving));
            }
            _ => find_matches(child, driving, matches),
        }
    }
}

/// Picks the conditions for a [`Match`]. Leaving one out is safe: it only makes more driving rows be recomputed.
fn matching(rel: &Rel, conditions: &[Expr], driving: &Columns) -> Match {
    let is_known =
        |it: &&Expr| it.columns().iter().all(|column| driving.contains(column) || rel.binds(column));
    let known = conditions.iter().filter(|it| !it.may_vary()).filter(is_known).cloned();
    let (mut ties, mut conditions): (Vec<Expr>, _) =
        known.partition(|it| it.columns().iter().any(|c| rel.binds(c)));
    // The planner can start from the changes only if all that ties them to the driving rows is equalities.
    let has_equality = ties.iter().any(|tie| tie.is_equality);
    ties.retain(|tie| tie.is_equality || !has_equality);
    let compares_each_pair = !has_equality && !ties.is_empty();
    conditions.extend(ties);
    Match { rel: rel.clone(), conditions, compares_each_pair }
}
