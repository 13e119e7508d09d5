//! UCX's handler of fatal signals and failed assertions, built with or without libbfd.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::line::{Entry, Facts, Header, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};
use crate::dumps::{execinfo, failure};

pub const FORMAT: Format = Format {
    claims: |text, context| context == Some(UCX) && frame(text).is_some(),
    start: Some(r"\[[0-9A-Za-z_.-]+:[0-9]+ *:[0-9]+: *[0-9]+\] Caught signal "),
    ..Format::new(parse)
};

const UCX: Tool = &Traits {
    own_frames: |entries, is_of_signal| {
        let is_handler =
            |entry: &Entry| entry.frame.function.as_deref() == Some("ucs_handle_error");
        execinfo::handler_frames(
            entries,
            is_of_signal || entries.first().is_some_and(is_handler),
        )
    },
    ..Traits::report("UCX")
};

/// `[host:pid :thread's index:tid]`
static HEADING: Pattern = Pattern::new(concat!(
    r"^\[([0-9A-Za-z_.-]+):([0-9]+) *:[0-9A-Za-z]+(?:: *([0-9]+))?\] +",
    r"(?:Caught signal ([0-9]+) |\S+:[0-9]+ +(?:Assertion|Fatal:) )",
));
static BACKTRACE: Pattern = Pattern::new(r"^==== backtrace (?:\(tid: *([0-9]+)\) )?====$");
static DETAILED: Pattern = Pattern::new(r"^0x[0-9a-f]+ (.*)\(\) +(\S*):([0-9]+)$");

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    let thread = |tid: Option<regex::Match>| Header {
        tid: tid.and_then(|tid| tid.as_str().parse().ok()),
        ..Header::default()
    };
    if let Some(found) = HEADING.captures(text) {
        let facts = Facts {
            host: Some(found[1].into()),
            ..Facts::of_pid(found[2].parse().ok())
        };
        let kind = match found.get(4) {
            Some(signal) => FailureKind::Signal(signal.as_str().parse().ok()?),
            None => failure::runtime_error("a fatal error of UCX"),
        };
        return Some(Line::Report(UCX, facts, thread(found.get(3)), Some(kind)));
    }
    if let Some(found) = BACKTRACE.captures(text) {
        return Some(Line::Frames(UCX, thread(found.get(1))));
    }
    match text {
        _ if context != Some(UCX) => None,
        "=================================" | "===================" => Some(Line::Close),
        _ => frame(text).map(|entry| Line::Frame(UCX, entry)),
    }
}

/// The addresses of the detailed form are offsets in modules that it does not name.
fn frame(text: &str) -> Option<Entry> {
    let (number, rest) = text.split_once(' ')?;
    let (number, rest) = (Some(number.parse().ok()?), rest.trim());
    let entry = match DETAILED.captures(rest) {
        Some(found) => Entry::mangled(&found[1]).at(&found[2], found[3].parse().ok()),
        None => execinfo::frame(rest)?,
    };
    Some(Entry { number, ..entry })
}
