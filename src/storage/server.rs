//! Foreign servers, as the current role sees them.

use weir_core::sql::Ident;
use weir_core::text::comma_list;
use weir_files::storage::{Connection, Credentials, Location};

use super::Access;
use super::options::{self, ServerOptions};
use crate::error::{Error, Result, SqlState};
use crate::pg::{NamedRow, Role, Snapshot, Sql};

pub struct Server {
    pub name: String,
    pub options: ServerOptions,
    pub is_usable: bool,
    /// The options of the role's user mapping, or else of PUBLIC's.
    mapping: Option<Vec<String>>,
}

impl Server {
    pub fn all() -> Result<Vec<Self>> {
        let query = "SELECT s.srvname::text AS name, s.srvoptions AS options,
                has_server_privilege($1, s.oid, 'USAGE') IS TRUE AS is_usable,
                (SELECT coalesce(m.umoptions, '{}') FROM pg_user_mapping m
                 WHERE m.umserver = s.oid AND m.umuser IN ($1, 0) ORDER BY m.umuser DESC LIMIT 1) AS mapping
            FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
            WHERE w.fdwname = 'pg_weir' ORDER BY s.srvname";
        let read = |row: NamedRow| {
            let options = ServerOptions::parse(&row.get::<Vec<String>>("options"))?;
            let (name, is_usable) = (row.get("name"), row.get("is_usable"));
            Ok(Self { name, options, is_usable, mapping: row.get("mapping") })
        };
        let _latest = Snapshot::latest();
        Sql::catalog(query).bind(Role::current().oid()).fetch_all().into_iter().map(read).collect()
    }

    pub fn serves(&self, location: &Location, access: Access) -> bool {
        self.options.url.covers(location) && self.options.access.is_none_or(|it| it == access)
    }

    /// The server called `name`, or else the usable one with the longest prefix that covers the location.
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
        let wanted = format!("{} access to \"{location}\"", access.name());
        match (&servers[..], name) {
            ([], Some(name)) => {
                Err(Error::denied(format!("foreign server \"{name}\" does not give {wanted}")))
            }
            ([], None) => Err(undefined(format!("no foreign server gives {wanted}"))),
            ([first, ..], _) if !first.is_usable => {
                Err(Error::denied(format!("permission denied for foreign server {}", first.name))
                    .detail(format!("Role \"{}\" needs USAGE on it.", Role::current().name())))
            }
            ([_], _) => Ok(servers.remove(0)),
            _ => {
                let names = comma_list(servers.iter().map(|it| &it.name));
                Err(Error::invalid_argument(format!("several foreign servers cover \"{location}\""))
                    .hint(format!("Set the option \"server\" to one of: {names}.")))
            }
        }
    }

    pub fn connection(&self) -> Result<Connection> {
        let mut connection = self.options.connection.clone();
        if let Credentials::Secrets(secrets) = &mut connection.credentials {
            let missing = || {
                let (role, server) = (Role::current().name(), &self.name);
                let message = format!("user mapping not found for user \"{role}\", server \"{server}\"");
                let (role, server) = (Ident(&role), Ident(server));
                Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message)
                    .hint(format!("Run CREATE USER MAPPING FOR {role} SERVER {server} OPTIONS (...)."))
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
