//! Numbers as people read them.

/// `1,234,567`
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// `950`, `9,500`, `95k`, `9.5M`
pub fn short_count(number: u64) -> String {
    if number < 10_000 {
        return count(number);
    }
    scaled(number as f64 / 1000.0, &[("k", 1000.0), ("M", 1000.0), ("B", f64::INFINITY)])
}

/// `0.4 ms`, `12 s`, `1.5 h`
pub fn duration(seconds: f64) -> String {
    scaled(
        seconds * 1000.0,
        &[(" ms", 1000.0), (" s", 60.0), (" min", 60.0), (" h", 24.0), (" d", f64::INFINITY)],
    )
}

/// Formats `value` in the largest unit of which it has at least one. Each unit is paired with how many make the next.
fn scaled(mut value: f64, units: &[(&str, f64)]) -> String {
    let mut units = units.iter();
    let unit = loop {
        match units.next() {
            Some((_, size)) if value.round() >= *size => value /= size,
            unit => break unit.map_or("", |(name, _)| name),
        }
    };
    let tenths = if value < 10.0 { (value * 10.0).round() } else { value.round() * 10.0 };
    format!("{}{unit}", tenths.max(0.0) / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
        assert_eq!([9_999, 95_400, 999_900, 9_540_000].map(short_count), ["9,999", "95k", "1M", "9.5M"]);
        assert_eq!([0.000_42, 0.9999, 12.3, 5400.0].map(duration), ["0.4 ms", "1 s", "12 s", "1.5 h"]);
    }
}
