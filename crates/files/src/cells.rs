//! One column's values in the form that the server stores, so that the backend has little left to do.

/// One value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// A datum that is passed by value.
    Word(i64),
    /// The bytes of a datum that is passed by reference, with its header if it has one.
    Stored(&'a [u8]),
    /// Text for the input function of the column's type, which may yet refuse it.
    Input(&'a str),
}

#[derive(Clone, Copy)]
enum Slot {
    Null,
    Word(i64),
    Stored(u32, u32),
    Input(u32, u32),
}

#[derive(Default)]
pub struct Cells {
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    inputs: String,
    has_inputs: bool,
}

impl Cells {
    pub fn with_capacity(rows: usize) -> Self {
        Self { slots: Vec::with_capacity(rows), ..Self::default() }
    }

    /// Makes room for this many bytes of values that are passed by reference, besides their headers.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes + 8 * (self.slots.capacity() + 1));
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The memory that the cells take, in bytes.
    pub fn size(&self) -> usize {
        size_of_val(&*self.slots) + self.bytes.len() + self.inputs.len()
    }

    pub fn has_inputs(&self) -> bool {
        self.has_inputs
    }

    #[inline]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self.slots[row] {
            Slot::Null => Cell::Null,
            Slot::Word(word) => Cell::Word(word),
            Slot::Stored(start, end) => Cell::Stored(&self.bytes[start as usize..end as usize]),
            Slot::Input(start, end) => Cell::Input(&self.inputs[start as usize..end as usize]),
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.slots.push(Slot::Null);
    }

    /// A boolean, an integer, a float's bits, a time in microseconds, or a date or timestamp counted from 2000.
    #[inline]
    pub fn push_word(&mut self, word: i64) {
        self.slots.push(Slot::Word(word));
    }

    /// A `uuid` or an `interval`.
    pub fn push_fixed(&mut self, bytes: [u8; 16]) {
        self.push(Cell::Stored(&bytes));
    }

    /// A `bytea`, or a `text` that is valid UTF-8 and holds no NUL.
    #[inline]
    pub fn push_varlena(&mut self, contents: &[u8]) {
        self.push_stored(4, &varlena_header(contents.len() + 4), contents);
    }

    /// A `numeric`, given as an optional minus, digits, and an optional point with more digits.
    #[inline]
    pub fn push_numeric(&mut self, digits: &str) {
        let start = self.align(4);
        self.bytes.extend_from_slice(&[0; 4]);
        if !crate::numeric::append(digits, &mut self.bytes) {
            return self.push_input(digits);
        }
        let end = self.bytes.len();
        self.bytes[start..start + 4].copy_from_slice(&varlena_header(end - start));
        self.slots.push(Slot::Stored(start as u32, end as u32));
    }

    pub fn push(&mut self, cell: Cell) {
        match cell {
            Cell::Null => self.push_null(),
            Cell::Word(word) => self.push_word(word),
            Cell::Stored(bytes) => self.push_stored(8, &[], bytes),
            Cell::Input(text) => self.push_input(text),
        }
    }

    pub fn push_input(&mut self, text: &str) {
        let start = self.inputs.len() as u32;
        self.inputs.push_str(text);
        self.has_inputs = true;
        self.slots.push(Slot::Input(start, self.inputs.len() as u32));
    }

    #[inline]
    fn push_stored(&mut self, alignment: usize, header: &[u8], contents: &[u8]) {
        let start = self.align(alignment) as u32;
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(contents);
        self.slots.push(Slot::Stored(start, self.bytes.len() as u32));
    }

    /// The server reads a datum's fields in place. The allocator aligns the start of `bytes` for any of them.
    #[inline]
    fn align(&mut self, alignment: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(alignment);
        self.bytes.extend_from_slice(&[0; 8]);
        self.bytes.truncate(start);
        start
    }
}

#[inline]
fn varlena_header(size: usize) -> [u8; 4] {
    (if cfg!(target_endian = "little") { size << 2 } else { size } as u32).to_ne_bytes()
}
