//! Granting a local folder: `USAGE` on a foreign server that is made for it.

use weir_core::sql::{Ident, Literal, sql};
use weir_files::storage::{Location, require_no_links};

use super::Access;
use super::server::Server;
use crate::error::{Error, Result, remark};
use crate::pg::{Role, Snapshot, Sql};

pub fn grant(location: &str, grantee: &str, access: Access) -> Result {
    let location = parse_folder(location)?;
    require_no_links(&location)?;
    let name =
        server_names(&location, Some(access))?.pop().unwrap_or_else(|| create_server(&location, access));
    Sql::system(sql!("GRANT USAGE ON FOREIGN SERVER {} TO {}", Ident(&name), Ident(grantee))).run();
    Ok(())
}

/// If `access` is `None`, revokes both reading and writing.
pub fn revoke(location: &str, grantee: &str, access: Option<Access>) -> Result {
    let location = parse_folder(location)?;
    let mut had_grant = false;
    for name in server_names(&location, access)? {
        let before = grantee_count(&name);
        Sql::system(sql!("REVOKE USAGE ON FOREIGN SERVER {} FROM {} CASCADE", Ident(&name), Ident(grantee)))
            .run();
        let after = grantee_count(&name);
        had_grant |= after < before;
        if after == 0 {
            Sql::system(sql!("DROP SERVER {}", Ident(&name))).run();
        }
    }
    if !had_grant {
        remark(format!("role \"{grantee}\" had no grant of \"{location}\""))
            .hint("The view weir.locations shows the grants.")
            .warn();
    }
    Ok(())
}

fn parse_folder(location: &str) -> Result<Location> {
    if !Role::current().is_superuser() {
        return Err(Error::denied("must be superuser to grant or revoke a location"));
    }
    let location = Location::parse_prefix(location)?;
    if !location.is_local() {
        return Err(Error::invalid_argument("location must be a folder on the server")
            .hint("For an object store, grant USAGE on its foreign server."));
    }
    Ok(location)
}

fn server_names(location: &Location, access: Option<Access>) -> Result<Vec<String>> {
    let is_meant = |it: &Server| {
        it.options.url.base() == location.base() && (access.is_none() || it.options.access == access)
    };
    Ok(Server::all()?.into_iter().filter(is_meant).map(|it| it.name).collect())
}

/// The server's name includes as much of the path as fits, because `DROP ROLE` shows that name in its error.
fn create_server(location: &Location, access: Access) -> String {
    let (path, access) = (location.base(), access.name());
    let mut name = format!("{access} {path}");
    if name.len() > 63 {
        let hash: String =
            Sql::catalog("SELECT left(encode(sha256(textsend($1)), 'hex'), 12)").bind(path).value();
        name = format!("{access} {hash} ...{}", &path[path.ceil_char_boundary(path.len() - 40)..]);
    }
    let options = sql!("url {}, access '{access}'", Literal(path));
    Sql::system(sql!("CREATE SERVER {} FOREIGN DATA WRAPPER pg_weir OPTIONS ({options})", Ident(&name)))
        .run();
    name
}

fn grantee_count(server: &str) -> i64 {
    let query = "SELECT count(*) FROM pg_foreign_server s, aclexplode(s.srvacl) acl
                 WHERE s.srvname = $1::name AND acl.grantee <> s.srvowner";
    let _latest = Snapshot::latest();
    Sql::catalog(query).bind(server).value()
}
