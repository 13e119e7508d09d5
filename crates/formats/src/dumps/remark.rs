//! Takes off what people type after a frame. It is the guilty frame that they mark.

use super::formats;
use super::line::Line;
use super::pattern::Pattern;
use super::tool::Tool;

static MARK: Pattern =
    Pattern::new(r"[ \t](?:<--|<-[ \t]|<==|<<<+[ \t]|[←⇐⬅👈]|//[ \t]|#[ \t]|!!)");

/// Of a remark that has no mark.
const MAX_WORDS: usize = 24;
const MAX_FRAME_BYTES: usize = 2000;

/// Without a remark that starts with an arrow or as a comment does. Inside quotes, these are part of a string.
pub fn unmarked(text: &str) -> &str {
    let before = MARK.find(text).map(|mark| &text[..mark.start()]);
    let is_outside_quotes = |before: &&str| before.matches(['"', '\'']).count().is_multiple_of(2);
    before.filter(is_outside_quotes).map_or(text, str::trim_end)
}

/// The frame of `tool` that is left when some words are taken off the end.
pub fn frame_before_words(text: &str, tool: Tool) -> Option<Line> {
    if text.len() > MAX_FRAME_BYTES {
        return None;
    }
    let starts = text
        .rmatch_indices([' ', '\t'])
        .map(|(end, _)| &text[..end]);
    let may_be_frame = |start: &&str| {
        start.ends_with(|last: char| last.is_ascii_digit() || ")]".contains(last))
            || start.contains("  ")
    };
    let is_frame = |line: &Line| matches!(line, Line::Frame(its, _) | Line::Unlabelled(its, _) if *its == tool);
    (starts.take(MAX_WORDS).filter(may_be_frame))
        .find_map(|start| formats::parse(start, Some(tool)).filter(is_frame))
}
