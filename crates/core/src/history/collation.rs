//! Maps all the keys that a nondeterministic collation treats as equal, such as `Ann` and `ANN`, to one string.
//!
//! The collation's own sort keys would do, but they differ between versions of ICU. So each character is replaced by
//! the plainest that Unicode offers for it, and the collation is only asked whether that makes a difference. Digests
//! of the result are stored, so it must not change between releases.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A character is compared with this many around it, as a collation may treat several as one letter or number.
const CONTEXT: usize = 16;

/// Under the collation the result always equals `key`, so two keys that differ never get the same result.
pub fn normalize_key(key: &str, mut are_equal: impl FnMut(&str, &str) -> bool) -> String {
    let characters: Vec<char> = key.nfc().collect();
    let mut normalized: Vec<char> = Vec::new();
    for (at, &character) in characters.iter().enumerate() {
        let (before, after) =
            (&normalized[normalized.len().saturating_sub(CONTEXT)..], &characters[at + 1..]);
        let in_context = |middle: &str| -> String {
            before.iter().copied().chain(middle.chars()).chain(after.iter().copied().take(CONTEXT)).collect()
        };
        let own = character.to_string();
        let mut plainer = plainer_spellings(character).into_iter().take_while(|other| *other != own);
        let chosen = plainer.find(|other| are_equal(&in_context(&own), &in_context(other)));
        normalized.extend(chosen.unwrap_or(own).chars());
    }
    let normalized: String = normalized.into_iter().collect();
    if normalized == key || are_equal(key, &normalized) { normalized } else { key.to_owned() }
}

/// What might stand for a character, the plainest first.
fn plainer_spellings(character: char) -> Vec<String> {
    let own = character.to_string();
    // Punctuation may be ignored, and so may a number's leading zeroes.
    let nothing = (!character.is_alphanumeric() || character == '0').then(String::new);
    // Punctuation between two numbers can't be dropped, so it becomes a hyphen.
    let separator = (!character.is_alphanumeric()).then(|| "-".to_owned());
    let unaccented: String = own.nfkd().filter(|&it| !is_combining_mark(it)).nfc().collect();
    let compatible: String = own.nfkc().collect();
    // By way of upper case, `ß` becomes `ss` and `ς` becomes `σ`.
    let caseless =
        |text: &str| text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect();
    let turkish = (character == 'I').then(|| "ı".to_owned());
    let lower = [caseless(&unaccented), caseless(&compatible), own.to_lowercase()];
    let others = lower.into_iter().chain(turkish).chain([unaccented.clone(), compatible]);
    nothing.into_iter().chain(separator).chain(base_letters(&unaccented)).chain(others).collect()
}

/// Unicode doesn't take the stroke off `ø` or `ł`, nor `æ` apart, so every Latin letter is a candidate for those.
fn base_letters(unaccented: &str) -> Vec<String> {
    // In Turkish, `ı` is itself the plainest spelling of `I`.
    let is_latin = |letter| letter != 'ı' && matches!(letter, '\u{c0}'..='\u{24f}' | '\u{1e00}'..='\u{1eff}');
    let candidates =
        ('a'..='z').chain('A'..='Z').map(String::from).chain(["ae", "oe", "AE", "OE"].map(String::from));
    if unaccented.chars().any(is_latin) { candidates.collect() } else { Vec::new() }
}
