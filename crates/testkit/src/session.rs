//! A connection, with results as text.
//!
//! A row reads `a|b`, and a null `NULL`. Several statements in one call are one transaction unless they say
//! otherwise, and give the rows of the last one that has a result.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::cluster::SUPERUSER;
use crate::database::config;
use crate::wait::poll;
use crate::{Database, SqlError};

pub struct Session {
    /// Absent while a [`crate::Pending`] statement has it.
    pub(crate) client: Option<Client>,
    notices: Arc<Mutex<Vec<String>>>,
    pid: u32,
    database: Database,
}

impl Database {
    /// A superuser's session.
    pub fn connect(&self) -> Session {
        self.log_in(SUPERUSER)
    }

    /// A superuser's session, unless the server is down or refuses.
    pub fn try_connect(&self) -> Result<Session, SqlError> {
        Session::open(self.clone(), SUPERUSER)
    }

    /// A session logged in as `role`, which is created if need be.
    pub fn connect_as(&self, role: &str) -> Session {
        self.create_role(role);
        self.log_in(role)
    }

    fn log_in(&self, role: &str) -> Session {
        Session::open(self.clone(), role)
            .unwrap_or_else(|error| panic!("cannot connect to {}: {error}", self.name()))
    }

    /// Creates an ordinary login role unless it exists. Roles belong to the cluster, so a test that alters or
    /// drops one needs a name of its own.
    pub fn create_role(&self, role: &str) {
        static CREATING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut session = self.connect();
        if session.value(&format!("SELECT count(*) FROM pg_roles WHERE rolname = '{role}'")) == "0" {
            session.run(&format!("CREATE ROLE \"{role}\" LOGIN"));
        }
    }
}

impl Session {
    fn open(database: Database, role: &str) -> Result<Self, SqlError> {
        let mut config = config(database.cluster(), database.name(), role);
        let notices = Arc::new(Mutex::new(Vec::new()));
        let received = Arc::clone(&notices);
        config.notice_callback(move |notice| {
            let mut text = format!("{}: {}", notice.severity(), notice.message());
            text.extend(notice.detail().map(|detail| format!("\nDETAIL: {detail}")));
            text.extend(notice.hint().map(|hint| format!("\nHINT: {hint}")));
            received.lock().unwrap().push(text);
        });
        let mut session = Self { client: Some(config.connect(NoTls)?), notices, pid: 0, database };
        session.pid = session.try_rows("SELECT pg_backend_pid()")?[0].parse().expect("a process id");
        Ok(session)
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// A superuser's session in the same database.
    pub fn another(&self) -> Session {
        self.database.connect()
    }

    /// A session of `role` in the same database; see [`Database::connect_as`].
    pub fn as_role(&self, role: &str) -> Session {
        self.database.connect_as(role)
    }

    /// The backend's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The driver's connection, for `COPY` and bound parameters.
    pub fn client(&mut self) -> &mut Client {
        self.client.as_mut().expect("a pending statement was never finished")
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, SqlError> {
        query(self.client(), sql)
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The only row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert!(rows.len() == 1, "expected one row, got {rows:?}\nfrom: {sql}");
        rows.remove(0)
    }

    /// The error of a statement that must fail.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> SqlError {
        match self.try_rows(sql) {
            Ok(rows) => panic!("expected an error, got {rows:?}\nfrom: {sql}"),
            Err(error) => error,
        }
    }

    /// The notices and warnings since the last call, each as `NOTICE: message` with any detail and hint.
    pub fn notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices.lock().unwrap())
    }

    /// What `LISTEN` has heard since the last call, each as `channel: payload`.
    pub fn notifications(&mut self) -> Vec<String> {
        // The server hands them over between statements.
        self.run("SELECT");
        let heard = self.client().notifications().iter().collect::<Vec<_>>().expect("read notifications");
        heard.iter().map(|it| format!("{}: {}", it.channel(), it.payload())).collect()
    }

    /// Asserts a query's rows, in order.
    #[track_caller]
    pub fn assert_rows(&mut self, sql: &str, expected: &[&str]) {
        assert_eq!(self.rows(sql), expected, "from: {sql}");
    }

    /// Asserts that two queries give the same multiset of rows. It compares their text, so it takes types with
    /// no equality and tells `1.0` from `1.00`.
    #[track_caller]
    pub fn assert_same(&mut self, left: &str, right: &str) {
        let differences = self.rows(&format!(
            "SELECT format('%s more on the %s: %s', abs(sum(weight)),
                           CASE WHEN sum(weight) > 0 THEN 'left' ELSE 'right' END, line)
             FROM (SELECT ROW(l.*)::text, 1 FROM ({left}) l
                   UNION ALL SELECT ROW(r.*)::text, -1 FROM ({right}) r) sides (line, weight)
             GROUP BY line HAVING sum(weight) <> 0 ORDER BY line LIMIT 20"
        ));
        assert!(differences.is_empty(), "{}\n left: {left}\nright: {right}", differences.join("\n"));
    }

    /// Repeats a query until it gives these rows.
    #[track_caller]
    pub fn wait_for(&mut self, sql: &str, expected: &[&str]) {
        if !poll(|| self.rows(sql) == expected) {
            assert_eq!(self.rows(sql), expected, "timed out waiting for: {sql}");
        }
    }
}

pub(crate) fn query(client: &mut Client, sql: &str) -> Result<Vec<String>, SqlError> {
    let mut rows = Vec::new();
    // An error is sent before its transaction has let go of its locks, files and snapshot.
    for message in client.simple_query(sql).inspect_err(|_| _ = client.batch_execute(""))? {
        match message {
            SimpleQueryMessage::RowDescription(_) => rows.clear(),
            SimpleQueryMessage::Row(row) => {
                let values: Vec<_> = (0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect();
                rows.push(values.join("|"));
            }
            _ => {}
        }
    }
    Ok(rows)
}
