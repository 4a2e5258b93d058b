//! Foreign servers, as the current role sees them.

use weir_core::sql::Ident;
use weir_core::text::comma_list;
use weir_files::storage::{Connection, Credentials, Location};

use super::Access;
use super::options::{self, ServerOptions};
use crate::error::{Error, Result, SqlState};
use crate::pg::{Role, Row, Snapshot, Sql};

pub struct Server {
    pub name: String,
    pub options: ServerOptions,
    pub is_usable: bool,
    /// The options of the role's user mapping, or else of PUBLIC's.
    mapping: Option<Vec<String>>,
}

impl Server {
    pub fn all() -> Result<Vec<Self>> {
        let query = "SELECT s.srvname::text, s.srvoptions, has_server_privilege($1, s.oid, 'USAGE'),
                (SELECT coalesce(m.umoptions, '{}') FROM pg_user_mapping m
                 WHERE m.umserver = s.oid AND m.umuser IN ($1, 0) ORDER BY m.umuser DESC LIMIT 1)
            FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
            WHERE w.fdwname = 'pg_weir' ORDER BY s.srvname";
        let read = |row: Row| {
            let options = ServerOptions::parse(&row.get::<Vec<String>>(1))?;
            Ok(Self {
                name: row.get(0),
                options,
                is_usable: row.get::<Option<bool>>(2) == Some(true),
                mapping: row.get(3),
            })
        };
        let _latest = Snapshot::latest();
        Sql::catalog(query).bind(Role::current().oid()).rows().into_iter().map(read).collect()
    }

    pub fn serves(&self, location: &Location, access: Access) -> bool {
        self.options.url.covers(location) && self.options.access.is_none_or(|it| it == access)
    }

    /// The one that is named, or else the usable one with the longest prefix.
    pub fn choose(location: &Location, name: Option<&str>, access: Access) -> Result<Self> {
        let mut servers = Self::all()?;
        if let Some(name) = name {
            servers.retain(|it| it.name == name);
            if servers.is_empty() {
                return Err(undefined(format!("foreign server \"{name}\" of pg_weir does not exist")));
            }
        }
        servers.retain(|it| it.serves(location, access));
        let rank = |it: &Self| (it.is_usable, it.options.url.base().len());
        let best = servers.iter().map(rank).max();
        servers.retain(|it| Some(rank(it)) == best);
        match (&servers[..], name) {
            ([], Some(name)) => Err(Error::denied(format!(
                "foreign server \"{name}\" does not give {} access to \"{location}\"",
                access.name()
            ))),
            ([], None) => {
                Err(undefined(format!("no foreign server gives {} access to \"{location}\"", access.name())))
            }
            ([first, ..], _) if !first.is_usable => {
                Err(Error::denied(format!("permission denied for foreign server {}", first.name))
                    .detail(format!("Role \"{}\" needs USAGE on it.", Role::current().name())))
            }
            ([_], _) => Ok(servers.remove(0)),
            _ => Err(Error::invalid_argument(format!("several foreign servers cover \"{location}\"")).hint(
                format!(
                    "Set the option \"server\" to one of: {}.",
                    comma_list(servers.iter().map(|it| &it.name))
                ),
            )),
        }
    }

    pub fn connection(&self) -> Result<Connection> {
        let mut connection = self.options.connection.clone();
        if let Credentials::Secrets(secrets) = &mut connection.credentials {
            let missing = || {
                let (role, server) = (Role::current().name(), &self.name);
                Error::new(
                    SqlState::ERRCODE_UNDEFINED_OBJECT,
                    format!("user mapping not found for user \"{role}\", server \"{server}\""),
                )
                .hint(format!(
                    "Run CREATE USER MAPPING FOR {} SERVER {} OPTIONS (...).",
                    Ident(&role),
                    Ident(server)
                ))
            };
            *secrets = options::secrets(self.mapping.as_ref().ok_or_else(missing)?)?;
        }
        Ok(connection)
    }
}

fn undefined(message: String) -> Error {
    Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message)
        .hint("Run CREATE SERVER name FOREIGN DATA WRAPPER pg_weir OPTIONS (url '...').")
}
