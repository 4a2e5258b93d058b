//! The remaining constructs of SQL, each rewritten into the few operators of the IR.

use super::build::{Block, Builder, Clauses, unchanged};
use super::column::{Column, Columns, Type};
use super::grouping::{Call, Fold, Function};
use super::ir::{Expr, Input, Operator, Outputs, Rel, RowOrder, columns_of};
use crate::sql::{Fragment, list, sql};

#[derive(Clone, Copy, PartialEq)]
pub enum SetOperation {
    Union,
    UnionAll,
    Intersect,
    IntersectAll,
    Except,
    ExceptAll,
}

/// A right join is a left join with its sides swapped.
#[derive(Clone, Copy, PartialEq)]
pub enum OuterJoin {
    Left,
    Full,
}

pub struct Limit {
    /// `OFFSET` and `LIMIT`, as SQL.
    pub clauses: Expr,
    pub has_offset: bool,
    /// Whether it is `LIMIT 1`.
    pub is_one_row: bool,
}

/// `test ANY (subquery)` as `EXISTS` conditions, which indexes can serve.
pub struct Quantified {
    /// When its value is true.
    holds: Expr,
    /// Otherwise its value is NULL if any of these is true, and false if none is.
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

    /// `test ANY (subquery)`. Give the test's `operands` only if it is NULL exactly when one of them is.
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
        kind: OuterJoin,
        wanted: &Columns,
    ) -> Block {
        let is_full = kind == OuterJoin::Full;
        let needed = wanted | &columns_of(&on);
        let as_input = |side: Block| self.select(side.clone(), side.carry(&needed));
        let right = as_input(right);
        let is_local = |column: &Column| right.binds(column) || left.columns().contains(column);
        let has_own_changes = right.is_maintained() && columns_of(&on).iter().all(is_local);
        // The join, its matched rows and its unmatched rows each evaluate the condition, and the three must agree.
        let is_deterministic = on.iter().all(Expr::is_deterministic);
        if !(is_full || (has_own_changes && is_deterministic)) {
            let matched = Block::of(&right).filter(on);
            let input = Input { rel: self.select(matched.clone(), matched.carry(wanted)), is_optional: true };
            return left.join(Block { inputs: vec![input], conditions: Vec::new() });
        }
        let left = as_input(left);
        let inner = Block::of(&left).join(Block::of(&right)).filter(on.iter().cloned());
        let outputs = inner.carry(wanted);
        let columns: Vec<Column> = outputs.iter().map(|(column, _)| column.clone()).collect();
        let (names, kind) = (Expr::text(list(&columns)), Expr::text(if is_full { "FULL" } else { "LEFT" }));
        let template = "SELECT {} FROM ({}) l {} JOIN ({}) r ON {}";
        let all = Expr::join([Expr::text("true")].into_iter().chain(on.iter().cloned()), " AND ");
        let text = Expr::format(template, [&names, &(&left).into(), &kind, &(&right).into(), &all]);
        if !is_deterministic {
            let joined = self.rel(Operator::Opaque(text, RowOrder::Unknown), columns);
            return Block::of(&self.select(Block::of(&joined), outputs));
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

    /// The two inputs have the types of `columns`, in order.
    pub fn set_operation(&self, kind: SetOperation, inputs: [Rel; 2], columns: Vec<Column>) -> Rel {
        // How many copies of a row the result has, from how many the left and the right side have.
        let copies = match kind {
            SetOperation::UnionAll => return self.union(inputs.into(), columns),
            SetOperation::Union => return self.distinct(&self.union(inputs.into(), columns)),
            SetOperation::IntersectAll => "least({}, {})",
            SetOperation::Intersect => "least({}, {}, 1)",
            SetOperation::ExceptAll => "{} - {}",
            SetOperation::Except => "least({}, 1) - {}",
        };
        let is_left = self.column(Type {
            name: "boolean".into(),
            null: "NULL::boolean".into(),
            equality: Some("OPERATOR(pg_catalog.=)".into()),
            ..Type::default()
        });
        let tagged = |(input, tag): (&Rel, bool)| {
            let outputs =
                [unchanged(&input.columns), vec![(is_left.clone(), Expr::text(Fragment::of(tag)))]].concat();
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
        let series = Expr::format("pg_catalog.generate_series(1, {})", [&copies]);
        let copies = self.opaque(&series, Vec::new(), RowOrder::Fixed);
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

    /// Like [`Self::count_sides_together`], for keys that have spellings. The result must show the left side's `1.0`
    /// and not the right side's `1.00`, but a shared group might keep either. So each side has its own groups, and a
    /// window gives each left group the count of the right one.
    fn count_sides_apart(&self, both: &Rel, keys: &[Column], is_left: &Column) -> (Block, [Column; 2]) {
        let count = self.count(Expr::text("pg_catalog.count(*)"), None);
        let (own, right) = (count.output.clone(), self.column_of("bigint"));
        let groups = self.aggregate(Block::of(both), unchanged(&both.columns), &[count]);
        let on_right = Expr::format(
            "coalesce(pg_catalog.max({}) FILTER (WHERE NOT {}) OVER (PARTITION BY {}), 0)",
            [&(&own).into(), &is_left.into(), &Expr::join(keys.iter().map(Expr::from), ", ")],
        );
        let wanted = groups.columns.iter().cloned().collect();
        let counted =
            self.window(&groups, keys.to_vec(), vec![(right.clone(), on_right)], &[Expr::default()], &wanted);
        (Block::of(&counted).filter([is_left.into()]), [own, right])
    }

    fn count(&self, text: Expr, filter: Option<Expr>) -> Call {
        let fold = Fold { function: Function::Count, argument: None, filter, is_distinct: false };
        Call { output: self.column_of("bigint"), text, fold: Some(fold), sorted_by: None }
    }

    /// `input` and the results of window functions that all partition by `keys`. Each sorts by one of the `orders`.
    pub fn window(
        &self,
        input: &Rel,
        keys: Vec<Column>,
        calls: Outputs,
        orders: &[Expr],
        wanted: &Columns,
    ) -> Rel {
        let is_deterministic = orders.iter().all(|order| input.has_fixed_order_by(&sort_keys(&keys, order)));
        let kept = input.columns.iter().filter(|column| wanted.contains(column) || keys.contains(column));
        let outputs = [unchanged(kept), calls].concat();
        self.partitioned(input.clone(), keys, Clauses { outputs, is_deterministic, ..Clauses::default() })
    }

    /// The first row for each of the `keys`, by the clause `order`.
    pub fn distinct_on(&self, input: &Rel, keys: Vec<Column>, order: Expr) -> Rel {
        let prefix = Expr::text(sql!("DISTINCT ON ({}) ", list(&keys)));
        let clauses = Clauses {
            prefix,
            outputs: unchanged(&input.columns),
            is_deterministic: input.has_fixed_order_by(&sort_keys(&keys, &order)),
            tail: order,
            has_one_row_per_key: true,
            ..Clauses::default()
        };
        self.partitioned(input.clone(), keys, clauses)
    }

    /// Some of the rows, taken in the order of the clause `order`.
    pub fn limit(&self, input: &Rel, order: Expr, limit: &Limit) -> Rel {
        let clauses = Clauses {
            outputs: unchanged(&input.columns),
            is_deterministic: input.has_fixed_order_by(&order.columns()),
            tail: order.then(&limit.clauses),
            keeps_first_rows: !limit.has_offset && !input.columns.is_empty(),
            has_one_row_per_key: limit.is_one_row,
            ..Clauses::default()
        };
        self.partitioned(input.clone(), Vec::new(), clauses)
    }
}

/// The columns that the server sorts by, to have the rows of each key together and in the order of the clause `order`.
fn sort_keys(keys: &[Column], order: &Expr) -> Columns {
    keys.iter().cloned().chain(order.columns()).collect()
}
