//! Avro container files.
//!
//! They are decoded here and not by a library, so that no count or length in a file decides how much is allocated.

mod container;
mod decode;
mod primitives;
mod schema;

use crate::storage::Contents;
use crate::typed::{self, BATCH_ROWS, BATCH_SIZE, Field, RowDecoder, Value};
use crate::{Batches, Position, Result};
use container::{Block, Container};
use decode::Decoder;
use primitives::corrupt;
use schema::{Schema, Type, TypeId};

/// A file that ends inside a block gives the blocks before it, and has a tail.
pub fn read(contents: Box<dyn Contents>, from: Position) -> Result<Batches> {
    let (container, schema) = Container::open(contents)?;
    let (names, types) = match &schema.types[schema.root] {
        Type::Record(names, types) if !types.is_empty() => (names.to_vec(), types.clone()),
        _ => (vec!["value".to_owned()], vec![schema.root]),
    };
    let field = |(name, &id)| Field { name, declared: schema.column_type(id), type_name: None };
    let fields = names.into_iter().zip(&types).map(field).collect();
    let (block, line) = (Block::default(), from.offset);
    Ok(typed::batches(
        AvroReader { container, schema, fields, types, block, to_skip: from.offset, line },
        from,
    ))
}

struct AvroReader {
    container: Container,
    schema: Schema,
    fields: Vec<Field>,
    types: Vec<TypeId>,
    /// The unread part of the current block.
    block: Block,
    to_skip: u64,
    line: u64,
}

impl RowDecoder for AvroReader {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn next_run(&mut self) -> Result<Option<Vec<Vec<Value>>>> {
        let mut columns: Vec<_> = self.types.iter().map(|_| Vec::new()).collect();
        let mut size = 0;
        while size < BATCH_SIZE && columns[0].len() < BATCH_ROWS {
            if self.block.rows == 0 {
                let Some(block) = self.container.next_block(&mut self.to_skip)? else { break };
                self.block = block;
            }
            size += self.read_row(&mut columns).map_err(|error| error.at_line(self.line + 1))?;
            if self.to_skip > 0 {
                (self.to_skip, size) = (self.to_skip - 1, 0);
                columns.iter_mut().for_each(Vec::clear);
            } else {
                self.line += 1;
            }
        }
        Ok(Some(columns).filter(|it| !it[0].is_empty()))
    }

    fn has_tail(&self) -> bool {
        self.container.is_cut_off
    }
}

impl AvroReader {
    /// Returns the row's size in memory.
    fn read_row(&mut self, columns: &mut [Vec<Value>]) -> Result<usize> {
        let data = &self.block.data;
        let mut decoder = Decoder { schema: &self.schema, block: data, rest: data, size: 0 };
        for (column, &id) in columns.iter_mut().zip(&self.types) {
            column.push(decoder.value(id, 0)?);
        }
        let (size, used) = (decoder.size, data.len() - decoder.rest.len());
        bytes::Buf::advance(&mut self.block.data, used);
        self.block.rows -= 1;
        if self.block.rows == 0 && !self.block.data.is_empty() {
            return Err(corrupt("a block holds more than its rows"));
        }
        Ok(size + used)
    }
}
