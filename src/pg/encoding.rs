//! Text that the database's encoding may be unable to hold: storing it, and comparing it.

use pgrx::pg_sys;

use super::memory::{UTF8, is_utf8, to_server};
use super::{Call, transaction};

/// `text` without NULs, and with `escape` in place of each character that the database's encoding lacks.
pub fn storable(text: &str, escape: impl Fn(char) -> String) -> String {
    let is_known = |text: &str| {
        !text.contains('\0')
            && (text.is_ascii() || is_utf8() || transaction::attempt(|| Ok(to_server(text))).is_ok())
    };
    if is_known(text) {
        return text.to_owned();
    }
    text.chars()
        .map(|it| Some(it.to_string()).filter(|it| is_known(it)).unwrap_or_else(|| escape(it)))
        .collect()
}

impl Call {
    /// Compares under the collation that the function was called with. False also if the database's encoding can't hold one of them.
    pub fn are_equal_in_collation(&self, left: &str, right: &str) -> bool {
        let (Some(left), Some(right)) = (encoded(left), encoded(right)) else { return false };
        // SAFETY: the server reads each text up to its length.
        let order = unsafe {
            let [left, right] = [&left, &right].map(|text| (text.as_ptr().cast(), text.len() as i32));
            pg_sys::varstr_cmp(left.0, left.1, right.0, right.1, (*self.0).fncollation)
        };
        order == 0
    }
}

/// `text` in the database's encoding, without the subtransaction that catching an error would take.
fn encoded(text: &str) -> Option<Vec<u8>> {
    if text.is_ascii() || is_utf8() {
        return Some(text.into());
    }
    let mut buffer = vec![0_u8; text.len() * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
    // SAFETY: the server only reads the text, and writes at most as many bytes as it is told that there is room for.
    let converted = unsafe {
        let encoding = pg_sys::GetDatabaseEncoding();
        pg_sys::pg_do_encoding_conversion_buf(
            pg_sys::FindDefaultConversionProc(UTF8, encoding),
            UTF8,
            encoding,
            text.as_ptr().cast_mut(),
            text.len() as i32,
            buffer.as_mut_ptr(),
            buffer.len() as i32,
            true,
        )
    };
    buffer.truncate(buffer.iter().position(|&byte| byte == 0)?);
    (converted as usize == text.len()).then_some(buffer)
}
