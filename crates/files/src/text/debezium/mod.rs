//! Debezium's change events, with or without a schema. Each gives the row's columns, its operation, order and time.

mod schema;
mod sequence;

use jiter::{Jiter, Peek};

use self::schema::{Envelope, Schema, write_timestamp};
use self::sequence::SourceInfo;
use super::builder::{BatchBuilder, MAX_FIELDS, Role};
use super::json::{RecordFormat, column_for};
use super::json_value::{Fault, ValueReader, raw_value};
use super::kind::Kind;
use crate::ColumnType;

const OWN_COLUMNS: [(&str, ColumnType); 3] = [
    ("_op", ColumnType::Text),
    ("_sequence", ColumnType::Numeric),
    ("_source_timestamp", ColumnType::TimestampTz),
];

/// What Debezium sends for a large value that an update left unchanged. AUTO CDC flows know it too.
const PLACEHOLDER: &str = "__debezium_unavailable_value";

#[derive(Default)]
pub struct Debezium {
    /// Each event repeats its schema, so the last is kept, with its JSON.
    schema: (Vec<u8>, Option<Schema>),
    scratch: String,
}

/// The JSON of an event's members, which may come in any order.
#[derive(Default)]
struct Event<'j> {
    schema: Option<&'j [u8]>,
    before: Option<&'j [u8]>,
    after: Option<&'j [u8]>,
    op: Option<&'j [u8]>,
    /// When the connector saw the change.
    ts_ms: Option<&'j [u8]>,
    source: SourceInfo<'j>,
    is_tombstone: bool,
}

impl<'j> Event<'j> {
    fn read(&mut self, json: &mut Jiter<'j>, depth: usize) -> Result<(), Fault> {
        if json.peek()? == Peek::Null {
            self.is_tombstone = true;
            return Ok(json.known_null()?);
        }
        let mut key = json.next_object()?;
        while let Some(name) = key {
            match name {
                "payload" if depth == 0 => self.read(json, depth + 1)?,
                "source" => self.source.read(json)?,
                "schema" => self.schema = raw_value(json)?,
                "before" => self.before = raw_value(json)?,
                "after" => self.after = raw_value(json)?,
                "op" => self.op = raw_value(json)?,
                "ts_ms" => self.ts_ms = raw_value(json)?,
                _ => json.next_skip()?,
            }
            key = json.next_key()?;
        }
        Ok(())
    }
}

impl RecordFormat for Debezium {
    fn read(
        &mut self,
        json: &mut Jiter,
        values: &mut ValueReader,
        rows: &mut BatchBuilder,
    ) -> Result<bool, Fault> {
        let mut event = Event::default();
        event.read(json, 0)?;
        // A tombstone follows a delete, and is only there for Kafka's compaction.
        if event.is_tombstone {
            return Ok(false);
        }
        let Some(&[b'"', op, b'"']) = event.op else { return Err(Fault::Unexpected) };
        match (op, event.before, event.after) {
            (b'c' | b'u' | b'r', _, Some(row @ [b'{', ..])) | (b'd', Some(row @ [b'{', ..]), _) => {
                self.read_row(row, event.schema, values, rows)?;
            }
            (b't', ..) => {}
            _ => return Err(Fault::Unexpected),
        }

        let mut push = |at: usize, text: Option<&[u8]>| {
            let (name, column_type) = OWN_COLUMNS[at];
            let column = rows.column(name, Role::Data);
            rows.declare(column, column_type);
            let (kind, text) = text.map_or((Kind::Null, &[][..]), |text| (Kind::Typed(column_type), text));
            rows.push(column, kind, text);
        };
        push(0, Some(&[op]));
        self.scratch.clear();
        let sequence = event.source.write_sequence(op, event.ts_ms, &mut self.scratch);
        push(1, sequence.map(|()| self.scratch.as_bytes()));
        self.scratch.clear();
        let time = event.source.micros().and_then(|it| write_timestamp(it as i128 * 1000, &mut self.scratch));
        self.scratch.push('Z');
        push(2, time.map(|()| self.scratch.as_bytes()));
        Ok(true)
    }
}

impl Debezium {
    fn read_row(
        &mut self,
        row: &[u8],
        schema: Option<&[u8]>,
        values: &mut ValueReader,
        rows: &mut BatchBuilder,
    ) -> Result<(), Fault> {
        if self.schema.0 != schema.unwrap_or_default() {
            let envelope =
                schema.map(serde_json::from_slice::<Envelope>).transpose().map_err(|_| Fault::Unexpected)?;
            self.schema = (schema.unwrap_or_default().to_vec(), envelope.and_then(Envelope::into_row));
        }
        let mut json = Jiter::new(row).with_allow_inf_nan();
        let mut key = json.next_object()?;
        for at in 0..=MAX_FIELDS {
            let Some(name) = key else { return Ok(()) };
            let field = self.schema.1.as_ref().and_then(|row| row.field(name, at));
            let is_own = OWN_COLUMNS.iter().any(|(own, _)| *own == name);
            let column = if is_own {
                rows.add_column(name.to_owned(), Role::Stray)
            } else {
                column_for(name, values, rows)?
            };
            if let Some(field) = field {
                rows.declare(column, field.column_type);
            }
            values.read(&mut json, |kind, text| match field {
                _ if kind == Kind::String && is_placeholder(text) => {
                    rows.push(column, Kind::Placeholder, PLACEHOLDER.as_bytes())
                }
                Some(field) => {
                    let (kind, text) = field.decode(kind, text, &mut self.scratch);
                    rows.push(column, kind, text);
                }
                None => rows.push(column, kind, text),
            })?;
            key = json.next_key()?;
        }
        Err(Fault::TooManyFields)
    }
}

/// Recognises the placeholder as Debezium writes it for text, for `bytea` and for `hstore`.
fn is_placeholder(string: &[u8]) -> bool {
    string == PLACEHOLDER.as_bytes()
        || string == b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
        || string == br#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#
}
