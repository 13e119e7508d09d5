//! lldb, with its default formats for threads and frames.

use hangprobe_model::FrameKind;

use super::Format;
use crate::dumps::failure::fatal_signal;
use crate::dumps::line::{Entry, Facts, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format::new(parse);

const LLDB: Tool = &Traits {
    is_debugger: true,
    shows_stop: true,
    ..Traits::dump("lldb")
};

static STOPPED: Pattern = Pattern::new(r"^Process ([0-9]+) stopped$");
static THREAD: Pattern = Pattern::new(concat!(
    r"^thread #([0-9]+)(?:: tid = (0x[0-9a-f]+|[0-9]+)[^']*?)?(?:, name = '(.*?)')?",
    r"(?:, queue = '.*?')?(?:, stop reason = (.*))?$",
));
static FRAME: Pattern = Pattern::new(concat!(
    r"^frame #([0-9]+): (0x[0-9a-f]+)(?: ([^ `]+)(?:`(.*?))?)?(?: \+ [0-9]+)?",
    r"(?: at (\S+?):([0-9]+)(?::[0-9]+)?)?((?: \[(?:opt|inlined|artificial)\])*)(?:  .*)?$",
));
static ARGUMENTS: Pattern = Pattern::new(r"\((?:[A-Za-z_][0-9A-Za-z_]*|\(null\))=");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if let Some(found) = STOPPED.captures(text) {
        return Some(Line::Begin(Facts::of_pid(found[1].parse().ok())));
    }
    if let Some(found) = THREAD.captures(text) {
        let part = |index| found.get(index).map(|it| it.as_str());
        let tid = part(2).and_then(|tid| hexadecimal(tid).or_else(|| tid.parse().ok()));
        let header = Header {
            number: found[1].parse().ok(),
            tid: tid.and_then(|tid| tid.try_into().ok()),
            name: part(3).map(Into::into),
            fatal_signal: part(4).and_then(fatal_signal),
            ..Header::default()
        };
        return Some(Line::Thread(LLDB, header));
    }
    let found = FRAME.captures(text)?;
    let part = |index| found.get(index).map_or("", |it| it.as_str());
    // Older versions give `caller [inlined] callee`.
    let inlined = part(4).split_once(" [inlined] ").map(|(_, callee)| callee);
    let call = inlined.unwrap_or(part(4));
    let name = match ARGUMENTS.find(call) {
        _ if call.starts_with("___lldb_unnamed_symbol") => "",
        Some(arguments) => &call[..arguments.start()],
        None => call,
    };
    let mut entry = Entry {
        number: found[1].parse().ok(),
        address: hexadecimal(&found[2]),
        ..(Entry::native(name).in_module(part(3))).at(part(5), part(6).parse().ok())
    };
    if inlined.is_some() || part(7).contains("inlined") {
        entry.frame.kind = FrameKind::Inline;
    }
    Some(Line::Frame(LLDB, entry))
}
