//! eu-stack, and systemd-coredump, which prints nearly the same.

use hangprobe_model::StackEnd;

use super::Format;
use crate::dumps::line::{Entry, Facts, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Inlining, Tool, Traits};

pub const FORMAT: Format = Format {
    numbered,
    claims: |text, _| text.starts_with("eu-stack:"),
    start: Some("TID [0-9]+:|PID [0-9]+ - "),
    ..Format::new(parse)
};

const EU_STACK: Tool = &Traits {
    inlining: Inlining::SameAddress,
    is_debugger: true,
    ..Traits::dump("eu-stack")
};

static PROCESS: Pattern = Pattern::new(r"^PID ([0-9]+) - (process|core)");
static THREAD: Pattern = Pattern::new(r"^(?:TID|Stack trace of thread) ([0-9]+):$");
static BUILD: Pattern = Pattern::new(r"^\[([0-9a-f]+)\]@(0x[0-9a-f]+)\+(0x[0-9a-f]+)$");
static PLACE: Pattern = Pattern::new(r"^([^:]*[./][^: ]*):([0-9]+)(?::[0-9]+)?$");

/// A program that loads below this is not position-independent, so its addresses are its ELF addresses.
const LOWEST_RELOCATED_ADDRESS: u64 = 1 << 32;

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(found) = PROCESS.captures(text) {
        return Some(Line::Begin(Facts {
            is_core: &found[2] == "core",
            ..Facts::of_pid(found[1].parse().ok())
        }));
    }
    if let Some(found) = THREAD.captures(text) {
        return Some(Line::Thread(
            EU_STACK,
            Header {
                tid: found[1].parse().ok(),
                ..Header::default()
            },
        ));
    }
    if context != Some(EU_STACK) {
        return None;
    }
    if let Some(found) = BUILD.captures(text) {
        let (start, offset) = (hexadecimal(&found[2])?, hexadecimal(&found[3])?);
        let address = if start < LOWEST_RELOCATED_ADDRESS {
            start.checked_add(offset)?
        } else {
            offset
        };
        return Some(Line::Build(found[1].into(), address));
    }
    if text.starts_with("eu-stack: ") {
        return text
            .contains("shown max number of frames")
            .then_some(Line::Cut(StackEnd::DepthLimit));
    }
    let found = PLACE.captures(text)?;
    Some(Line::Place(found[1].into(), found[2].parse().ok()?))
}

/// A damaged frame in the middle of another tool's stack may look like one.
fn numbered(number: u32, rest: &str, context: Option<Tool>) -> Option<(Tool, Entry)> {
    let may_be_ours =
        number == 0 || context.is_none_or(|tool| tool == EU_STACK || !tool.is_debugger);
    let entry = Entry {
        number: Some(number),
        ..may_be_ours.then(|| frame(rest))??
    };
    Some((EU_STACK, entry))
}

/// Reads what follows a frame's number: `0x7f… - 1 name - /path`, or systemd's `0x7f… name (libc.so.6 + 0x1a2b)`.
fn frame(text: &str) -> Option<Entry> {
    let (address, rest) = text.split_once(' ').unwrap_or((text, ""));
    let (address, rest) = (hexadecimal(address)?, rest.trim_start());
    if rest == "in" || rest.starts_with("in ") {
        return None;
    }
    let rest = rest.strip_prefix("- 1").unwrap_or(rest).trim_start();
    let systemd = || {
        let (name, place) = rest.strip_suffix(')')?.rsplit_once(" (")?;
        Some((name, place.split_once(" + 0x")?.0))
    };
    let nameless = rest.strip_prefix("- ").map(|module| ("", module));
    let (name, module) = nameless
        .or_else(|| rest.rsplit_once(" - "))
        .or_else(systemd)
        .unwrap_or((rest, ""));
    // Each process's is called `[vdso: PID]`.
    let module = if module.starts_with("[vdso") {
        "[vdso]"
    } else {
        module
    };
    Some(Entry {
        address: Some(address),
        ..Entry::native(name).in_module(module)
    })
}
