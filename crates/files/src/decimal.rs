//! Decimals as Parquet, Avro and Debezium store them: a big-endian two's complement integer, and a scale.

use std::fmt::Write;

/// The most digits that `numeric` has after the point.
pub const MAX_SCALE: u32 = 16_383;
const MAX_BYTES: usize = 512;

/// The integer, if it has 1 to 16 bytes.
#[inline]
pub fn to_i128(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(*bytes.first()? >= 0x80);
    (bytes.len() <= 16).then(|| bytes.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte)))
}

/// Appends the decimal's digits. The scale may be negative. Returns `None` if the size or the scale is out of range.
pub fn write(bytes: &[u8], scale: i64, out: &mut String) -> Option<()> {
    if !(1..=MAX_BYTES).contains(&bytes.len()) || !(-1000..=MAX_SCALE.into()).contains(&scale) {
        return None;
    }
    let (mut small, mut large) = (itoa::Buffer::new(), String::new());
    let digits = to_i128(bytes).map_or_else(|| write_large(bytes, &mut large), |it| small.format(it));
    write_scaled(digits, scale.max(0) as u32, out);
    out.extend((scale..0).filter(|_| digits != "0").map(|_| '0'));
    Some(())
}

fn write_large<'a>(bytes: &[u8], digits: &'a mut String) -> &'a str {
    let is_negative = bytes[0] >= 0x80;
    // The magnitude, in base one billion, least part first. A negative number's is its complement plus one.
    let mut parts = vec![0];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for part in &mut parts {
            let sum = *part * factor + carry;
            (*part, carry) = (sum % 1_000_000_000, sum / 1_000_000_000);
        }
        parts.extend(Some(carry).filter(|it| *it > 0));
    };
    bytes.iter().for_each(|&byte| multiply_and_add(256, u64::from(if is_negative { !byte } else { byte })));
    multiply_and_add(1, is_negative.into());
    _ = write!(digits, "{}{}", if is_negative { "-" } else { "" }, parts.pop().unwrap_or(0));
    parts.iter().rev().for_each(|part| _ = write!(digits, "{part:09}"));
    digits
}

/// Puts a point `scale` digits from the end of an integer.
pub fn write_scaled(integer: &str, scale: u32, out: &mut String) {
    let (sign, digits) = integer.split_at(integer.starts_with('-').into());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale as usize));
    out.push_str(sign);
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        (fraction.len()..scale as usize).for_each(|_| out.push('0'));
        out.push_str(fraction);
    }
}
