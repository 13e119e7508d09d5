//! Undoes what terminals and editors do to a paste: colour codes, odd spaces, curly quotes and hard wrapping.

use std::borrow::Cow;

use regex::Captures;
use rustc_hash::FxHashSet;

use super::pattern::Pattern;
use super::{line, prefix};

/// Escape sequences, also where the escape character was spelled out or lost, and characters that editors put in.
static NOISE: Pattern = Pattern::new(concat!(
    r"(?:\x1b|\^\[|\u{fffd}|\u{241b}|#033|\\033|\\x1b|\\u001b)\[[0-9;?]*[A-Za-z]|\x1b\(B|\[[0-9;]+m|\[m(?-u:\b)|\^M$",
    r"|[\x00\u{feff}\u{200b}\u{a0}\u{202f}\u{201c}\u{201d}]",
));

const NARROWEST_TERMINAL: usize = 40;
/// Fewer lines than this may fill the width by chance.
const FEWEST_WRAPS: usize = 3;

/// The lines of `text` that are not empty, as the tool wrote them, each with its number in the file.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
    let width = wrap_width(text);
    let mut rows = rows(text).peekable();
    std::iter::from_fn(move || {
        let (number, mut last) = rows.next()?;
        let mut line = Cow::Borrowed(last);
        while let Some((_, rest)) = rows.next_if(|(_, next)| width.is_some_and(|width| wraps(last, next, width))) {
            line.to_mut().push_str(rest);
            last = rest;
        }
        Some((number, clean(line)))
    })
}

/// A carriage return ends a row too: progress bars and gdb's line editor leave them in the middle of lines.
pub fn rows(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut start, mut number) = (0, 1);
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]);
    let rows = ends.map(move |end| {
        let row = (number, &text[start..end]);
        start = end + 1;
        number += usize::from(text.as_bytes().get(end) == Some(&b'\n'));
        row
    });
    rows.filter(|(_, row)| !row.is_empty())
}

fn clean(line: Cow<'_, str>) -> Cow<'_, str> {
    if !may_have_noise(line.as_bytes()) {
        return line;
    }
    let plain = |found: &Captures| match &found[0] {
        "\u{a0}" | "\u{202f}" => " ",
        "\u{201c}" | "\u{201d}" => "\"",
        _ => "",
    };
    match NOISE.replace_all(&line, plain) {
        Cow::Owned(cleaned) => Cow::Owned(cleaned),
        Cow::Borrowed(_) => line,
    }
}

/// Far quicker than the pattern.
fn may_have_noise(line: &[u8]) -> bool {
    let is_code = |place: usize| {
        let mut rest = line[place + 1..].iter().skip_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?'));
        line[place] != b'[' || rest.next().is_some_and(u8::is_ascii_alphabetic)
    };
    !line.is_ascii() || line.ends_with(b"^M") || memchr::memchr3_iter(b'[', 0x1b, 0, line).any(is_code)
}

/// The width of the terminal whose screen was copied, if it broke lines: no row is longer, and several run on.
fn wrap_width(text: &str) -> Option<usize> {
    let width = rows(text).map(|(_, row)| row.len()).max().filter(|&width| width >= NARROWEST_TERMINAL)?;
    let pairs = rows(text).zip(rows(text).skip(1)).map(|((_, row), (_, next))| (row, next));
    // Many threads may share the longest frame and the line after it.
    let (mut starts, mut ends) = (FxHashSet::default(), FxHashSet::default());
    let is_new = |&(row, next): &(_, _)| wraps(row, next, width) && starts.insert(row) && ends.insert(next);
    pairs.filter(is_new).nth(FEWEST_WRAPS - 1).map(|_| width)
}

fn wraps(row: &str, next: &str, width: usize) -> bool {
    if row.len() != width || next.starts_with("  ") || next.contains('\x1b') {
        return false;
    }
    let (row_body, next_body) = (prefix::peel(row, false).body, prefix::peel(next, false).body);
    let both_have_prefixes = row_body.len() < row.len() && next_body.len() < next.len();
    !both_have_prefixes && !line::starts_something(next_body.trim())
}
