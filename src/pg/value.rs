//! SQL values of any type: borrowed from the server, or owned as a row.

use std::borrow::Cow;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::varlena;

use super::Type;
use super::memory::from_server;

pub trait FromValue {
    fn from_value(value: Value) -> Self;
}

/// A datum or NULL, which knows its type.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    datum: Datum,
    /// The `Type` and the NULL flag. As one word it is passed in a register, whereas separate small fields would
    /// slow down each copy.
    description: u64,
    memory: PhantomData<&'a [u8]>,
}

const IS_NULL: u64 = 1 << 56;
const IS_BY_VALUE: u64 = 1 << 48;

impl<'a> Value<'a> {
    pub const NULL: Self = Self::word(Type::BOOL, 0, true);
    pub const FALSE: Self = Self::word(Type::BOOL, 0, false);

    #[inline]
    pub(super) const fn word(data_type: Type, word: u64, null: bool) -> Self {
        let Type { oid, length, by_value } = data_type;
        // SAFETY: a datum is a machine word.
        let datum = unsafe { std::mem::transmute::<u64, Datum>(word) };
        let flags = (by_value as u64 * IS_BY_VALUE) | (null as u64 * IS_NULL);
        Self {
            datum,
            description: oid.to_u32() as u64 | (length as u16 as u64) << 32 | flags,
            memory: PhantomData,
        }
    }

    /// A value of a type that is passed by value.
    #[inline]
    pub fn from_word(word: i64, data_type: Type) -> Self {
        assert!(data_type.by_value, "type {:?} is not passed by value", data_type.oid);
        Self::word(data_type, word as u64, false)
    }

    /// A value of a type that is passed by reference, from what [`Self::stored_bytes`] would give. The size and the
    /// header are checked, so the value neither ends outside `bytes` nor points elsewhere. The contents are not.
    #[inline]
    pub fn from_stored_bytes(bytes: &'a [u8], data_type: Type) -> Self {
        let start = bytes.as_ptr().cast::<pg_sys::varlena>();
        // SAFETY: a header is read only if there are enough bytes for it, and the datum borrows them.
        unsafe {
            let size = match data_type.length {
                -1 if bytes.len() >= 4 && varlena::varatt_is_4b_u(start) => varlena::varsize_4b(start),
                -1 if !bytes.is_empty()
                    && varlena::varatt_is_1b(start)
                    && !varlena::varatt_is_1b_e(start) =>
                {
                    varlena::varsize_1b(start)
                }
                length => length as usize,
            };
            assert!(size == bytes.len() && !data_type.by_value, "not a value of type {:?}", data_type.oid);
            Self::new(Datum::from(start), false, data_type)
        }
    }

    pub const fn null(data_type: Type) -> Self {
        Self::word(data_type, 0, true)
    }

    pub const fn int4(value: i32) -> Self {
        Self::word(Type::INT4, value as u64, false)
    }

    pub const fn int8(value: i64) -> Self {
        Self::word(Type::INT8, value as u64, false)
    }

    /// # Safety
    /// Unless `null`, `datum` is of `data_type` and lives for `'a`.
    #[inline]
    pub(super) unsafe fn new(datum: Datum, null: bool, data_type: Type) -> Self {
        Self { datum, ..Self::word(data_type, 0, null) }
    }

    /// # Safety
    /// As for [`Self::new`], with the type that the value has.
    #[inline]
    pub(super) unsafe fn set(&mut self, datum: Datum, null: bool) {
        (self.datum, self.description) = (datum, self.description & !IS_NULL | (u64::from(null) * IS_NULL));
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.description & IS_NULL != 0
    }

    #[inline]
    fn is_by_value(self) -> bool {
        self.description & IS_BY_VALUE != 0
    }

    #[inline]
    fn length(self) -> i16 {
        (self.description >> 32) as i16
    }

    #[inline]
    pub fn data_type(self) -> Type {
        Type { oid: Oid::from(self.description as u32), length: self.length(), by_value: self.is_by_value() }
    }

    #[inline]
    pub fn get<T: FromValue>(self) -> T {
        T::from_value(self)
    }

    #[inline]
    pub(super) fn datum(self) -> Datum {
        self.datum
    }

    /// The datum, if its type is passed by value. It means nothing for NULL.
    #[inline]
    pub fn as_word(self) -> Option<i64> {
        self.is_by_value().then_some(self.datum.value() as i64)
    }

    /// The datum, for code that will read it as `expected`. Panics unless that is safe.
    #[inline]
    pub(super) fn datum_as(self, expected: Type) -> Datum {
        if self.description as u32 != expected.oid.to_u32() && !self.is_null() {
            assert_readable_as(self.data_type(), expected);
        }
        self.datum
    }

    /// Whether the two are stored alike, which needs no equality operator and tells `1.0` from `1.00`.
    #[inline]
    pub fn is_identical(self, other: Value) -> bool {
        match (self.is_null(), other.is_null()) {
            (false, false) if self.is_by_value() => self.significant_bits() == other.significant_bits(),
            (false, false) => match (self.short_bytes(), other.short_bytes()) {
                (Some(left), Some(right)) => left == right,
                _ => self.has_size_of(other) && self.bytes() == other.bytes(),
            },
            (left, right) => left == right,
        }
    }

    /// False only if the sizes differ. It avoids fetching a TOASTed value just to compare it.
    #[inline]
    fn has_size_of(self, other: Value) -> bool {
        // SAFETY: both are varlenas, and not NULL.
        let is_plain = |it: Value| {
            it.short_bytes().is_some() || unsafe { varlena::varatt_is_4b_u(it.datum.cast_mut_ptr()) }
        };
        // SAFETY: as above.
        let size = |it: Value| unsafe { pg_sys::toast_raw_datum_size(it.datum) };
        let are_varlenas = self.length() == -1 && other.length() == -1;
        !are_varlenas || is_plain(self) && is_plain(other) || size(self) == size(other)
    }

    /// Appends bytes that two values of one type share exactly when they are identical.
    #[inline]
    pub fn append_image(self, image: &mut Vec<u8>) {
        image.push(u8::from(self.is_null()));
        if self.is_null() {
        } else if self.is_by_value() {
            image.extend_from_slice(&self.significant_bits().to_le_bytes());
        } else {
            let bytes = self.bytes();
            image.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            image.extend_from_slice(&bytes);
        }
    }

    /// Identical values of one type hash alike.
    #[inline]
    pub fn hash_image(self, hasher: &mut impl std::hash::Hasher) {
        match (self.is_null(), self.is_by_value()) {
            (true, _) => hasher.write_u8(0xa5),
            (false, true) => hasher.write_u64(self.significant_bits()),
            (false, false) => hasher.write(&self.bytes()),
        }
    }

    /// The value as psql shows it, for messages.
    pub fn to_text(self) -> String {
        if self.is_null() {
            return "null".to_owned();
        }
        let (mut function, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: the type's own output function reads the datum.
        unsafe {
            pg_sys::getTypeOutputInfo(self.data_type().oid, &mut function, &mut is_varlena);
            from_server(pg_sys::OidOutputFunctionCall(function, self.datum))
        }
    }

    /// Narrow integers reach us both with and without sign extension.
    #[inline]
    pub(super) fn significant_bits(self) -> u64 {
        self.datum.value() as u64 & (u64::MAX >> (64 - 8 * self.length()))
    }

    /// The contents of a varlena that has a one-byte header, as most stored strings and numerics do.
    #[inline(always)]
    fn short_bytes(self) -> Option<&'a [u8]> {
        let stored = self.datum.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the datum is a varlena that lives for `'a`.
        unsafe {
            let is_short = self.length() == -1
                && !self.is_null()
                && varlena::varatt_is_1b(stored)
                && !varlena::varatt_is_1b_e(stored);
            is_short.then(|| {
                std::slice::from_raw_parts(stored.cast::<u8>().add(1), varlena::varsize_1b(stored) - 1)
            })
        }
    }

    /// The contents of a by-reference value, detoasted and without a header.
    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        assert!(!self.is_null() && !self.is_by_value());
        if let Some(bytes) = self.short_bytes().or_else(|| (self.length() != -1).then(|| self.stored_bytes()))
        {
            return Cow::Borrowed(bytes);
        }
        let stored = self.datum.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the datum is a varlena that lives for `'a`; a detoasted copy is ours to free.
        unsafe {
            if varlena::varatt_is_4b_u(stored) {
                return Cow::Borrowed(varlena::varlena_to_byte_slice(stored));
            }
            let plain = pg_sys::pg_detoast_datum_packed(stored);
            let bytes = varlena::varlena_to_byte_slice(plain).to_vec();
            pg_sys::pfree(plain.cast());
            Cow::Owned(bytes)
        }
    }

    /// The memory behind the datum, which for a TOASTed value is only its pointer.
    #[inline]
    pub fn stored_bytes(self) -> &'a [u8] {
        if self.is_null() || self.is_by_value() {
            return &[];
        }
        let start = self.datum.cast_mut_ptr::<u8>();
        // SAFETY: the type's length says how to measure the datum, which lives for `'a`.
        unsafe {
            let size = match self.length() {
                -1 => varlena::varsize_any(start.cast()),
                -2 => CStr::from_ptr(start.cast()).count_bytes() + 1,
                length => length as usize,
            };
            std::slice::from_raw_parts(start, size)
        }
    }

    /// Whether the datum only points to a value elsewhere: in a TOAST table, or in memory.
    #[inline]
    pub(super) fn is_external(self) -> bool {
        // SAFETY: the datum is a varlena.
        !self.is_null()
            && self.length() == -1
            && unsafe { varlena::varatt_is_1b_e(self.datum.cast_mut_ptr()) }
    }

    /// The value itself in place of a pointer to it, in the current memory context and still compressed.
    /// The result must be used at once, as it may not last for `'a`.
    #[inline]
    pub(super) fn fetched(self) -> Self {
        if !self.is_external() {
            return self;
        }
        // SAFETY: the datum is an external varlena, and the copy lives until its caller's scratch memory goes.
        Self { datum: unsafe { pg_sys::detoast_external_attr(self.datum.cast_mut_ptr()) }.into(), ..self }
    }

    #[inline]
    fn points_into_memory(self) -> bool {
        self.is_external() && u32::from(self.stored_bytes()[1]) != pg_sys::vartag_external::VARTAG_ONDISK
    }
}

#[inline(never)]
fn assert_readable_as(given: Type, expected: Type) {
    assert!(
        given.is_readable_as(expected),
        "a value of type {:?} was taken for type {:?}",
        given.oid,
        expected.oid
    );
}

/// Values that own their memory, in one shared allocation. TOAST pointers stay pointers, so a row is good
/// for as long as the snapshot that it was read under.
#[derive(Clone)]
pub struct Row {
    /// The values, and after them the bytes that they point to.
    storage: Rc<[MaybeUninit<Value<'static>>]>,
    width: usize,
}

impl Row {
    pub fn new(values: &[Value]) -> Self {
        if values.iter().any(|value| value.points_into_memory()) {
            let flat =
                values.iter().map(|&value| if value.points_into_memory() { value.fetched() } else { value });
            return Self::new(&flat.collect::<Vec<_>>());
        }
        let padded_size = |value: &Value| value.stored_bytes().len().next_multiple_of(8);
        let bytes: usize = values.iter().map(padded_size).sum();
        let mut storage = Rc::<[Value]>::new_uninit_slice(values.len() + bytes.div_ceil(size_of::<Value>()));
        let start = Rc::get_mut(&mut storage).expect("not yet shared").as_mut_ptr().cast::<Value>();
        // SAFETY: the allocation has room for each value and its aligned bytes, and never moves.
        unsafe {
            let mut next = start.add(values.len()).cast::<u8>();
            for (index, value) in values.iter().enumerate() {
                let bytes = value.stored_bytes();
                let datum = if bytes.is_empty() { value.datum } else { next.into() };
                next.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                next = next.add(bytes.len().next_multiple_of(8));
                start.add(index).write(Value::new(datum, value.is_null(), value.data_type()));
            }
        }
        Self { storage, width: values.len() }
    }

    #[inline]
    pub fn values(&self) -> &[Value<'_>] {
        // SAFETY: `new` initialised this many values, which point into `storage`.
        unsafe { std::slice::from_raw_parts(self.storage.as_ptr().cast(), self.width) }
    }

    #[inline]
    pub fn value(&self, index: usize) -> Value<'_> {
        self.values()[index]
    }

    pub fn is_identical(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.storage, &other.storage)
            || self.values().iter().zip(other.values()).all(|(left, right)| left.is_identical(*right))
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        size_of_val(&*self.storage)
    }
}

/// One value that owns its memory, and needs none if it is a machine word.
#[derive(Clone)]
pub enum Scalar {
    Word(Value<'static>),
    Stored(Row),
}

impl Scalar {
    #[inline]
    pub fn new(value: Value) -> Self {
        if value.is_null() || value.is_by_value() {
            let Value { datum, description, .. } = value;
            return Self::Word(Value { datum, description, memory: PhantomData });
        }
        Self::Stored(Row::new(&[value]))
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Word(value) => *value,
            Self::Stored(row) => row.value(0),
        }
    }
}
