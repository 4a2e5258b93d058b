//! Checks Thrift structures before the `parquet` crate parses them. The crate allocates and recurses as far as a
//! file tells it to, so sizes and nesting must be limited first.

use std::io::{self, Read};

use super::error::corrupt;
use crate::typed::limits::MAX_DEPTH;
use crate::varint::{byte, cut_off, signed, unsigned};
use crate::{Error, Result};

const MAX_LIST_LENGTH: u64 = 1 << 20;
const MAX_SCHEMA_NODES: u64 = 20_000;
/// The crate keeps each field's whole path, so a group's name counts for every field in it.
const MAX_PATH_BYTES: i64 = 64 << 20;

const BYTE: u8 = 3;
const I32: u8 = 5;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// The expected type of the field at a path of field ids. The crate reads known fields by id alone. If one claimed
/// another type, the crate and this check would read different structures from the same bytes.
type Layout = fn(&[i64]) -> Option<u8>;

fn footer_layout(path: &[i64]) -> Option<u8> {
    match path {
        [1] | [2, 1..=3 | 5..=9] | [2, 10, 5, 1 | 2] | [2, 10, 18, 2] => Some(I32),
        [2] => Some(LIST),
        [2, 4] | [2, 10, 17 | 18, 1] => Some(BINARY),
        [2, 10] | [2, 10, _] | [2, 10, 7 | 8, 2] | [2, 10, 7 | 8, 2, _] => Some(STRUCT),
        [2, 10, 10 | 16, 1] => Some(BYTE),
        _ => None,
    }
}

pub fn check_footer(footer: &[u8]) -> Result {
    // For each open group: how many children are still to come, and the length of its name.
    let (mut groups, mut children, mut nodes) = (Vec::<(i64, i64)>::new(), 0, 0);
    let (mut name, mut path_bytes) = (0, 0);
    let visit = |path: &[i64], number: Option<i64>| {
        match (path, number) {
            ([2, 5], Some(count)) => children = count,
            ([2, 4], Some(length)) => name = length,
            ([2], None) => {
                nodes += 1;
                groups.last_mut().into_iter().for_each(|(awaited, _)| *awaited -= 1);
                groups.push((std::mem::take(&mut children), name));
                path_bytes += groups.iter().map(|(_, name)| name).sum::<i64>();
                if path_bytes > MAX_PATH_BYTES {
                    return Err(Error::limit(format!(
                        "names of fields take over {} MB",
                        MAX_PATH_BYTES >> 20
                    )));
                }
                // A list takes two groups.
                if groups.len() > 2 * MAX_DEPTH {
                    return Err(Error::limit(format!("schema is nested more than {MAX_DEPTH} deep")));
                }
                if nodes > MAX_SCHEMA_NODES {
                    return Err(Error::limit(format!("schema has more than {MAX_SCHEMA_NODES} fields")));
                }
                while groups.pop_if(|(awaited, _)| *awaited <= 0).is_some() {}
            }
            ([1] | [2, ..], _) => {}
            _ if nodes == 0 => return Err(corrupt("the footer does not start with a schema")),
            _ => {}
        }
        Ok(())
    };
    Walk { input: footer, path: Vec::new(), layout: footer_layout, visit }.fields(0)
}

/// Reads a page header, and returns the decompressed size that it claims.
pub fn page_size(input: impl Read) -> Result<u64> {
    let mut size = 0;
    let visit = |path: &[i64], number: Option<i64>| {
        if let ([2], Some(number)) = (path, number) {
            size = size.max(number as u64);
        }
        Ok(())
    };
    let layout = |path: &[i64]| matches!(path, [1..=4] | [5, 1..=4] | [7, 1 | 2] | [8, 1..=6]).then_some(I32);
    Walk { input, path: Vec::new(), layout, visit }.fields(0)?;
    Ok(size)
}

struct Walk<R, V> {
    input: R,
    path: Vec<i64>,
    layout: Layout,
    /// Called with each integer and each string's length, and with `None` at the end of any other value.
    visit: V,
}

impl<R: Read, V: FnMut(&[i64], Option<i64>) -> Result> Walk<R, V> {
    fn fields(&mut self, depth: usize) -> Result {
        let mut id = 0;
        loop {
            let head = byte(&mut self.input)?;
            if head & 15 == 0 {
                return Ok(());
            }
            id = if head >> 4 == 0 {
                (signed(&mut self.input)? as i16).into()
            } else {
                id + i64::from(head >> 4)
            };
            self.path.push(id);
            if (self.layout)(&self.path).is_some_and(|kind| kind != head & 15) {
                return Err(corrupt("a field of the metadata has the wrong type"));
            }
            // A boolean field's type is its value.
            if head & 15 > 2 {
                self.value(head & 15, depth + 1)?;
            }
            self.path.pop();
        }
    }

    fn value(&mut self, kind: u8, depth: usize) -> Result {
        match kind {
            _ if depth > 32 => return Err(corrupt("the metadata is nested too deeply")),
            1..=BYTE => self.skip(1)?,
            4..=6 => return signed(&mut self.input).and_then(|it| (self.visit)(&self.path, Some(it))),
            7 => self.skip(8)?,
            BINARY => {
                let length = unsigned(&mut self.input)?;
                self.skip(length)?;
                return (self.visit)(&self.path, Some(length as i64));
            }
            LIST | 10 => {
                let head = byte(&mut self.input)?;
                let length = if head >> 4 == 15 { unsigned(&mut self.input)? } else { (head >> 4).into() };
                if length > MAX_LIST_LENGTH {
                    return Err(Error::limit(format!("metadata has a list of over {MAX_LIST_LENGTH} items")));
                }
                return (0..length).try_for_each(|_| self.value(head & 15, depth + 1));
            }
            STRUCT => self.fields(depth)?,
            _ => return Err(corrupt("the metadata has a field of an unknown type")),
        }
        (self.visit)(&self.path, None)
    }

    fn skip(&mut self, length: u64) -> Result {
        let skipped = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        if skipped == length { Ok(()) } else { Err(cut_off()) }
    }
}
