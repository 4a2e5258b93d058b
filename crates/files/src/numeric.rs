//! The stored form of a `numeric`: a header with the sign, scale and weight, then digits of base 10,000.

/// The limits of the short header, which is the only one that we write.
const MAX_SCALE: usize = 63;
const MAX_GROUPS: usize = 64;

const SHORT: u16 = 0x8000;
const NEGATIVE: u16 = 0x2000;
const SCALE_SHIFT: u16 = 7;
const WEIGHT_MASK: u16 = 0x7f;

/// Appends the bytes that the server's input function would give. False if the short header can't describe the number.
#[inline]
pub fn append(text: &str, out: &mut Vec<u8>) -> bool {
    let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let text = text.as_bytes();
    let point = text.iter().position(|&it| it == b'.').unwrap_or(text.len());
    let (whole, fraction) = (&text[..point], text.get(point + 1..).unwrap_or_default());
    let whole_groups = whole.len().div_ceil(4);
    if fraction.len() > MAX_SCALE || whole_groups + fraction.len().div_ceil(4) > MAX_GROUPS {
        return false;
    }
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    let padded = |digits: &[u8]| value(digits) * [1, 1000, 100, 10, 1][digits.len()];
    let header = out.len();
    out.extend_from_slice(&[0, 0]);
    // Zeros at either end are left out.
    let (mut weight, mut end) = (whole_groups as i16 - 1, out.len());
    for group in whole.rchunks(4).rev().map(value).chain(fraction.chunks(4).map(padded)) {
        if group == 0 && out.len() == header + 2 {
            weight -= 1;
            continue;
        }
        out.extend_from_slice(&group.to_ne_bytes());
        if group != 0 {
            end = out.len();
        }
    }
    out.truncate(end);
    let size =
        if end == header + 2 { 0 } else { weight as u16 & WEIGHT_MASK | (NEGATIVE * u16::from(is_negative)) };
    let bits = SHORT | (fraction.len() as u16) << SCALE_SHIFT | size;
    out[header..header + 2].copy_from_slice(&bits.to_ne_bytes());
    true
}

/// A stored `numeric` times ten to the power of `scale`: 1.50 with scale 2 is 150. Returns `None` if it is NaN,
/// infinite or too large.
#[inline]
pub fn unscaled(contents: &[u8], scale: u8) -> Option<i128> {
    let mut words = contents.chunks_exact(2).map(|it| u16::from_ne_bytes([it[0], it[1]]));
    let header = words.next()?;
    // The highest two bits tell the short form, NaN and the infinities, or the sign of the long form.
    let (is_negative, weight) = match header >> 14 {
        0b10 => (header & NEGATIVE != 0, ((header & WEIGHT_MASK) << 9) as i16 >> 9),
        0b11 => return None,
        sign => (sign == 1, words.next()? as i16),
    };
    let (mut magnitude, mut exponent) = (0i128, 4 * (i32::from(weight) + 1) + i32::from(scale));
    for group in words {
        // The last group may reach past the scale, with zeros.
        let digits = exponent.clamp(0, 4) as usize;
        let [shift, excess] = [digits, 4 - digits].map(|power| [1u16, 10, 100, 1000, 10_000][power]);
        magnitude = magnitude.checked_mul(shift.into())?.checked_add((group / excess).into())?;
        exponent -= digits as i32;
    }
    if magnitude != 0 && exponent > 0 {
        magnitude = magnitude.checked_mul(10i128.checked_pow(exponent as u32)?)?;
    }
    Some(if is_negative { -magnitude } else { magnitude })
}
