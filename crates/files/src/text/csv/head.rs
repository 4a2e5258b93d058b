//! Telling a file's layout from its first lines: the delimiter, the header below any titles, the decimal mark.

use std::cmp::Reverse;

use super::split::{Dialect, Quoting};
use crate::spelling::number::{DecimalMark, Form, Number, could_be_thousands};
use crate::text::infer::is_word;
use crate::text::input::{Extent, count};
use crate::text::options::TextOptions;

const SAMPLE_RECORDS: usize = 50;
const MAX_TITLES: usize = 20;

/// Those that are no words.
const UNITS: [&str; 6] = ["%", "$", "€", "£", "¥", "₹"];

pub struct Head {
    pub dialect: Dialect,
    /// Up to the header, or without one to the first row.
    pub preamble: Extent,
    pub decimal_mark: DecimalMark,
    /// Whether the first row starts with a number or a date.
    pub has_numbered_rows: bool,
    pub has_short_rows: bool,
    /// Whether more lines could show that these are only titles, or a header of two rows.
    pub is_in_doubt: bool,
    /// What comes before the first row, if that may be more of the header.
    pub second_header: Option<Extent>,
    /// What comes before a record that was skipped only for looking like names of groups of columns.
    pub group_names: Option<Extent>,
}

/// A record that isn't blank.
struct Sampled<'a> {
    before: Extent,
    follows_blank: bool,
    values: Vec<&'a [u8]>,
    /// How many of them aren't empty.
    filled: usize,
    /// Whether it has spaces after each delimiter.
    is_padded: bool,
}

impl Sampled<'_> {
    fn has_figures(&self) -> bool {
        self.values.iter().any(|value| starts_as_figure(value))
    }
}

/// Whether it looks like a number or a date.
fn starts_as_figure(value: &[u8]) -> bool {
    value.strip_prefix(b"-").unwrap_or(value).first().is_some_and(u8::is_ascii_digit)
}

impl Head {
    /// `None` if there is no whole record yet.
    pub fn read(bytes: &[u8], is_final: bool, options: &TextOptions, delimiters: &[u8]) -> Option<Self> {
        let TextOptions { quote, escape, comment, .. } = *options;
        let mut dialect = Dialect {
            delimiter: delimiters[0],
            quote,
            escape,
            comment,
            line_end: line_end(bytes),
            is_padded: false,
        };
        let mut start = Extent::default();
        let announced = announced_delimiter(&bytes[..dialect.line(bytes, is_final)?.length]);
        for _ in 0..options.skip_rows.unwrap_or(announced.is_some().into()) {
            start += dialect.line(&bytes[start.bytes..], is_final)?.extent;
        }
        let given = options.delimiter.or(announced);
        let delimiters = if given.is_some() { given.as_slice() } else { delimiters };
        let occurs =
            |it: &&u8| **it == delimiters[0] || Some(**it) != quote && memchr::memchr(**it, bytes).is_some();
        let readings = delimiters.iter().filter(occurs).filter_map(|&delimiter| {
            let mut records = sample(Dialect { delimiter, ..dialect }, bytes, start, is_final);
            let mut group_names = None;
            if options.has_header && options.skip_rows.is_none() {
                let [plain, all] =
                    [false, true].map(|with_groups| count_titles(&records, is_final, with_groups));
                group_names = (plain < all).then(|| records[plain].before);
                records.drain(..all);
            }
            (!records.is_empty()).then_some((delimiter, records, group_names))
        });
        // Of equally good readings, the first.
        let (delimiter, records, group_names) =
            readings.min_by_key(|(_, records, _)| Reverse(score(records)))?;
        (dialect.delimiter, dialect.is_padded) = (delimiter, records[0].is_padded && delimiter != b' ');
        let decimal_mark = options.decimal_mark.unwrap_or_else(|| decimal_mark(delimiter, &records));
        let may_be_titles = records.len() <= MAX_TITLES && records[0].filled == 1;
        let is_in_doubt = options.has_header
            && (may_be_titles || records.len() <= 2 && records[1..].iter().all(|it| !it.has_figures()));
        let first_row = records.get(usize::from(options.has_header));
        let has_numbered_rows = first_row.is_some_and(|row| is_figure(row.values[0]));
        let has_short_rows = records.iter().any(|row| row.values.len() < records[0].filled);
        let may_be_header = |row: &&Sampled| {
            let mut nulls = options.nulls.iter().flatten().filter(|it| !it.is_empty());
            let has_null = nulls.any(|it| row.values.contains(&it.as_bytes()));
            options.has_header
                && options.skip_rows.is_none()
                && !has_null
                && heads_figures(row, &records[2..])
        };
        Some(Self {
            second_header: first_row.filter(may_be_header).map(|row| row.before),
            group_names,
            dialect,
            preamble: records[0].before,
            decimal_mark,
            has_numbered_rows,
            has_short_rows,
            is_in_doubt,
        })
    }
}

#[inline]
pub fn is_figure(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit) && !value.iter().any(u8::is_ascii_alphabetic)
}

/// CR alone, if the first line ends so and such ends are the most.
fn line_end(bytes: &[u8]) -> u8 {
    let before_feed = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let returns = count(b'\r', before_feed.trim_ascii_end());
    if returns > 0 && count(b'\r', bytes) > 2 * count(b'\n', bytes) { b'\r' } else { b'\n' }
}

/// Excel's `sep=;`
fn announced_delimiter(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (word, [delimiter, rest @ ..]) = line.split_at_checked(4)? else { return None };
    (word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|it| it == delimiter || *it == b'"'))
        .then_some(*delimiter)
}

fn sample(dialect: Dialect, bytes: &[u8], mut before: Extent, is_final: bool) -> Vec<Sampled<'_>> {
    let (mut records, mut fields, mut follows_blank) = (Vec::new(), Vec::new(), false);
    while records.len() < SAMPLE_RECORDS
        && let rest = &bytes[before.bytes..]
        && let Some(record) = dialect.split(rest, is_final, &mut fields)
    {
        let is_padded = fields.len() > 1
            && fields[1..].iter().all(|it| it.quoting == Quoting::Bare && rest.get(it.start) == Some(&b' '));
        let values: Vec<_> = fields.iter().map(|field| field.trimmed(rest)).collect();
        let filled = values.iter().filter(|value| !value.is_empty()).count();
        let sampled = Sampled { before, follows_blank, values, filled, is_padded };
        follows_blank = sampled.filled == 0;
        if !follows_blank {
            records.push(sampled);
        }
        before += record.extent;
    }
    records
}

/// Titles are dropped, so a later record is the header only on good evidence: it is made of words, is as wide as
/// the rows, and is plainly fuller than everything above it.
fn count_titles(records: &[Sampled], is_final: bool, with_groups: bool) -> usize {
    let is_header = |at: &usize| {
        let (above, header, below) = (&records[..*at], &records[*at], &records[at + 1..]);
        let (filled, width) = (header.filled, header.values.len());
        let is_worded = !header.has_figures()
            || !starts_as_figure(header.values[0])
                && header.follows_blank
                && above.iter().all(|it| it.filled == 1);
        if filled < 2 || !is_worded {
            return false;
        }
        let is_awaited = below.is_empty() && !is_final;
        let is_title = |title: &Sampled| {
            let is_remark = title.values[0].starts_with(b"#") && title.values.len() != width;
            let is_lone = title.filled == 1 && (!title.values[0].is_empty() || width > 2);
            let has_groups =
                with_groups && has_gaps(title, header) && (is_awaited || heads_figures(header, below));
            is_remark
                || title.filled < filled
                    && (is_lone || has_groups || title.filled * 2 < filled || header.follows_blank)
        };
        let is_set_off = header.follows_blank
            || above.iter().all(|it| it.values.len() == width || width > 2 && it.values[0].contains(&b' '));
        let is_over_figures = !header.has_figures() && (is_awaited || below.iter().any(Sampled::has_figures));
        let fits_rows = below.iter().filter(|row| row.values.len() == width).count() * 2 >= below.len();
        fits_rows && (is_set_off || is_over_figures) && above.iter().all(is_title)
    };
    (1..records.len().min(MAX_TITLES + 1)).rfind(is_header).unwrap_or(0)
}

/// Merged cells leave gaps above the header's names. One gap, or some at either end, may be columns without a name.
fn has_gaps(title: &Sampled, header: &Sampled) -> bool {
    let gaps =
        title.values.iter().zip(&header.values).filter(|(above, name)| above.is_empty() && !name.is_empty());
    let mut rest = title.values.iter().skip_while(|it| it.is_empty()).skip_while(|it| !it.is_empty());
    gaps.count() >= 2 && rest.any(|it| !it.is_empty())
}

/// Whether the record has only words, one of them where every row below has a figure, and none that a row repeats.
fn heads_figures(record: &Sampled, below: &[Sampled]) -> bool {
    let heads = |(at, word): (usize, &&[u8])| {
        let word = String::from_utf8_lossy(word);
        // Beside other values, a dash is a missing one.
        (is_word(&word) || UNITS.contains(&&*word) || word == "-" && record.filled == 1)
            && below.iter().all(|row| row.values.get(at).is_some_and(|it| is_figure(it)))
    };
    let repeats =
        |row: &Sampled| row.values.iter().zip(&record.values).any(|(it, word)| it == word && !it.is_empty());
    !below.is_empty()
        && !record.has_figures()
        && !below.iter().any(repeats)
        && record.values.iter().enumerate().any(heads)
}

/// The right delimiter splits the header, and most rows into as many fields.
fn score(records: &[Sampled]) -> (bool, usize, usize) {
    let width = records[0].values.len();
    (width > 1, records.iter().filter(|record| width > 1 && record.values.len() == width).count(), width)
}

/// Where commas are decimal marks, spreadsheets separate fields with semicolons.
fn decimal_mark(delimiter: u8, records: &[Sampled]) -> DecimalMark {
    let shows = |mark: char| {
        let is_fraction =
            |value: &str| Number::plain(&value.replace(mark, ".")).is_some_and(|it| it.form == Form::Decimal);
        let mut values = records.iter().flat_map(|record| &record.values).flat_map(|it| str::from_utf8(it));
        values.any(|value| value.contains(mark) && !could_be_thousands(value, mark) && is_fraction(value))
    };
    let has_commas = match delimiter {
        b',' => false,
        b';' => shows(',') || !shows('.'),
        _ => shows(',') && !shows('.'),
    };
    if has_commas { DecimalMark::LikelyComma } else { DecimalMark::LikelyPoint }
}
