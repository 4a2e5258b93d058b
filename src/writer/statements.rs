//! Writing through SQL, for tables that need the executor.

use weir_core::sql::{Fragment, list, sql};

use super::guard::WritePermit;
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::Mode;
use crate::pg::{Column, HeldTriggers, Role, RowId, RowSet, Sql, Table, Value, transaction};

const DELETES: &str = "__weir_deletes";
const UPDATES: &str = "__weir_updates";
const INSERTS: &str = "__weir_inserts";

/// See [`super::Writer::finish_then`].
pub type Fixup<'a> = Option<&'a dyn Fn() -> Result>;

#[derive(Clone, Copy, PartialEq)]
pub enum UpdateOrder {
    Any,
    /// If one statement violates a unique index, update row by row in an order that doesn't.
    AvoidConflicts,
}

struct DeferrableConstraint {
    /// Quoted, and with its schema.
    name: Fragment,
    schema: String,
    is_deferred: bool,
    /// Whether the current role can name it.
    may_be_set: bool,
}

impl DeferrableConstraint {
    fn set(&self, when: &'static str) {
        Sql::new(sql!("SET CONSTRAINTS {} {when}", self.name)).run();
    }
}

pub struct SqlWriter {
    table: Table,
    pub inserts: RowSet,
    pub updates: RowSet,
    pub deletes: RowSet,
    order: UpdateOrder,
}

impl SqlWriter {
    pub fn open(table: Table, names: &[&str], order: UpdateOrder) -> Result<Self> {
        let columns = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            table,
            updates: RowSet::new([&columns[..], &RowId::columns()].concat()),
            deletes: RowSet::new(RowId::columns().to_vec()),
            inserts: RowSet::new(columns),
            order,
        })
    }

    /// A flow runs security-restricted, so the server won't let it defer a check until the commit. Deferrable
    /// constraints are therefore made immediate while it writes.
    pub fn finish(self, fixup: Fixup) -> Result {
        let deferrable = self.deferrable_constraints()?;
        let make_immediate = || deferrable.iter().for_each(|it| it.set("IMMEDIATE"));
        make_immediate();
        // `fixup` writes to tables that refer to this one, and their writers defer the foreign keys again.
        let fixup = fixup.map(|fixup| || fixup().map(|()| make_immediate()));
        self.write(fixup.as_ref().map(|fixup| fixup as _))?;
        deferrable.iter().filter(|it| it.is_deferred).for_each(|it| it.set("DEFERRED"));
        Ok(())
    }

    /// The table's deferrable constraints that the current role can set. Fails if deletes would need another one set.
    fn deferrable_constraints(&self) -> Result<Vec<DeferrableConstraint>> {
        let select = Sql::catalog(
            "SELECT DISTINCT format('%s.%I', connamespace::regnamespace, conname) AS name,
                    connamespace::regnamespace::text AS schema, condeferred AS is_deferred,
                    has_schema_privilege($2, connamespace, 'USAGE') AS may_be_set
             FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
             WHERE tgrelid = ANY ($1::oid[]) AND tgdeferrable",
        );
        let tables = self.table.with_descendants(Mode::RowExclusive);
        let rows = select.bind(tables).bind(Role::current().oid()).fetch_all();
        let constraints = rows.iter().map(|row| DeferrableConstraint {
            name: Fragment::from_server(row.get("name")),
            schema: row.get("schema"),
            is_deferred: row.get("is_deferred"),
            may_be_set: row.get("may_be_set"),
        });
        let (settable, denied): (Vec<_>, Vec<_>) = constraints.partition(|it| it.may_be_set);
        match denied.iter().find(|it| it.is_deferred && !self.deletes.is_empty()) {
            None => Ok(settable),
            Some(DeferrableConstraint { name, schema, .. }) => {
                Err(Error::denied(format!("permission denied to check the deferred constraint {name}"))
                    .detail(format!("A refresh of {} can leave no check for the commit.", self.table))
                    .hint(format!("Grant USAGE on schema {schema} to role \"{}\".", Role::current().name())))
            }
        }
    }

    /// Deletes go first and inserts last, so that users' unique indexes see no row twice.
    fn write(self, fixup: Fixup) -> Result {
        let _permit = WritePermit::new([self.table]);
        let statements = self.statements();
        // A single statement also keeps the `AFTER` triggers in their usual order, although they are held until
        // `fixup` has run.
        if fixup.is_some() || self.refers_to_itself() {
            let together = || self.run_together(&statements, fixup);
            if self.order == UpdateOrder::Any {
                return together();
            }
            if catch_conflict(together)?.is_none() {
                return Ok(());
            }
        }
        let [delete, update, insert] = &statements;
        if let Some(fixup) = fixup {
            return self.run_singly(&statements, fixup);
        }
        self.change(delete, DELETES, &self.deletes, None)?;
        let all_at_once = || self.change(update, UPDATES, &self.updates, None);
        if self.order == UpdateOrder::Any {
            all_at_once()?;
        } else if catch_conflict(all_at_once)?.is_some() {
            self.update_singly(update, |_| {})?;
        }
        self.insert(insert, None);
        Ok(())
    }

    /// The delete, the update and the insert. Each ends in a `WHERE` clause, so that `AND ...` can be appended.
    fn statements(&self) -> [Fragment; 3] {
        let table = self.table.qualified();
        let [table_id, row_id] = RowId::columns();
        let same_row = sql!("t.ctid = c.{} AND t.tableoid = c.{}", row_id.ident(), table_id.ident());
        let query = "SELECT coalesce(array_agg(attname::text) FILTER (WHERE attgenerated <> ''), '{}') AS generated,
                            coalesce(array_agg(attname::text) FILTER (WHERE attidentity = 'a'), '{}') AS identities
                     FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped";
        let special = Sql::catalog(query).bind(self.table).fetch_first().expect("an aggregate returns a row");
        let [generated, identities]: [Vec<String>; 2] = [special.get("generated"), special.get("identities")];
        let is_changed = |column: &Column| {
            let differs = sql!("t.{0} IS DISTINCT FROM c.{0}", column.ident());
            let any =
                sql!("SELECT EXISTS (SELECT FROM {table} t, {UPDATES} c WHERE {same_row} AND {differs})");
            self.sql(&any).with(UPDATES, &self.updates).value::<bool>()
        };
        let given: Vec<_> =
            self.inserts.columns().iter().filter(|it| !generated.contains(&it.name)).collect();
        // The server refuses to assign even its own value to a column that is `GENERATED ALWAYS AS IDENTITY`.
        let assigned = given.iter().filter(|it| !identities.contains(&it.name) || is_changed(it));
        let assignments = list(assigned.map(|column| sql!("{0} = c.{0}", column.ident())));
        let names = list(given.iter().map(|column| column.ident()));
        [
            sql!("DELETE FROM {table} t USING {DELETES} c WHERE {same_row}"),
            sql!("UPDATE {table} t SET {assignments} FROM {UPDATES} c WHERE {same_row}"),
            sql!(
                "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {names} FROM {INSERTS} WHERE true"
            ),
        ]
    }

    fn refers_to_itself(&self) -> bool {
        let query = "SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND confrelid = $1)";
        Sql::catalog(query).bind(self.table).value()
    }

    /// Runs all three as one statement, so that foreign keys are checked only when all rows are in place.
    fn run_together(&self, [delete, update, insert]: &[Fragment; 3], fixup: Fixup) -> Result {
        // The conditions on counts are always true. They make the server run the three parts in order.
        let update = if self.updates.is_empty() {
            sql!("SELECT 1 WHERE false")
        } else {
            sql!("{update} AND (SELECT count(*) FROM deleted) >= 0 RETURNING 1")
        };
        let changed = "(SELECT count(*) FROM deleted) + (SELECT count(*) FROM updated)";
        let insert =
            if self.inserts.is_empty() { sql!("SELECT") } else { sql!("{insert} AND {changed} >= 0") };
        let statement = sql!(
            "WITH deleted AS ({delete} RETURNING 1), updated AS ({update}), inserted AS ({insert})
             SELECT WHERE {changed} < $1"
        );
        let (held, wanted) = (HeldTriggers::begin(), self.deletes.len() + self.updates.len());
        let sql = self.sql(&statement).holding(Some(&held)).bind(wanted as i64);
        let shortfalls =
            sql.with(DELETES, &self.deletes).with(UPDATES, &self.updates).with(INSERTS, &self.inserts).run();
        self.require_all_changed(shortfalls == 0)?;
        fixup.map_or(Ok(()), |fixup| fixup()).map(|()| held.fire())
    }

    /// Like [`Self::run_together`], but updates row by row. It first finds an order in a trial that is rolled back,
    /// because an update that failed in the real run would leave its triggers in the queue.
    fn run_singly(&self, [delete, update, insert]: &[Fragment; 3], fixup: &dyn Fn() -> Result) -> Result {
        let mut ordered = RowSet::new(self.updates.columns().to_vec());
        transaction::run_and_roll_back(|| {
            self.change(delete, DELETES, &self.deletes, Some(&HeldTriggers::begin()))?;
            self.update_singly(update, |values| ordered.push(values))
        })?;
        let held = HeldTriggers::begin();
        self.change(delete, DELETES, &self.deletes, Some(&held))?;
        ordered.for_each(|values| self.update_one(update, values, Some(&held)))?;
        self.insert(insert, Some(&held));
        fixup().map(|()| held.fire())
    }

    /// Updates row by row, and retries those that hit a conflict until all succeed. Rows that swap unique values
    /// never do.
    fn update_singly(&self, update: &Fragment, mut on_updated: impl FnMut(&[Value])) -> Result {
        let mut waiting = None;
        loop {
            let rows = waiting.as_ref().unwrap_or(&self.updates);
            let (mut left, mut conflict) = (RowSet::new(rows.columns().to_vec()), None);
            rows.for_each(|values| {
                match catch_conflict(|| self.update_one(update, values, None))? {
                    None => on_updated(values),
                    error => {
                        left.push(values);
                        conflict = error;
                    }
                }
                Ok(())
            })?;
            match conflict {
                None => return Ok(()),
                Some(error) if left.len() == rows.len() => {
                    return Err(error.hint("If rows swap values, make the constraint DEFERRABLE."));
                }
                Some(_) => waiting = Some(left),
            }
        }
    }

    fn update_one(&self, update: &Fragment, values: &[Value], held: Option<&HeldTriggers>) -> Result {
        let mut one = RowSet::new(self.updates.columns().to_vec());
        one.push(values);
        self.change(update, UPDATES, &one, held)
    }

    fn change(&self, statement: &Fragment, name: &str, rows: &RowSet, held: Option<&HeldTriggers>) -> Result {
        self.require_all_changed(
            rows.is_empty() || self.sql(statement).holding(held).with(name, rows).run() >= rows.len(),
        )
    }

    /// The row count isn't checked, as a user's trigger may skip an insert.
    fn insert(&self, statement: &Fragment, held: Option<&HeldTriggers>) {
        if !self.inserts.is_empty() {
            self.sql(statement).holding(held).with(INSERTS, &self.inserts).run();
        }
    }

    fn sql<'a>(&self, text: &Fragment) -> Sql<'a> {
        Sql::new(text).kept().unforced(self.table)
    }

    fn require_all_changed(&self, has_changed_all: bool) -> Result {
        if !has_changed_all {
            let error = self.table.concurrent_change_error();
            return Err(error.detail("A trigger or another transaction got in the way."));
        }
        Ok(())
    }
}

/// Does the work, or undoes it and gives the error if a unique index or an exclusion constraint refuses it.
fn catch_conflict(work: impl FnOnce() -> Result) -> Result<Option<Error>> {
    let conflicts = [SqlState::ERRCODE_UNIQUE_VIOLATION, SqlState::ERRCODE_EXCLUSION_VIOLATION];
    match transaction::attempt(work) {
        Err(error) if conflicts.contains(&error.state) => Ok(Some(error)),
        other => other.map(|()| None),
    }
}
