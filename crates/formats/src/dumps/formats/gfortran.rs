//! gfortran's runtime, on a signal or an error.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::line::{Entry, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};
use crate::dumps::{execinfo, failure};

pub const FORMAT: Format = Format {
    numbered,
    start: Some("Program received signal SIG[A-Z]+: |Fortran runtime error: "),
    ..Format::new(parse)
};

const GFORTRAN: Tool = &Traits {
    own_frames,
    ..Traits::report("gfortran")
};

/// gdb has a comma where this has a colon.
static SIGNAL: Pattern = Pattern::new(r"^Program received signal (SIG[A-Z]+): ");
static FRAME: Pattern = Pattern::new(r"^(0x[0-9a-fA-F]+)(?: in ([^ ()]+))?(?: at (.+):([0-9]+))?$");

/// Two in libgfortran, and the one by which the handler returns.
const HANDLER_DEPTH: usize = 3;

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(found) = SIGNAL.captures(text) {
        let kind = failure::signal(&found[1]).map(FailureKind::Signal);
        return Some(Line::report(GFORTRAN, kind));
    }
    let errors = ["Fortran runtime error", "ERROR STOP"];
    if let Some(class) = errors.into_iter().find(|start| text.starts_with(start)) {
        return Some(Line::report(GFORTRAN, Some(failure::runtime_error(class))));
    }
    if matches!(
        text,
        "Backtrace for this error:"
            | "Error termination. Backtrace:"
            | "Program aborted. Backtrace:"
    ) {
        return Some(Line::Frames(GFORTRAN, Header::default()));
    }
    let place = text
        .strip_prefix("at ")
        .filter(|_| context == Some(GFORTRAN))?;
    let (file, line) = place.rsplit_once(':')?;
    Some(Line::Place(file.into(), line.parse().ok()?))
}

fn numbered(number: u32, rest: &str, context: Option<Tool>) -> Option<(Tool, Entry)> {
    let is_ours = context == Some(GFORTRAN) || rest.ends_with(" in ???");
    let found = is_ours.then(|| FRAME.captures(rest))??;
    let part = |index| found.get(index).map_or("", |it| it.as_str());
    let entry = Entry {
        number: Some(number),
        address: hexadecimal(&found[1]),
        ..Entry::mangled(part(2)).at(part(3), part(4).parse().ok())
    };
    Some((GFORTRAN, entry))
}

/// It names no modules, and libgfortran's functions have no names unless it leaves them out.
fn own_frames(entries: &[Entry], is_of_signal: bool) -> usize {
    let nameless = entries
        .iter()
        .take_while(|it| it.frame.function.is_none())
        .count();
    match execinfo::handler_frames(entries, is_of_signal) {
        0 if nameless == entries.len() => 0,
        0 if is_of_signal => nameless.min(HANDLER_DEPTH),
        0 => nameless,
        frames => frames,
    }
}
