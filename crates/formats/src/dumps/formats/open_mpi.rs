//! Open MPI's handler of fatal signals. Each of its lines starts with `[host:pid]`.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::execinfo;
use crate::dumps::line::{Entry, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format {
    claims: |text, context| context == Some(OPEN_MPI) && NUMBER.is_match(text),
    ..Format::new(parse)
};

const OPEN_MPI: Tool = &Traits {
    // It leaves out its handler, but not the frame by which that returns.
    own_frames: |entries, _| execinfo::handler_frames(entries, true).min(1),
    ..Traits::report("Open MPI")
};

static SIGNAL: Pattern = Pattern::new(r"^Signal: .*\(([0-9]+)\)$");
static NUMBER: Pattern = Pattern::new(r"^\[ ?([0-9]+)\](?: |$)");
static NUMBERS: Pattern = Pattern::new(r"\[ ?[0-9]+\]");

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if text == "*** Process received signal ***" {
        return Some(Line::report(OPEN_MPI, None));
    }
    let is_open = context == Some(OPEN_MPI);
    if let Some(found) = NUMBER.captures(text) {
        let Some(entry) = execinfo::frame(&text[found[0].len()..]) else {
            // It writes a frame's number apart from the frame, and another rank's output may come between them.
            let frames = usize::from(text.contains("[0x"));
            let numbers = NUMBERS.find_iter(text).count();
            return is_open.then(|| Line::Parted(numbers.saturating_sub(frames)));
        };
        let number = found[1].parse().ok();
        return Some(Line::Frame(OPEN_MPI, Entry { number, ..entry }));
    }
    match text {
        _ if !is_open => None,
        "*** End of error message ***" => Some(Line::Close),
        _ => Some(Line::Cause(FailureKind::Signal(
            SIGNAL.captures(text)?[1].parse().ok()?,
        ))),
    }
}
