//! The native stack of a C++ exception in PyTorch, in its two forms.

use super::Format;
use crate::dumps::execinfo;
use crate::dumps::line::{Entry, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format {
    numbered,
    ..Format::new(parse)
};

const C10: Tool = &Traits::report("PyTorch");

static FRAME: Pattern = Pattern::new(r"^(.*) \+ (0x[0-9a-f]+|0) \((0x[0-9a-f]+) in (.*)\)$");
static SOURCE: Pattern = Pattern::new(r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|tcc|S)$");

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if text.starts_with("Exception raised from ") && text.ends_with("(most recent call first):") {
        let header = Header {
            name: Some("C++ exception".into()),
            ..Header::default()
        };
        return Some(Line::Sequel(C10, header));
    }
    match text {
        "C++ CapturedTraceback:" => return Some(Line::Frames(C10, Header::default())),
        "<omitting python frames>" if context == Some(C10) => return Some(Line::Known),
        _ => {}
    }
    let (number, call) = text.strip_prefix("frame #")?.split_once(": ")?;
    let entry = Entry {
        number: Some(number.parse().ok()?),
        ..frame(call).or_else(|| execinfo::frame(call))?
    };
    Some(Line::Frame(C10, entry))
}

fn frame(call: &str) -> Option<Entry> {
    let found = FRAME.captures(call)?;
    let is_nameless = &found[1] == "<unknown function>";
    let mut entry = Entry::native(if is_nameless { "" } else { &found[1] }).in_module(&found[4]);
    entry.address = hexadecimal(&found[3]);
    entry.frame.offset = hexadecimal(&found[2]).filter(|_| is_nameless);
    Some(entry)
}

/// `name from file:line`, or `name from module:offset`. The numbers start past the frames that took the trace.
fn numbered(_: u32, rest: &str, context: Option<Tool>) -> Option<(Tool, Entry)> {
    let (name, place) = context
        .filter(|&tool| tool == C10)
        .and(rest.rsplit_once(" from "))?;
    let (path, number) = place.rsplit_once(':')?;
    let mut entry = Entry::native(name);
    if SOURCE.is_match(path) {
        return Some((C10, entry.at(path, number.parse().ok())));
    }
    if path.contains('/') && entry.frame.function.is_none() {
        entry.frame.offset = number.parse().ok();
    }
    Some((C10, entry.in_module(path)))
}
