//! The rest of SQL, in terms of the few operators.

use super::build::{Clauses, unchanged};
use super::expr::columns_of;
use super::rel::{Input, Operator};
use super::{Block, Builder, Call, Column, Columns, Expr, Fold, Function, Outputs, Rel, Type};
use crate::sql::list;

#[derive(Clone, Copy)]
pub enum SetOperation {
    Union,
    Intersect,
    Except,
}

/// `test ANY (subquery)` as `EXISTS` conditions, which indexes can serve.
pub struct Quantified {
    holds: Expr,
    /// Unless it holds, it is NULL when any of these does.
    unknown: Vec<Expr>,
}

impl Quantified {
    pub fn value(&self) -> Expr {
        let unknown = Expr::join(self.unknown.iter().cloned(), " OR ");
        Expr::format("(CASE WHEN {} THEN true WHEN {} THEN NULL ELSE false END)", [&self.holds, &unknown])
    }

    /// Conditions that all hold exactly when its value is `value`.
    pub fn conditions_for(self, value: bool) -> Vec<Expr> {
        if value {
            return vec![self.holds];
        }
        [self.holds].iter().chain(&self.unknown).map(|exists| Expr::format("(NOT {})", [exists])).collect()
    }
}

impl Builder {
    fn exists(&self, rel: &Rel, conditions: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::format("(EXISTS ({}))", [&(&self.select(Block::of(rel).filter(conditions), Vec::new())).into()])
    }

    /// `operands` are given if `test` is NULL exactly when one of them is.
    pub fn any(&self, subquery: &Rel, test: Expr, operands: Option<[Expr; 2]>) -> Quantified {
        let nullable = operands.map_or_else(|| vec![test.clone()], Vec::from);
        // The offset keeps the planner from making a join of it, which would read the whole subquery for each row.
        let is_null = |expr| {
            let rows = Block::of(subquery).filter([Expr::format("({} IS NOT DISTINCT FROM NULL)", [expr])]);
            Expr::format("(EXISTS ({} OFFSET 0))", [&(&self.select(rows, Vec::new())).into()])
        };
        Quantified { unknown: nullable.iter().map(is_null).collect(), holds: self.exists(subquery, [test]) }
    }

    /// A left or full join, with those of its columns that are `wanted`.
    pub fn outer_join(
        &self,
        left: Block,
        right: Block,
        on: Vec<Expr>,
        is_full: bool,
        wanted: &Columns,
    ) -> Block {
        let needed = wanted | &columns_of(&on);
        let as_input = |side: Block| self.select(side.clone(), side.carry(&needed));
        let right = as_input(right);
        let is_local = |column: &Column| right.binds(column) || left.columns().contains(column);
        let has_own_changes = right.is_maintained() && columns_of(&on).iter().all(is_local);
        // The parts and the text each evaluate the condition, which is right only if they are sure to agree.
        let has_one_answer = on.iter().all(Expr::has_one_answer);
        if !(is_full || (has_own_changes && has_one_answer)) {
            let matched = Block::of(&right).filter(on);
            let input = Input { rel: self.select(matched.clone(), matched.carry(wanted)), is_optional: true };
            return left.join(Block { inputs: vec![input], conditions: Vec::new() });
        }
        let left = as_input(left);
        let inner = Block::of(&left).join(Block::of(&right)).filter(on.iter().cloned());
        let outputs = inner.carry(wanted);
        let columns: Vec<Column> = outputs.iter().map(|(column, _)| column.clone()).collect();
        let kind = if is_full { "FULL" } else { "LEFT" };
        let template = format!("SELECT {} FROM ({{}}) l {kind} JOIN ({{}}) r ON {{}}", list(&columns));
        let all = Expr::join([Expr::text("true")].into_iter().chain(on.iter().cloned()), " AND ");
        let text = Expr::format(&template, [&(&left).into(), &(&right).into(), &all]);
        if !has_one_answer {
            return Block::of(&self.select(Block::of(&self.rel(Operator::Opaque(text), columns)), outputs));
        }
        let unmatched = |side: &Rel, other: &Rel| {
            let alone =
                Block::of(side).filter([Expr::format("(NOT {})", [&self.exists(other, on.iter().cloned())])]);
            self.pad(&self.select(alone.clone(), alone.carry(wanted)), &columns)
        };
        let mut parts = vec![self.select(inner, outputs), unmatched(&left, &right)];
        parts.extend(is_full.then(|| unmatched(&right, &left)));
        let parts = self.union(parts, columns.clone());
        Block::of(
            &self.rel(Operator::OuterJoin { text, sides: [left, right], conditions: on, parts }, columns),
        )
    }

    /// `rel` with `columns`, of which those that it lacks are NULL.
    pub(super) fn pad(&self, rel: &Rel, columns: &[Column]) -> Rel {
        let value =
            |it: &Column| if rel.columns.contains(it) { it.into() } else { Expr::text(&it.data_type.null) };
        self.select(Block::of(rel), columns.iter().map(|column| (column.clone(), value(column))).collect())
    }

    pub fn distinct(&self, input: &Rel) -> Rel {
        self.aggregate(Block::of(input), unchanged(&input.columns), &[])
    }

    /// The two inputs have the types of `columns`, in order.
    pub fn set_operation(
        &self,
        kind: SetOperation,
        all: bool,
        inputs: [Rel; 2],
        columns: Vec<Column>,
    ) -> Rel {
        let copies = match (kind, all) {
            (SetOperation::Union, true) => return self.union(inputs.into(), columns),
            (SetOperation::Union, false) => return self.distinct(&self.union(inputs.into(), columns)),
            (SetOperation::Intersect, true) => "least({}, {})",
            (SetOperation::Intersect, false) => "least({}, {}, 1)",
            (SetOperation::Except, true) => "{} - {}",
            (SetOperation::Except, false) => "least({}, 1) - {}",
        };
        let is_left = self.column(Type {
            name: "boolean".to_owned(),
            null: "NULL::boolean".to_owned(),
            equality: Some("OPERATOR(pg_catalog.=)".to_owned()),
            ..Type::default()
        });
        let tagged = |(input, tag): (&Rel, bool)| {
            let outputs =
                [unchanged(&input.columns), vec![(is_left.clone(), Expr::text(tag.to_string()))]].concat();
            self.select(Block::of(input), outputs)
        };
        let sides = inputs.iter().zip([true, false]).map(tagged).collect();
        let both = self.union(sides, [&columns[..], std::slice::from_ref(&is_left)].concat());
        let types = || columns.iter().map(|column| &column.data_type);
        let (counted, counts) = if types().any(|it| it.has_spellings) && types().all(|it| it.is_sortable) {
            self.count_sides_apart(&both, &columns, &is_left)
        } else {
            self.count_sides_together(&both, &columns, &is_left)
        };
        let copies = Expr::format(copies, &counts.map(|count| Expr::from(&count)));
        let copies = self.opaque(&Expr::format("pg_catalog.generate_series(1, {})", [&copies]), Vec::new());
        self.select(counted.join(Block::of(&copies)), unchanged(&columns))
    }

    /// The distinct `keys` of `both`, each with how many rows have it on the left and on the right.
    fn count_sides_together(&self, both: &Rel, keys: &[Column], is_left: &Column) -> (Block, [Column; 2]) {
        let counts = ["{}", "(NOT {})"].map(|side| {
            let filter = Expr::format(side, [&is_left.into()]);
            self.count(Expr::format("pg_catalog.count(*) FILTER (WHERE {})", [&filter]), Some(filter))
        });
        let counted = self.aggregate(Block::of(both), unchanged(keys), &counts);
        (Block::of(&counted), counts.map(|count| count.output))
    }

    /// The same for the left side's keys, and spelled as there: of `1.0` on the left and `1.00` on the right, a shared
    /// group might keep either. So each side has its own groups, and a window gives the left one the right one's count.
    fn count_sides_apart(&self, both: &Rel, keys: &[Column], is_left: &Column) -> (Block, [Column; 2]) {
        let count = self.count(Expr::text("pg_catalog.count(*)"), None);
        let (own, right) = (count.output.clone(), self.column_of("bigint"));
        let groups = self.aggregate(Block::of(both), unchanged(&both.columns), &[count]);
        let on_right = Expr::format(
            "coalesce(pg_catalog.max({}) FILTER (WHERE NOT {}) OVER (PARTITION BY {}), 0)",
            [&(&own).into(), &is_left.into(), &Expr::join(keys.iter().map(Expr::from), ", ")],
        );
        let wanted = groups.columns.iter().cloned().collect();
        let counted = self.window(&groups, keys.to_vec(), vec![(right.clone(), on_right)], &wanted);
        (Block::of(&counted).filter([is_left.into()]), [own, right])
    }

    fn count(&self, text: Expr, filter: Option<Expr>) -> Call {
        let fold = Fold { function: Function::Count, argument: None, filter, is_distinct: false };
        Call { output: self.column_of("bigint"), text, fold: Some(fold) }
    }

    /// `input` and the results of window functions that all partition by `keys`.
    pub fn window(&self, input: &Rel, keys: Vec<Column>, calls: Outputs, wanted: &Columns) -> Rel {
        let kept = input.columns.iter().filter(|column| wanted.contains(column) || keys.contains(column));
        let outputs = [unchanged(kept), calls].concat();
        self.partitioned(input.clone(), keys, Clauses { outputs, ..Clauses::default() })
    }

    /// The first row for each of the `keys`, by the clause `order`.
    pub fn distinct_on(&self, input: &Rel, keys: Vec<Column>, order: Expr) -> Rel {
        let prefix = Expr::text(format!("DISTINCT ON ({}) ", list(&keys)));
        let clauses = Clauses {
            prefix,
            outputs: unchanged(&input.columns),
            tail: order,
            has_one_row_per_key: true,
            ..Clauses::default()
        };
        self.partitioned(input.clone(), keys, clauses)
    }

    /// `tail` has the clauses `ORDER BY`, `OFFSET` and `LIMIT`.
    pub fn limit(&self, input: &Rel, tail: Expr, has_offset: bool, is_one_row: bool) -> Rel {
        let keeps_first_rows = !has_offset && !input.columns.is_empty();
        let clauses = Clauses {
            outputs: unchanged(&input.columns),
            tail,
            keeps_first_rows,
            has_one_row_per_key: is_one_row,
            ..Clauses::default()
        };
        self.partitioned(input.clone(), Vec::new(), clauses)
    }
}
