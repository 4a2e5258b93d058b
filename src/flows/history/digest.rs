//! The digests by which an erased key is recognised. They are stored, so they must not change between releases.

use weir_core::sql::{Fragment, SqlText, join, list, sql};

use crate::pg::{Column, Sql, Table};

/// SQL for each of a key's digests. Two keys are the same if they share one.
pub(super) struct Digests(Vec<Fragment>);

/// How to make one digest of all the spellings that a nondeterministic collation takes for equal.
#[derive(Clone, Copy)]
enum Spelling {
    /// Holds under any version of ICU, for differences of case, accents, width and punctuation.
    Folded,
    /// Holds for every difference that the collation ignores, but only under one version of ICU.
    Hashed,
}

impl Digests {
    /// `part` gives SQL for each of the key's parts.
    pub fn of<T: SqlText>(keys: &[Column], part: impl Fn(usize) -> T) -> Self {
        let digest = |spelling| {
            let parts = list(keys.iter().enumerate().map(|(at, key)| canonical(key, part(at), spelling)));
            sql!("pg_catalog.sha256(pg_catalog.convert_to(ROW({parts})::text, 'UTF8'))")
        };
        let mut digests = vec![digest(Spelling::Folded), digest(Spelling::Hashed)];
        digests.dedup();
        Self(digests)
    }

    /// SQL for whether the key has an erasure `x` that meets the `condition`.
    pub fn is_erased(&self, erasures: Table, condition: impl SqlText) -> Fragment {
        sql!(
            "EXISTS (SELECT FROM {} x WHERE {} AND ({condition}))",
            erasures.qualified(),
            self.contain("x.digest")
        )
    }

    /// SQL for whether `digest` is one of them.
    pub fn contain(&self, digest: impl SqlText) -> Fragment {
        sql!("{digest} IN ({})", list(&self.0))
    }

    pub fn array(&self) -> Fragment {
        sql!("ARRAY[{}]", list(&self.0))
    }

    /// All of them as one value, end to end.
    pub fn joined(&self) -> Fragment {
        sql!("({})", join(&self.0, " || "))
    }
}

/// A value whose text is the same for equal keys, whatever their spelling and the flow's settings.
fn canonical(key: &Column, value: impl SqlText, spelling: Spelling) -> Fragment {
    let key = key.without_domain().without_modifier();
    let hashed = || sql!("pg_catalog.hash_array_extended(ARRAY[{value}], 0)");
    let is_nondeterministic = || {
        let is_loose = "SELECT NOT collisdeterministic FROM pg_collation WHERE oid = $1";
        Sql::catalog(is_loose).bind(key.collation).column::<bool>() == [true]
    };
    match key.type_name().trim_start_matches("pg_catalog.") {
        "timestamp with time zone" => sql!("pg_catalog.to_jsonb({value} AT TIME ZONE 'UTC')"),
        "timestamp without time zone" => sql!("pg_catalog.to_jsonb({value})"),
        // The column may be widened to a timestamp later. A cast won't do, as dates have the greater range.
        "date" => sql!("pg_catalog.to_jsonb((pg_catalog.to_jsonb({value}) #>> '{{}}') || 'T00:00:00')"),
        "interval" => sql!("extract(epoch FROM {value})"),
        "numeric" => sql!("pg_catalog.trim_scale({value})"),
        "bytea" => sql!("pg_catalog.encode({value}, 'hex')"),
        // Such as citext, whose hash doesn't come from ICU.
        _ if key.data_type.is_text() && !key.data_type.is_built_in() => hashed(),
        _ if key.data_type.is_text() && is_nondeterministic() => match spelling {
            Spelling::Folded => {
                sql!("weir_internal.fold_key(({value})::pg_catalog.text{})", key.collate_clause())
            }
            Spelling::Hashed => hashed(),
        },
        _ => Fragment::of(value),
    }
}
