//! Lines and columns, which count characters from 1.

/// How many bytes on each side tell one place from another.
const CONTEXT: usize = 100;

pub(super) fn line_and_column(script: &str, offset: usize) -> (usize, usize) {
    let before = &script[..offset];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|&it| it != '\n').count() + 1)
}

/// Where in these `lines` of the script the server has found a fault, between `before` and `rest`. What it read may
/// have been translated, or put inside other SQL, so this is the place that has most of the same text around it.
pub fn find_place(
    script: &str,
    lines: std::ops::RangeInclusive<usize>,
    [before, rest]: &[String; 2],
) -> Option<(usize, usize)> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let end_of = |line| script.split_inclusive('\n').take(line).map(str::len).sum::<usize>();
    let (start, end, before) = (end_of(lines.start() - 1), end_of(*lines.end()), before.trim_end());
    let is_alike = |(left, right): &(u8, u8)| left == right;
    let likeness = |at: usize| {
        let leading = script[..at].trim_end().bytes().rev().zip(before.bytes().rev());
        let following = script[at..].bytes().zip(rest.bytes());
        leading.take(CONTEXT).take_while(is_alike).count()
            + following.take(CONTEXT).take_while(is_alike).count()
    };
    let starts = script[start..end].char_indices().filter(|(_, it)| !it.is_whitespace());
    let places = starts.map(|(at, _)| start + at).chain([script[..end].trim_end().len()]);
    let (likeness, at) = places.rev().map(|at| (likeness(at), at)).max_by_key(|(likeness, _)| *likeness)?;
    // Less is chance, as when the fault lies in a function that the statement calls.
    (likeness >= (before.len() + rest.len()).min(4)).then(|| line_and_column(script, at))
}
