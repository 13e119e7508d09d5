//! Gives back the text of a dump that was saved as part of a web page.

use std::borrow::Cow;

use regex::Captures;

use super::pattern::Pattern;
use super::{formats, paste, prefix};

static ENTITY: Pattern =
    Pattern::new(r"&(lt|gt|quot|amp|apos|nbsp|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});");
/// Only the tags that stand around code, since `<module>` and `<int>` have the same form.
static TAG: Pattern =
    Pattern::new(r"</?(html|body|div|span|pre|code|p|td|tr|br)(?: [^<>\n]*)?/?>(\r?\n)?");
static STRING: Pattern = Pattern::new(r#""(?:[^"\\]|\\.)*"?"#);

/// Text in which no line of a dump is escaped stays as it is.
pub fn unescape(text: &str) -> Cow<'_, str> {
    let is_escaped =
        ENTITY.is_match(text) && paste::rows(text).any(|(_, row)| is_escaped_dump(row));
    if is_escaped {
        decode(text).into()
    } else {
        text.into()
    }
}

/// A program's own strings may hold entities, so those between plain quotes prove nothing.
fn is_escaped_dump(row: &str) -> bool {
    ENTITY.is_match(row)
        && (row.contains("File \"&lt;") || ENTITY.is_match(&STRING.replace_all(row, "")))
        && formats::may_matter(prefix::peel(&decode(row), false).body.trim())
}

fn decode(text: &str) -> String {
    let line_end = |tag: &Captures| {
        if tag.get(2).is_some() || &tag[1] == "br" {
            "\n"
        } else {
            ""
        }
    };
    let plain = |entity: &Captures| {
        character(&entity[1]).map_or_else(|| entity[0].to_owned(), String::from)
    };
    ENTITY
        .replace_all(&TAG.replace_all(text, line_end), plain)
        .into_owned()
}

fn character(entity: &str) -> Option<char> {
    match entity {
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "amp" => Some('&'),
        "apos" => Some('\''),
        "nbsp" => Some(' '),
        _ => char::from_u32(match entity[1..].strip_prefix(['x', 'X']) {
            Some(digits) => u32::from_str_radix(digits, 16).ok()?,
            None => entity[1..].parse().ok()?,
        }),
    }
}
