//! Julia: the trace of a signal, and that of an exception.

use hangprobe_model::{FailureKind, FrameKind};

use super::Format;
use crate::dumps::failure;
use crate::dumps::line::{Entry, Facts, Header, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format {
    claims: |text, context| {
        SIGNAL.is_match(text) || context == Some(OF_ERROR) && CALL.is_match(text)
    },
    ..Format::new(parse)
};

const OF_SIGNAL: Tool = &Traits::report("Julia");
const OF_ERROR: Tool = &Traits::report("Julia's stack trace");

/// `[4711] signal 11 (1): …`, `[4711] signal (11.1): …` or `signal (11): …`, by version.
static SIGNAL: Pattern = Pattern::new(
    r"^(?:\[([0-9]+)\] signal \(?|signal \()([0-9]+)(?:\.-?[0-9]+)?\)?(?: \(-?[0-9]+\))?: [A-Z]",
);
static FRAME: Pattern = Pattern::new(
    r"^(\S+|macro expansion|top-level scope) at (\S+?)(?::(-?[0-9]+)| \(unknown line\))( \[inlined\])?$",
);
static NAMELESS: Pattern = Pattern::new(r"^unknown function \(ip: [^ )]*\)*(?: at (.*))?$");
static CALL: Pattern = Pattern::new(r"^\[([0-9]+)\] (\(.*?\)|[^(]+)");
static PLACE: Pattern = Pattern::new(r"^@ (?:\S+ )?(\S+):([0-9]+)");

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(found) = SIGNAL.captures(text) {
        let facts = Facts::of_pid(found.get(1).and_then(|pid| pid.as_str().parse().ok()));
        let kind = found[2].parse().ok().map(FailureKind::Signal);
        return Some(Line::Report(OF_SIGNAL, facts, Header::default(), kind));
    }
    if text == "Stacktrace:" {
        return Some(Line::Frames(OF_ERROR, Header::default()));
    }
    // The `ERROR:` before it goes as a logger's level does.
    if text.starts_with("LoadError: ") {
        return Some(Line::report(
            OF_ERROR,
            Some(failure::runtime_error("LoadError")),
        ));
    }
    // A rank's prefix before an old version's heading is taken for a pid, and the frames then have no heading.
    if context.is_none() && text.starts_with("in expression starting at ") {
        return Some(Line::Frames(OF_SIGNAL, Header::default()));
    }
    match context? {
        tool if tool == OF_SIGNAL => of_signal(text),
        tool if tool == OF_ERROR => of_error(text),
        _ => None,
    }
}

fn of_signal(text: &str) -> Option<Line> {
    if text.starts_with("in expression starting at ") {
        return Some(Line::Known);
    }
    if text.starts_with("Allocations: ") {
        return Some(Line::Close);
    }
    if let Some(found) = NAMELESS.captures(text) {
        let module = found
            .get(1)
            .map(|it| it.as_str())
            .filter(|it| it.contains('/'));
        let entry = Entry::native("").in_module(module.unwrap_or_default());
        return Some(Line::Frame(OF_SIGNAL, entry));
    }
    let found = FRAME.captures(text)?;
    let mut entry = match found.get(3) {
        Some(line) => entry(&found[1]).at(&found[2], line.as_str().parse().ok()),
        None => entry(&found[1]).in_module(&found[2]),
    };
    if found.get(4).is_some() {
        entry.frame.kind = FrameKind::Inline;
    }
    Some(Line::Frame(OF_SIGNAL, entry))
}

/// Words before a space would be taken for a return type, as in `top-level scope`.
fn entry(name: &str) -> Entry {
    Entry::mangled(&name.trim().replace(' ', "-"))
}

fn of_error(text: &str) -> Option<Line> {
    if text.starts_with("in expression starting at ") {
        return Some(Line::Close);
    }
    if let Some(found) = PLACE.captures(text) {
        return Some(Line::Place(found[1].into(), found[2].parse().ok()?));
    }
    let found = CALL.captures(text)?;
    let entry = Entry {
        number: found[1].parse::<u32>().ok()?.checked_sub(1),
        ..entry(&found[2])
    };
    Some(Line::Frame(OF_ERROR, entry))
}
