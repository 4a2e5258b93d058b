//! Detects a sequence of type text that would sort wrongly, such as `10` before `9`, or dates that start with the month.

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Why values sort wrongly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortProblem {
    /// A date that doesn't run from the year down to the second.
    DateOrder,
    /// Numbers or fractions of different widths, or times in different zones.
    Padding,
}

/// Checks `text` by itself and against `sample`, an earlier value of the same sequence. `sorts_before` compares
/// in the sequence's collation.
pub fn check(text: &str, sample: &str, sorts_before: impl Fn(&str, &str) -> bool) -> Result<(), SortProblem> {
    if is_disordered_date(text) {
        return Err(SortProblem::DateOrder);
    }
    let has_digits = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
    if !has_digits(text) || !has_digits(sample) {
        return Ok(());
    }
    let ((shape, fraction, zone), (sample_shape, sample_fraction, sample_zone)) =
        (shape(text), shape(sample));
    // Where fractions differ in width, one's zone is compared with the other's digits: `00Z` sorts after `00.5Z`.
    let fractions_sort = || {
        let with_zone = |seconds| format!("{seconds}{zone}");
        [("00", "00.000000001"), ("00.1", "00.100000001")]
            .iter()
            .all(|(earlier, later)| sorts_before(&with_zone(earlier), &with_zone(later)))
    };
    let is_date = |shape: &str| shape.starts_with("9999-99-99");
    let agree = if is_date(&shape) && is_date(&sample_shape) {
        // A bare date sorts before its own times.
        (shape == sample_shape && zone == sample_zone && (fraction == sample_fraction || fractions_sort()))
            || shape.len().min(sample_shape.len()) == "9999-99-99".len()
    } else if [text, sample].iter().any(|text| text.chars().any(char::is_alphabetic)) {
        // Hexadecimal and the like, where a letter is a digit.
        text.len() == sample.len()
    } else {
        shape == sample_shape && !text.starts_with('-')
    };
    if agree { Ok(()) } else { Err(SortProblem::Padding) }
}

fn is_disordered_date(text: &str) -> bool {
    let is_short_number =
        |part: &&str| (1..=2).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts: Vec<_> = text.trim().splitn(3, ['-', '/', '.']).collect();
    let year_digits = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count();
    let ends_in_year =
        parts.len() == 3 && parts[..2].iter().all(is_short_number) && [2, 4].contains(&year_digits(parts[2]));
    let is_date_word = |word: &str| {
        let word = word.to_ascii_lowercase();
        word == "am" || word == "pm" || MONTHS.iter().any(|month| word.starts_with(month))
    };
    let is_hex_group = |group: &str| group.len() >= 4 && group.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_token = text.bytes().all(|byte| byte.is_ascii_alphanumeric()) || text.split('-').all(is_hex_group);
    ends_in_year || (!is_token && text.split(|letter: char| !letter.is_ascii_alphabetic()).any(is_date_word))
}

/// Splits `10:00:05.25Z` into its pattern (`99:99:99`), the width of its fraction (3, with the dot) and its zone (`Z`).
fn shape(text: &str) -> (String, usize, &str) {
    let time_ends = text.find(':').map_or(text.len(), |colon| {
        colon + text[colon..].bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b':').count()
    });
    let (whole, rest) = text.split_at(time_ends);
    let zone = rest
        .strip_prefix('.')
        .map_or(rest, |rest| rest.trim_start_matches(|letter: char| letter.is_ascii_digit()));
    let shape = whole.chars().map(|letter| if letter.is_ascii_digit() { '9' } else { letter }).collect();
    (shape, rest.len() - zone.len(), zone)
}

#[cfg(test)]
mod tests {
    use super::SortProblem;

    fn check(text: &str, sample: &str) -> Result<(), SortProblem> {
        super::check(text, sample, |left, right| left < right)
    }

    #[test]
    fn text_that_sorts_rightly_passes() {
        for (text, sample) in [
            ("0010", "0009"),
            ("2026-12-31 10:00:00.5+00", "2026-12-31 10:00:00+00"),
            ("2026-12-31 10:00:00.55-05", "2026-12-31 10:00:00.5-05"),
            ("2026-12-31 23:59:01.5", "2027-01-01 00:00:00"),
            ("2026-12-31T23:59:01.500Z", "2027-01-01T00:00:00.000Z"),
            ("2026-12-31", "2026-12-31T10:00:00Z"),
            ("01HZX3DEC9", "01HZY00001"),
            ("0190dec0-1dec-7000", "01910000-2222-7abc"),
            ("b", "aa"),
        ] {
            assert_eq!(check(text, sample), Ok(()), "{text}");
        }
    }

    #[test]
    fn text_that_sorts_wrongly_is_named() {
        for text in [
            "12-31-2026 23:59:01",
            "31/12/26",
            "1.2.2026",
            "Dec 31, 2026",
            "31-DEC-2026",
            "2026-12-31 01:00 PM",
        ] {
            assert_eq!(check(text, text), Err(SortProblem::DateOrder), "{text}");
        }
        for (text, sample) in [
            ("10", "9"),
            ("-1", "-2"),
            ("v10", "v9"),
            ("2026-12-31T10:00:00.5Z", "2026-12-31T10:00:00Z"),
            ("2026-12-31T10:00:00.55Z", "2026-12-31T10:00:00.5Z"),
            ("2026-1-15", "2026-11-5"),
            ("2026-12-31 9:00:00", "2026-12-31 10:00:00"),
            ("2026-12-31 10:00:00+02", "2026-12-31 09:00:00+00"),
        ] {
            assert_eq!(check(text, sample), Err(SortProblem::Padding), "{text}");
        }
    }
}
