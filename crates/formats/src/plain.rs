//! Keeps the target's text from acting on whatever shows it.

use std::borrow::Cow;

/// Whether a terminal or an XML parser would do something with the character other than show it.
pub(crate) fn is_active(character: char) -> bool {
    let reorders_or_breaks = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || reorders_or_breaks || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// The text on one line, with control characters spelled out: `\n`, `\u{1b}`.
pub fn plain(text: &str) -> Cow<'_, str> {
    replace_where(text, is_active, |character| {
        character.escape_default().to_string()
    })
}

pub(crate) fn replace_where(
    text: &str,
    test: impl Fn(char) -> bool + Copy,
    replacement: fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(test) {
        return Cow::Borrowed(text);
    }
    let mut replaced = String::with_capacity(text.len());
    for character in text.chars() {
        if test(character) {
            replaced.push_str(&replacement(character))
        } else {
            replaced.push(character)
        }
    }
    Cow::Owned(replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_letters_stay() {
        assert_eq!(
            plain("a\x1b[2J\n\u{9b}\u{202e}é計"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}é計"
        );
    }
}
