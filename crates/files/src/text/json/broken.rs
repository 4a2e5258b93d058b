//! Malformed records: finding where one ends, so that its neighbours still load, and repairing those that can be.

use memchr::memchr;

/// Where the parser is between two records.
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub is_in_list: bool,
    /// The indentation of the current line.
    pub indent: usize,
}

/// The length of the malformed record that `bytes` start with. `None` if its end isn't there.
pub fn malformed_length(bytes: &[u8], context: Context, is_final: bool) -> Option<usize> {
    // Records mostly begin with the same key. Meeting it again shows that a new record follows a cut-off one.
    let opening = bytes.iter().take(80).position(|byte| *byte == b':').map(|colon| &bytes[..=colon]);
    let opening = opening.filter(|it| it.starts_with(b"{") && !it.contains(&b'\n'));
    let (mut depth, mut is_in_string, mut previous, mut at) = (0_usize, false, 0, 0);
    let ending = |end: usize| Some(bytes[..end].trim_ascii_end().len().max(1));
    while let Some(&byte) = bytes.get(at).filter(|byte| **byte != b'\n') {
        let may_begin = at > 0 && byte == b'{' && (is_in_string || depth <= 1 && previous != b':');
        if may_begin && opening.is_some_and(|opening| bytes[at..].starts_with(opening)) {
            return ending(at);
        }
        match byte {
            b'\\' if is_in_string && bytes.get(at + 1) != Some(&b'\n') => at += 1,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b',' | b']' if depth == 0 && context.is_in_list => return ending(at),
            b'{' if depth == 0 && previous == b'}' => return ending(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        previous = if byte.is_ascii_whitespace() { previous } else { byte };
        at += 1;
    }
    if at >= bytes.len() {
        return ending(is_final.then_some(bytes.len())?);
    }
    if depth == 0 || bytes[0] != b'{' && bytes[0] != b'[' {
        return ending(at);
    }
    ending(further_lines(bytes, at, context.indent, matches!(previous, b'{' | b'['), is_final)?)
}

/// A record that is open at its first line's end goes on as far as its indentation says.
fn further_lines(
    bytes: &[u8],
    mut end: usize,
    indent: usize,
    is_pretty: bool,
    is_final: bool,
) -> Option<usize> {
    loop {
        let text = bytes[end..].trim_ascii_start();
        let start = bytes.len() - text.len();
        let is_deeper = bytes[end..start].iter().rev().take_while(|byte| **byte != b'\n').count() > indent;
        match text.first() {
            None => return is_final.then_some(end),
            Some(b'}') if !is_deeper => return Some(start + 1),
            Some(b'{') if !(is_deeper && is_pretty) => return Some(end),
            Some(b']') if !is_deeper => return Some(if bytes[0] == b'[' { start + 1 } else { end }),
            Some(_) if !is_deeper && !is_pretty => return Some(end),
            Some(_) => end = memchr(b'\n', text).map(|at| start + at).or(is_final.then_some(bytes.len()))?,
        }
    }
}

/// The length of the first line, if its writer left it unfinished and went on to the next. Anything else that is
/// open at the end of a file may yet be finished.
pub fn abandoned_line(bytes: &[u8]) -> Option<usize> {
    let (line, rest) = bytes.split_at(memchr(b'\n', bytes)?);
    let line = line.trim_ascii_end();
    let is_followed_by_record = rest.trim_ascii().is_empty() || rest[1..].starts_with(b"{");
    (is_followed_by_record && !matches!(line.last()?, b'{' | b'[')).then_some(line.len())
}

/// Makes a record parse whose strings hold `\u0000`, half a surrogate pair or bytes that aren't UTF-8.
///
/// Each is escaped with a NUL in place of the backslash. The NUL marks the value as one to rescue.
pub fn repaired(record: &[u8]) -> Option<Vec<u8>> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let mut repaired = String::new();
    for chunk in record.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some(at) = rest.find('\\') {
            repaired.push_str(&rest[..at]);
            rest = &rest[at..];
            let length = match unit(rest) {
                Some(0xd800..0xdc00) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => 12,
                Some(0 | 0xd800..0xe000) => {
                    repaired.push_str(r"\u0000");
                    rest = &rest[1..];
                    0
                }
                _ => 1 + usize::from(rest[1..].starts_with('\\')),
            };
            repaired.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        repaired.push_str(rest);
        repaired.extend(chunk.invalid().iter().map(|byte| format!(r"\u0000x{byte:02X}")));
    }
    (repaired.len() > record.len()).then(|| repaired.into_bytes())
}
