//! Finds the line and column of an error in a script. Both count characters from 1.

/// How many bytes are compared on each side of a position.
const CONTEXT: usize = 100;

pub(super) fn line_and_column(script: &str, offset: usize) -> (usize, usize) {
    let before = &script[..offset];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|&it| it != '\n').count() + 1)
}

/// Finds an error of the server's in these `lines` of the script, given the SQL `before` the error and the `rest`.
///
/// That SQL may have been translated or wrapped in other SQL, so its offsets are of no use. This picks the position
/// whose surrounding text matches best.
pub fn find_position(
    script: &str,
    lines: std::ops::RangeInclusive<usize>,
    [before, rest]: &[String; 2],
) -> Option<(usize, usize)> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let end_of = |line| script.split_inclusive('\n').take(line).map(str::len).sum::<usize>();
    let (start, end, before) = (end_of(lines.start() - 1), end_of(*lines.end()), before.trim_end());
    let is_alike = |(left, right): &(u8, u8)| left == right;
    let score = |at: usize| {
        let leading = script[..at].trim_end().bytes().rev().zip(before.bytes().rev());
        let following = script[at..].bytes().zip(rest.bytes());
        leading.take(CONTEXT).take_while(is_alike).count()
            + following.take(CONTEXT).take_while(is_alike).count()
    };
    let starts = script[start..end].char_indices().filter(|(_, it)| !it.is_whitespace());
    let places = starts.map(|(at, _)| start + at).chain([script[..end].trim_end().len()]);
    let (score, at) = places.rev().map(|at| (score(at), at)).max_by_key(|(score, _)| *score)?;
    // A shorter match is chance, as when the error is in a function that the statement calls.
    (score >= (before.len() + rest.len()).min(4)).then(|| line_and_column(script, at))
}
