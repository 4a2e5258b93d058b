//! Creating, replacing and finding an export.

use weir_core::sql::{QualifiedName, sql, suffixed};
use weir_files::export::{Folder, Mark};
use weir_files::storage::Location;

use super::kind::{FLOW_KIND, PROFILE};
use super::{Arguments, Definition, ExportState, METADATA, delivery, follow, manifest};
use crate::catalog::{Dataset, Flow, Input, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, CreateOptions, IfExists};
use crate::flow::source::{self, Runs};
use crate::pg::{Query, Snapshot, Sql, Table};

/// Finds the export with this name, which the current role must own.
pub fn named(name: &str) -> Result<Dataset> {
    let missing = || {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("export \"{name}\" does not exist"))
            .hint("weir.exports lists the exports.")
    };
    Dataset::owned(Table::find(&manifest_name(name)?).filter(|&it| is_export(it)).ok_or_else(missing)?)
}

fn is_export(table: Table) -> bool {
    Dataset::of(table).is_some_and(|it| it.kind == PROFILE.dataset_kind)
}

/// An export is often named after its source table. Its manifest then gets the suffix `_export`.
fn manifest_name(text: &str) -> Result<QualifiedName> {
    let name = define::table_name("name", text)?;
    let is_taken = Table::find(&name).is_some_and(|table| !is_export(table));
    Ok(if is_taken { QualifiedName { name: suffixed(&name.name, "_export"), ..name } } else { name })
}

pub fn create(name: &str, source: Table, arguments: Arguments, options: &CreateOptions) -> Result<Table> {
    source::check(source, "Create a materialized view of it, and export that.")?;
    let definition = analyze(source, arguments)?;
    readiness::prepare_for_definition()?;
    let name = manifest_name(name)?;
    define::lock_for_start(&name, [source], options);
    let exists =
        |what| Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, format!("{what} {name} already exists"));
    let dataset = match Table::find(&name) {
        None => add(&name, source, definition)?,
        Some(table) if !is_export(table) => {
            return Err(exists("relation").hint("Give the export another name."));
        }
        Some(_) if options.if_exists == IfExists::Fail => {
            return Err(exists("export").hint("Pass replace => true to change it."));
        }
        Some(_) => {
            let dataset = define::existing(&name, &PROFILE)?;
            let dataset = dataset.ok_or_else(|| Error::conflict("the export has been dropped"))?;
            replace(&dataset, source, definition)?;
            dataset
        }
    };
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

fn analyze(source: Table, arguments: Arguments) -> Result<Definition> {
    let location = Location::parse(&arguments.path)?;
    Folder::check(&location)?;
    let chosen = weir_files::export::Options::parse(&arguments.options)?.columns;
    chosen.iter().flatten().try_for_each(|name| source.column(name).map(drop))?;
    let mut names: Vec<_> = source.columns().into_iter().map(|column| column.name).collect();
    names.retain(|name| chosen.as_ref().is_none_or(|chosen| chosen.contains(name)));
    if let Some(name) = names.iter().find(|name| METADATA.contains(&name.as_str())) {
        let message = format!("column \"{name}\" of {source} has the name of an export's own column");
        return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message)
            .hint("Rename it, or leave it out with the option \"columns\"."));
    }
    Ok(Definition {
        arguments,
        path: location.to_string(),
        identity: Mark::of_new_export().export,
        columns: names.into_iter().map(|name| (name.clone(), name)).collect(),
        retired: Vec::new(),
    })
}

fn add(name: &QualifiedName, source: Table, definition: Definition) -> Result<Dataset> {
    require_unused_folder(&definition)?;
    let table = manifest::create(name)?;
    let _fresh = Snapshot::fresh();
    let dataset = Dataset::insert(table, PROFILE.dataset_kind, &());
    // The hidden view names no column, so it doesn't keep the source from dropping any.
    let query = Query::analyze(sql!("SELECT FROM {}", source.qualified()), "source")?;
    let flow = Flow::insert(&dataset, FLOW_KIND, &name.name, &query, &definition)?;
    source::connect(&dataset, &flow, source, &definition.source_columns(), Runs::Repeatedly)?;
    Ok(dataset)
}

/// A new path or new columns start a snapshot. Other options apply to the files that are written from now on.
fn replace(dataset: &Dataset, source: Table, mut definition: Definition) -> Result {
    let _fresh = Snapshot::fresh();
    let mut flow = Flow::of(dataset).pop().expect("an export has a flow");
    if source::source_of(&flow) != Some(source) {
        return Err(Error::wrong_state(format!("export {} cannot be given another source", dataset.table))
            .hint("Drop it, and create one with another path."));
    }
    let former: Definition = flow.definition();
    if former.arguments == definition.arguments {
        return Ok(());
    }
    definition.identity = former.identity;
    let columns = definition.source_columns();
    if columns == former.source_columns() {
        (definition.columns, definition.retired) = (former.columns, former.retired);
    } else {
        source::add_read_columns(dataset, &flow, source, &columns)?;
        let _fresh = Snapshot::fresh();
        Input { columns: Some(columns), ..Input::of_source(&flow, source) }.save();
        flow = Flow::with_id(flow.id).expect("locked");
        follow::restart(&mut flow, "its columns were replaced");
    }
    let _fresh = Snapshot::fresh();
    if definition.path == former.path {
        definition.open()?;
    } else {
        require_unused_folder(&definition)?;
        delivery::leave_folder(dataset, &flow);
        flow.set_state(&ExportState::default());
        flow.is_loaded = false;
        flow.save_progress();
    }
    flow.set_definition(&definition);
    Ok(())
}

/// Checks that no other export uses the folder. One that has published nothing has left no mark there, so the catalog
/// and this transaction's deliveries are checked too.
fn require_unused_folder(definition: &Definition) -> Result {
    let (storage, identity, path) = (definition.open()?, definition.identity, &definition.path);
    let _latest = Snapshot::latest();
    // Readers look into subfolders, and would mix the two exports' files.
    let overlaps = Sql::catalog(
        "SELECT EXISTS (SELECT FROM weir_internal.flows, concat(definition ->> 'path', '/') other
                        WHERE kind = 'export' AND definition ->> 'identity' <> $2
                          AND (starts_with(other, $1 || '/') OR starts_with($1 || '/', other)))",
    );
    if overlaps.bind(path).bind(identity.to_string()).value()
        || delivery::pending_in(path).is_some_and(|it| it.mark.export != identity)
    {
        return Err(Error::wrong_state(format!("folder \"{path}\" overlaps that of another export"))
            .hint("Choose a path that is neither inside nor around it."));
    }
    storage.wait(move |storage| Folder::new(storage)?.claim(identity))?;
    Ok(())
}
