//! Intel Fortran's runtime, on a signal, an error or a warning. It cuts names to the width of their columns.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::line::{Entry, Header, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};
use crate::dumps::{execinfo, failure};

pub const FORMAT: Format = Format {
    claims: |text, _| text.starts_with("forrtl: "),
    start: Some("forrtl: "),
    ..Format::new(parse)
};

const INTEL: Tool = &Traits {
    own_frames: execinfo::handler_frames,
    ..Traits::report("Intel Fortran")
};

static MESSAGE: Pattern = Pattern::new(r"^forrtl: (severe|error|warning|info) \(([0-9]+)\): (.*)");
static COLUMNS: Pattern = Pattern::new(r"^Image +PC +Routine +Line +Source$");
static FRAME: Pattern = Pattern::new(r"^(\S+) +([0-9A-F]{16}) +(\S+) +([0-9]+|Unknown) +(\S+)$");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if let Some(found) = MESSAGE.captures(text) {
        let signal = match &found[3] {
            message if message.starts_with("floating ") => "SIGFPE",
            message if message.ends_with(" trap signal") => "SIGABRT",
            message => message.find("SIG").map_or("", |start| &message[start..]),
        };
        let error = || failure::runtime_error(&format!("forrtl error {}", &found[2]));
        let kind = failure::signal(signal).map_or_else(error, FailureKind::Signal);
        let is_fatal = matches!(&found[1], "severe" | "error");
        return Some(Line::report(INTEL, is_fatal.then_some(kind)));
    }
    if COLUMNS.is_match(text) {
        return Some(Line::Frames(INTEL, Header::default()));
    }
    let found = FRAME.captures(text)?;
    let part = |index: usize| match &found[index] {
        "Unknown" => "",
        known => known,
    };
    let entry = Entry {
        address: u64::from_str_radix(&found[2], 16).ok(),
        ..(Entry::native(part(3)).in_module(part(1))).at(part(5), part(4).parse().ok())
    };
    Some(Line::Frame(INTEL, entry))
}
