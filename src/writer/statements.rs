//! Writing through SQL, for tables that need the executor.

use weir_core::sql::{Fragment, list, sql};

use super::guard::Admission;
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::Mode;
use crate::pg::{Column, HeldTriggers, Role, RowId, RowSet, Sql, Table, Value, transaction};

const DELETES: &str = "__weir_deletes";
const UPDATES: &str = "__weir_updates";
const INSERTS: &str = "__weir_inserts";

/// See [`super::Writer::finish_then`].
pub type Mend<'a> = Option<&'a dyn Fn() -> Result>;

struct Deferrable {
    /// Quoted, and with its schema.
    name: Fragment,
    schema: String,
    is_deferred: bool,
    /// Whether the current role can name it.
    may_be_set: bool,
}

impl Deferrable {
    fn set(&self, when: &'static str) {
        Sql::new(sql!("SET CONSTRAINTS {} {when}", self.name)).run();
    }
}

pub struct SqlWriter {
    table: Table,
    pub inserts: RowSet,
    pub updates: RowSet,
    pub deletes: RowSet,
    may_reorder: bool,
}

impl SqlWriter {
    pub fn open(table: Table, names: &[&str], may_reorder: bool) -> Result<Self> {
        let columns = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            table,
            updates: RowSet::new([&columns[..], &RowId::columns()].concat()),
            deletes: RowSet::new(RowId::columns().to_vec()),
            inserts: RowSet::new(columns),
            may_reorder,
        })
    }

    /// A flow runs restricted, and so may leave no check for the commit. Its own writes are checked at once.
    pub fn finish(self, mend: Mend) -> Result {
        let deferrable = self.deferrable_constraints()?;
        let hasten = || deferrable.iter().for_each(|it| it.set("IMMEDIATE"));
        hasten();
        // The writer of a table that refers to this one defers their foreign keys again.
        let mend = mend.map(|mend| || mend().map(|()| hasten()));
        self.write(mend.as_ref().map(|mend| mend as _))?;
        deferrable.iter().filter(|it| it.is_deferred).for_each(|it| it.set("DEFERRED"));
        Ok(())
    }

    /// Those that the current role can set.
    fn deferrable_constraints(&self) -> Result<Vec<Deferrable>> {
        let select = Sql::catalog(
            "SELECT DISTINCT format('%s.%I', connamespace::regnamespace, conname), connamespace::regnamespace::text,
                    condeferred, has_schema_privilege($2, connamespace, 'USAGE')
             FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
             WHERE tgrelid = ANY ($1::oid[]) AND tgdeferrable",
        );
        let rows =
            select.bind(self.table.with_descendants(Mode::RowExclusive)).bind(Role::current().oid()).rows();
        let constraints = rows.iter().map(|row| Deferrable {
            name: Fragment::from_server(row.get(0)),
            schema: row.get(1),
            is_deferred: row.get(2),
            may_be_set: row.get(3),
        });
        let (settable, closed): (Vec<_>, Vec<_>) = constraints.partition(|it| it.may_be_set);
        match closed.iter().find(|it| it.is_deferred && !self.deletes.is_empty()) {
            None => Ok(settable),
            Some(Deferrable { name, schema, .. }) => {
                Err(Error::denied(format!("permission denied to check the deferred constraint {name}"))
                    .detail(format!("A refresh of {} can leave no check for the commit.", self.table))
                    .hint(format!("Grant USAGE on schema {schema} to role \"{}\".", Role::current().name())))
            }
        }
    }

    /// Deletes go first and inserts last, so that users' unique indexes see no row twice.
    fn write(self, mend: Mend) -> Result {
        let _admission = Admission::to([self.table]);
        let statements = self.statements();
        // One statement also keeps the triggers in their order, though they wait for `mend`.
        if mend.is_some() || self.refers_to_itself() {
            let together = || self.run_together(&statements, mend);
            if !self.may_reorder {
                return together();
            }
            if clash_of(together)?.is_none() {
                return Ok(());
            }
        }
        let [delete, update, insert] = &statements;
        if let Some(mend) = mend {
            return self.run_singly(&statements, mend);
        }
        self.change(delete, DELETES, &self.deletes, None)?;
        let all_at_once = || self.change(update, UPDATES, &self.updates, None);
        if !self.may_reorder {
            all_at_once()?;
        } else if clash_of(all_at_once)?.is_some() {
            self.update_singly(update, |_| {})?;
        }
        self.insert(insert, None);
        Ok(())
    }

    /// The delete, the update and the insert. Each ends in a condition.
    fn statements(&self) -> [Fragment; 3] {
        let table = self.table.qualified();
        let [table_id, row_id] = RowId::columns();
        let same_row = sql!("t.ctid = c.{} AND t.tableoid = c.{}", row_id.ident(), table_id.ident());
        let special = Sql::catalog(
            "SELECT attname::text, attgenerated <> '' FROM pg_attribute
             WHERE attrelid = $1 AND NOT attisdropped AND (attgenerated <> '' OR attidentity = 'a')",
        )
        .bind(self.table)
        .rows();
        let is_generated = |column: &Column| {
            special.iter().find(|row| row.get::<String>(0) == column.name).map(|row| row.get::<bool>(1))
        };
        let is_changed = |column: &Column| {
            let differs = sql!("t.{0} IS DISTINCT FROM c.{0}", column.ident());
            let any =
                sql!("SELECT EXISTS (SELECT FROM {table} t, {UPDATES} c WHERE {same_row} AND {differs})");
            self.sql(&any).with(UPDATES, &self.updates).value::<bool>()
        };
        let given: Vec<_> =
            self.inserts.columns().iter().filter(|it| is_generated(it) != Some(true)).collect();
        // The server refuses to assign even its own value to a column that is always an identity.
        let assigned = given.iter().filter(|it| is_generated(it).is_none() || is_changed(it));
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

    /// As one statement, so that foreign keys are checked only when all rows are in place.
    fn run_together(&self, [delete, update, insert]: &[Fragment; 3], mend: Mend) -> Result {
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
        self.require(shortfalls == 0)?;
        mend.map_or(Ok(()), |mend| mend()).map(|()| held.fire())
    }

    /// Like [`Self::run_together`], with each update by itself. Their order is rehearsed, as an update that fails
    /// would leave its triggers held.
    fn run_singly(&self, [delete, update, insert]: &[Fragment; 3], mend: &dyn Fn() -> Result) -> Result {
        let mut ordered = RowSet::new(self.updates.columns().to_vec());
        transaction::run_and_roll_back(|| {
            self.change(delete, DELETES, &self.deletes, Some(&HeldTriggers::begin()))?;
            self.update_singly(update, |values| ordered.push(values))
        })?;
        let held = HeldTriggers::begin();
        self.change(delete, DELETES, &self.deletes, Some(&held))?;
        ordered.for_each(|values| self.update_one(update, values, Some(&held)))?;
        self.insert(insert, Some(&held));
        mend().map(|()| held.fire())
    }

    /// Passes over the updates until each has found its values free. Rows that swap theirs never do.
    fn update_singly(&self, update: &Fragment, mut note: impl FnMut(&[Value])) -> Result {
        let mut waiting = None;
        loop {
            let rows = waiting.as_ref().unwrap_or(&self.updates);
            let (mut left, mut clash) = (RowSet::new(rows.columns().to_vec()), None);
            rows.for_each(|values| {
                match clash_of(|| self.update_one(update, values, None))? {
                    None => note(values),
                    error => {
                        left.push(values);
                        clash = error;
                    }
                }
                Ok(())
            })?;
            match clash {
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
        self.require(
            rows.is_empty() || self.sql(statement).holding(held).with(name, rows).run() >= rows.len(),
        )
    }

    /// A user's trigger may skip an insert.
    fn insert(&self, statement: &Fragment, held: Option<&HeldTriggers>) {
        if !self.inserts.is_empty() {
            self.sql(statement).holding(held).with(INSERTS, &self.inserts).run();
        }
    }

    fn sql<'a>(&self, text: &Fragment) -> Sql<'a> {
        Sql::new(text).kept().unforced(self.table)
    }

    fn require(&self, has_changed_all: bool) -> Result {
        if !has_changed_all {
            return Err(self
                .table
                .concurrent_change_error()
                .detail("A trigger or another transaction got in the way."));
        }
        Ok(())
    }
}

/// Does the work, or undoes it and gives the error if a unique index or an exclusion constraint refuses it.
fn clash_of(work: impl FnOnce() -> Result) -> Result<Option<Error>> {
    let clashes = [SqlState::ERRCODE_UNIQUE_VIOLATION, SqlState::ERRCODE_EXCLUSION_VIOLATION];
    match transaction::attempt(work) {
        Err(error) if clashes.contains(&error.state) => Ok(Some(error)),
        other => other.map(|()| None),
    }
}
