//! The functions that check the options of object stores, and grant access to locations.

use pgrx::pg_sys::{ForeignServerRelationId, UserMappingRelationId};

use crate::error::Result;
use crate::pg::{Call, Oid};
use crate::storage::{Access, grants, options};

crate::export!(validate_storage_options, grant_location, revoke_location);

fn validate_storage_options(call: &Call) -> Result {
    let given = call.names("options")?.unwrap_or_default();
    match call.required::<Oid>("catalog")? {
        catalog if catalog == ForeignServerRelationId => options::validate_server(&given),
        catalog if catalog == UserMappingRelationId => options::secrets(&given).map(drop),
        _ => options::by_name(&given, &[]).map(drop),
    }
}

fn grant_location(call: &Call) -> Result {
    let (location, grantee): (String, String) = (call.required("location")?, call.required("grantee")?);
    grants::grant(&location, &grantee, Access::parse(&call.required::<String>("access")?)?)
}

fn revoke_location(call: &Call) -> Result {
    let (location, grantee): (String, String) = (call.required("location")?, call.required("grantee")?);
    let access = call.optional::<String>("access").map(|it| Access::parse(&it)).transpose()?;
    grants::revoke(&location, &grantee, access)
}
