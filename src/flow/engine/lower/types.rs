//! The server's types, as the IR describes them.

use weir_core::sql::{Fragment, sql};
use weir_core::view;

use crate::pg::Column;

pub fn describe(column: &Column) -> view::Type {
    let (base, name) = (column.without_domain(), column.type_name());
    let is_domain = base.data_type != column.data_type;
    view::Type {
        // A cast of NULL to a domain would check its constraints. A subquery without rows doesn't.
        null: if is_domain { sql!("(SELECT NULL::{name} WHERE false)") } else { column.null() },
        name,
        equality: column.data_type.equality().map(|operator| operator.to_sql()),
        equality_cast: if is_domain {
            sql!("::{}", base.without_modifier().type_name())
        } else {
            Fragment::default()
        },
        has_spellings: !base.equal_values_are_identical(),
        is_sortable: column.data_type.is_sortable(),
        is_pseudo: !column.data_type.is_storable(),
    }
}
