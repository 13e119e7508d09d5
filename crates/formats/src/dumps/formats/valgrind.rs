//! valgrind: the stacks of its reports, and of every thread when it gives up or is asked for `v.info scheduler`.

use super::Format;
use crate::dumps::failure::fatal_signal;
use crate::dumps::line::{Entry, Facts, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Inlining, Tool, Traits};

pub const FORMAT: Format = Format {
    start: Some("==[0-9]+=="),
    ..Format::new(|text, _| parse(text).or_else(|| thread(text).map(Line::NextThread)))
};

pub const VALGRIND: Tool = &Traits {
    inlining: Inlining::SameAddress,
    // Its own lines have its prefix, so any other is the program's.
    fills: |_| true,
    ..Traits::dump("valgrind")
};

static THREAD: Pattern =
    Pattern::new(r"^Thread ([0-9]+): status = VgTs_\S+(?:.*\(lwpid ([0-9]+)\))?");

/// The number of a stack's first frame is 0, and the others have none.
pub fn parse(text: &str) -> Option<Line> {
    let (number, rest) = match text.split_at_checked(3)? {
        ("at ", rest) => (Some(0), rest),
        ("by ", rest) => (None, rest),
        _ => return None,
    };
    let (address, call) = rest.split_once(": ")?;
    let address = Some(hexadecimal(address)?);
    Some(Line::Frame(
        VALGRIND,
        Entry {
            address,
            number,
            ..frame(call)
        },
    ))
}

fn frame(call: &str) -> Entry {
    let Some(open) = call.strip_suffix(')') else {
        return Entry::native(call);
    };
    if let Some((name, module)) = open.rsplit_once(" (in ") {
        return Entry::native(name).in_module(module);
    }
    let placed = || {
        let (name, place) = open.rsplit_once(" (")?;
        let (file, line) = place.rsplit_once(':')?;
        Some(Entry::native(name).at(file, Some(line.parse().ok()?)))
    };
    placed().unwrap_or_else(|| Entry::native(call))
}

fn thread(text: &str) -> Option<Header> {
    let found = THREAD.captures(text)?;
    let tid = found.get(2).and_then(|tid| tid.as_str().parse().ok());
    Some(Header {
        number: found[1].parse().ok(),
        tid,
        ..Header::default()
    })
}

/// What one of valgrind's own lines, other than a frame, says about the process.
pub fn message(text: &str) -> Option<Line> {
    if let Some(command) = text.strip_prefix("Command: ") {
        return Some(Line::About(Facts::of_command(command)));
    }
    let signal =
        fatal_signal(text.strip_prefix("Process terminating with default action of signal ")?)?;
    Some(Line::Signalled(Some(signal), Header::default()))
}
