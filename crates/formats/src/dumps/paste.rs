//! Undoes what terminals and editors do to a paste: colour codes, odd spaces, curly quotes and hard wrapping.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regex::Captures;
use rustc_hash::FxHashSet;

use super::pattern::Pattern;
use super::{formats, line, prefix};

/// Escape sequences, also where the escape character was spelled out or lost, and characters that editors put in.
static NOISE: Pattern = Pattern::new(concat!(
    r"(?:\x1b|\^\[|\u{fffd}|\u{241b}|#033|\\033|\\x1b|\\u001b)\[[0-9;?]*[A-Za-z]|\x1b\(B|\[[0-9;]+m|\[m(?-u:\b)|\^M$",
    r"|[\x00\u{feff}\u{200b}\u{a0}\u{202f}\u{201c}\u{201d}]",
));

const NARROWEST_TERMINAL: usize = 40;
/// Fewer lines than this may fill the width by chance.
const FEWEST_WRAPS: usize = 3;
/// A few frames may be quoted whole beside a dump that is wrapped.
const WRAPS_PER_LONGER_FRAME: usize = 4;

/// Where gdb ends a frame, or breaks it by itself.
static FRAME_END: Pattern = Pattern::new(r"(?:[,()]|\) at \S+:[0-9]+| from \S+) *$");

/// Takes off the spaces that end every line, as Markdown's line breaks do. They would land inside wrapped words.
pub fn unpadded(text: &str) -> Cow<'_, str> {
    let paddings =
        || rows(text).map(|(_, row)| row.len() - row.trim_end_matches([' ', '\t']).len());
    if paddings().any(|padding| padding == 0) {
        return text.into();
    }
    let padding = paddings().min().unwrap_or(0);
    let parts = |row| {
        let body = str::trim_end_matches(row, ['\r', '\n']);
        [
            &body[..body.len().saturating_sub(padding)],
            &row[body.len()..],
        ]
    };
    text.split_inclusive(['\r', '\n'])
        .flat_map(parts)
        .collect::<String>()
        .into()
}

/// The lines of `text` that are not empty, as the tool wrote them, each with its number in the file.
pub fn lines(text: &str, width: Option<usize>) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
    let mut rows = rows(text).peekable();
    std::iter::from_fn(move || {
        let (number, mut last) = rows.next()?;
        let mut line = Cow::Borrowed(last);
        while let Some((_, rest)) =
            rows.next_if(|(_, next)| width.is_some_and(|width| wraps(last, next, width)))
        {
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
        let mut rest = line[place + 1..]
            .iter()
            .skip_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?'));
        line[place] != b'[' || rest.next().is_some_and(u8::is_ascii_alphabetic)
    };
    !line.is_ascii()
        || line.ends_with(b"^M")
        || memchr::memchr3_iter(b'[', 0x1b, 0, line).any(is_code)
}

/// The width of the terminal whose screen was copied, if it broke lines.
pub fn wrap_width(text: &str) -> Option<usize> {
    width_of_broken_frames(text).or_else(|| width_of_screen(text))
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    rows(text)
        .zip(rows(text).skip(1))
        .map(|((_, row), (_, next))| (row, next))
}

/// The width at which the most frames break off. The prose around them may have rows of any length.
fn width_of_broken_frames(text: &str) -> Option<usize> {
    let mut broken = BTreeMap::<_, FxHashSet<_>>::new();
    for (row, _) in pairs(text).filter(|&(row, next)| breaks_frame(row, next)) {
        broken.entry(row.len()).or_default().insert(row);
    }
    let counts = broken.into_iter().map(|(width, rows)| (rows.len(), width));
    let (count, width) = counts.max().filter(|&(count, _)| count >= FEWEST_WRAPS)?;
    let is_longer_frame =
        |&(_, row): &(_, &str)| row.len() > width && formats::starts_something(body(row));
    rows(text)
        .filter(is_longer_frame)
        .nth(count / WRAPS_PER_LONGER_FRAME)
        .is_none()
        .then_some(width)
}

fn breaks_frame(row: &str, next: &str) -> bool {
    // This spares nearly every row of a large dump or log the patterns.
    let is_alike =
        |(one, other): (u8, u8)| one == other || one.is_ascii_digit() && other.is_ascii_digit();
    let start_alike = next.len() > 1 && row.bytes().zip(next.bytes()).take(2).all(is_alike);
    if row.len() < NARROWEST_TERMINAL || start_alike || !wraps(row, next, row.len()) {
        return false;
    }
    match line::numbered(body(row)) {
        Some((_, frame)) => frame.contains(['(', ' ']) && !FRAME_END.is_match(frame),
        None => {
            !formats::starts_something(body(row))
                && formats::starts_something(body(&[row, next].concat()))
        }
    }
}

fn body(row: &str) -> &str {
    prefix::peel(row, false).body.trim()
}

/// For text that is all from the screen: no row is longer, and several run on.
fn width_of_screen(text: &str) -> Option<usize> {
    let width = rows(text)
        .map(|(_, row)| row.len())
        .max()
        .filter(|&width| width >= NARROWEST_TERMINAL)?;
    // Many threads may share the longest frame and the line after it.
    let (mut starts, mut ends) = (FxHashSet::default(), FxHashSet::default());
    let is_new =
        |&(row, next): &(_, _)| wraps(row, next, width) && starts.insert(row) && ends.insert(next);
    pairs(text).filter(is_new).nth(FEWEST_WRAPS - 1)?;
    // The lines of a table or of a job's progress all have one width too.
    let is_of_dump = |(row, next): (&str, &str)| {
        wraps(row, next, width) && formats::may_matter(body(&[row, next].concat()))
    };
    pairs(text).any(is_of_dump).then_some(width)
}

fn wraps(row: &str, next: &str, width: usize) -> bool {
    if row.len() != width || next.starts_with("  ") || next.contains('\x1b') {
        return false;
    }
    let (row_body, next_body) = (
        prefix::peel(row, false).body,
        prefix::peel(next, false).body,
    );
    let both_have_prefixes = row_body.len() < row.len() && next_body.len() < next.len();
    !both_have_prefixes && !formats::starts_something(next_body.trim())
}
