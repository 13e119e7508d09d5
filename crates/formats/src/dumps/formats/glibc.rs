//! glibc: its own aborts, libSegFault, and any program that calls `backtrace_symbols`.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::line::{Header, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};
use crate::dumps::{execinfo, failure};

pub const FORMAT: Format = Format::new(parse);

const GLIBC: Tool = &Traits::report("glibc");

static ABORT: Pattern = Pattern::new(r"^\*\*\* (?:Error in `.*\*\*\*$|[a-z ]+ detected \*\*\*)");
static SIGNAL: Pattern = Pattern::new(
    r"^\*\*\* (Segmentation fault|Bus error|Illegal instruction|Floating point exception|Aborted)$",
);

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if text.starts_with("*** ") {
        let signal = match SIGNAL.captures(text) {
            Some(found) => failure::signal(&found[1]),
            None => ABORT.is_match(text).then(|| failure::signal("SIGABRT"))?,
        };
        return Some(Line::report(GLIBC, signal.map(FailureKind::Signal)));
    }
    match text {
        "======= Backtrace: =========" => Some(Line::Frames(GLIBC, Header::default())),
        "Backtrace:" if context == Some(GLIBC) => Some(Line::Frames(GLIBC, Header::default())),
        "======= Memory map: ========" | "Memory map:" if context == Some(GLIBC) => {
            Some(Line::Close)
        }
        _ => execinfo::frame(text).map(|entry| Line::Unlabelled(GLIBC, entry)),
    }
}
