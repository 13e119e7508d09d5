//! `py-spy dump`.

use hangprobe_model::{Gil, SchedulerState};

use super::Format;
use crate::dumps::line::{Entry, Facts, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format {
    start: Some(r"Process [0-9]+: |Thread (?:0x[0-9a-fA-F]+|[0-9]+) \("),
    ..Format::new(parse)
};

const PY_SPY: Tool = &Traits {
    fills: |text| VARIABLE.is_match(text),
    ..Traits::dump("py-spy")
};

/// Or the heading of some.
static VARIABLE: Pattern = Pattern::new(r"^[^ :]+:(?: |$)");
static PROCESS: Pattern = Pattern::new(r"^(Parent )?Process ([0-9]+): (.*)");
static THREAD: Pattern =
    Pattern::new(r#"^Thread (0x[0-9A-Fa-f]+|[0-9]+) \((idle|active)(\+gil)?\)(?:: "(.*)")?$"#);
static NATIVE_SOURCE: Pattern =
    Pattern::new(r"\.(?i:c|cc|cpp|cxx|h|hh|hpp|tcc|inl|cu|cuh|rs|s|f|f90|pyx)$");

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(found) = PROCESS.captures(text) {
        let pid = found[2].parse().ok();
        return Some(match found.get(1) {
            Some(_) => Line::About(Facts {
                parent_pid: pid,
                ..Facts::default()
            }),
            None => Line::Begin(Facts {
                pid,
                ..Facts::of_command(&found[3])
            }),
        });
    }
    if let Some(found) = THREAD.captures(text) {
        let header = Header {
            tid: found[1].parse().ok(),
            handle: hexadecimal(&found[1]),
            scheduler: Some(if &found[2] == "idle" {
                SchedulerState::Sleeping
            } else {
                SchedulerState::Running
            }),
            gil: found.get(3).map(|_| Gil::Holds),
            python_name: found.get(4).map(|name| name.as_str().into()),
            ..Header::default()
        };
        return Some(Line::Thread(PY_SPY, header));
    }
    frame(text, context).map(|entry| Line::Frame(PY_SPY, entry))
}

/// `name (file:line)` or `name (library)`. Much other text looks like that, so the parts must be plausible.
fn frame(text: &str, context: Option<Tool>) -> Option<Entry> {
    let (name, place) = text.strip_suffix(')')?.rsplit_once(" (")?;
    let is_word = !name.contains([' ', '(', '=', '"', '\'']);
    let is_cpp = !name.contains(": ") && (name.contains("::") || name.ends_with('>'));
    if !(is_word || is_cpp) || name.ends_with(':') {
        return None;
    }
    let (file, line) = match place
        .rsplit_once(':')
        .and_then(|(file, line)| Some((file, line.parse().ok()?)))
    {
        Some((file, line)) => (file, Some(line)),
        None => (place, None),
    };
    let is_python = file.ends_with(".py") || file.starts_with('<');
    match context {
        Some(tool) if tool == PY_SPY => {}
        None if is_word && is_python && line.is_some() => {}
        _ => return None,
    }
    let address = hexadecimal(name);
    let native = || Entry {
        address,
        ..Entry::native(if address.is_some() { "" } else { name })
    };
    if is_python {
        Some(Entry::python(name).at(file, line))
    } else if NATIVE_SOURCE.is_match(file) || line.is_some() && name.contains("::") {
        Some(native().at(file, line))
    } else if line.is_some() {
        // A script need not end in `.py`.
        Some(Entry::python(name).at(file, line))
    } else {
        let is_module =
            address.is_some() || file.contains(".so") || file.contains("python") || file == "?";
        is_module.then(|| native().in_module(file))
    }
}
