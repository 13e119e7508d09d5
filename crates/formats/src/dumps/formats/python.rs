//! The tools that print `File "…", line N`: faulthandler, pystack, Python's tracebacks and gdb's `py-bt`.

use hangprobe_model::{FrameKind, Gil, StackEnd};

use super::Format;
use crate::dumps::failure::fatal_signal;
use crate::dumps::line::{Entry, Facts, Header, Line, hexadecimal};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Order, Tool, Traits};

pub const FORMAT: Format = Format {
    // `subprocess.CalledProcessError:` has the form of a host's prefix.
    claims: |text, _| exception(text).is_some_and(|class| class.contains('.')),
    start: Some(concat!(
        r#"(?:Current thread|Thread) 0x[0-9a-f]+ [(\[]|(?:\((?:Python|C)\) )?File ""#,
        r"|Traceback (?:\(most|for thread)|Fatal Python error: ",
    )),
    ..Format::new(parse)
};

pub const FAULTHANDLER: Tool = &Traits {
    ends_with_main: true,
    ..Traits::dump("faulthandler")
};
const PYSTACK: Tool = &Traits {
    order: Order::OutermostFirst,
    ends_with_main: true,
    fills: is_source,
    ..Traits::dump("pystack")
};
pub const TRACEBACK: Tool = &Traits {
    order: Order::OutermostFirst,
    fills: is_source,
    ..Traits::report("Python's traceback")
};

static FAULTHANDLER_THREAD: Pattern = Pattern::new(
    r"^(?:(Current t|T)hread (0x[0-9a-f]+)(?: \[(.*)\])?|Stack) \(most recent call first\):",
);
static PYSTACK_THREAD: Pattern = Pattern::new(
    r"^Traceback for thread ([0-9]+)(?: \((.*)\))?(?: \[([^\[\]]*)\])? \(most recent call last\):",
);
static BINARY_FRAME: Pattern =
    Pattern::new(r#"^Binary file "(.*)", at (\S*)[+-]0x[0-9a-f]+ \[(0x[0-9a-f]+)\]$"#);
static REPEATED: Pattern = Pattern::new(r"^\[Previous line repeated ([0-9]+) more times?\]");
/// Other output may follow on the same line.
const CHAIN_LINKS: [&str; 2] = [
    "During handling of the above exception, another exception occurred:",
    "The above exception was the direct cause of the following exception:",
];
/// Before each exception of an `ExceptionGroup`.
static GROUP_MEMBER: Pattern = Pattern::new(r"^\+(?:-\+)?-{16} [0-9]+ -{16}$");
/// A class with a telling ending, or any class in a module, which may also be spelled as `socket.timeout` is.
static EXCEPTION: Pattern = Pattern::new(concat!(
    r"^(?:[A-Za-z0-9_.<>]*(?:Error|Exception|Interrupt|Exit|Iteration)",
    r"|[A-Za-z_][A-Za-z0-9_.<>]*\.(?:_?[A-Z][A-Za-z0-9_]*[a-z][A-Za-z0-9_]*|[a-z]*error|timeout))(?::|$)",
));

/// The class that the last line of a traceback names.
fn exception(text: &str) -> Option<&str> {
    Some(EXCEPTION.find(text)?.as_str().trim_end_matches(':'))
}

/// A line of source may be anything but a part of a frame.
fn is_source(text: &str) -> bool {
    !text.contains(", line ")
}

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(line) = frame(text) {
        return Some(line);
    }
    if let Some(found) = FAULTHANDLER_THREAD.captures(text) {
        let header = Header {
            handle: found.get(2).and_then(|handle| hexadecimal(handle.as_str())),
            name: found.get(3).map(|name| name.as_str().into()),
            is_current: !text.starts_with('T'),
            ..Header::default()
        };
        return Some(Line::Thread(FAULTHANDLER, header));
    }
    if let Some(found) = PYSTACK_THREAD.captures(text) {
        let gil = match found.get(3).map_or("", |status| status.as_str()) {
            status if status.contains("Has the GIL") => Some(Gil::Holds),
            status if status.contains("Waiting for the GIL") => Some(Gil::Waits),
            _ => None,
        };
        let (tid, name) = (
            found[1].parse().ok().filter(|&tid| tid > 0),
            found.get(2).map(|name| name.as_str().into()),
        );
        return Some(Line::Thread(
            PYSTACK,
            Header {
                tid,
                name,
                gil,
                ..Header::default()
            },
        ));
    }
    if let Some(found) = BINARY_FRAME.captures(text) {
        let entry = Entry {
            address: hexadecimal(&found[3]),
            ..Entry::native(&found[2]).in_module(&found[1])
        };
        return Some(Line::Frame(FAULTHANDLER, entry));
    }
    if let Some(found) = REPEATED.captures(text) {
        return Some(Line::Repeated(found[1].parse().ok()?));
    }
    if let Some(cause) = text.strip_prefix("Fatal Python error: ") {
        return Some(Line::Signalled(fatal_signal(cause), Header::default()));
    }
    match text {
        "Traceback (most recent call last):" => Some(Line::Traceback(Order::OutermostFirst, true)),
        "Stack (most recent call last):" => Some(Line::Traceback(Order::OutermostFirst, false)),
        "Traceback (most recent call first):" => {
            Some(Line::Traceback(Order::InnermostFirst, false))
        }
        _ if CHAIN_LINKS.iter().any(|link| text.starts_with(link)) => Some(Line::Chained),
        _ if text.starts_with('+') && GROUP_MEMBER.is_match(text) => Some(Line::Chained),
        "Current thread's C stack trace (most recent call first):" => Some(Line::NativeOfCurrent),
        "..." | "<truncated rest of calls>" if context == Some(FAULTHANDLER) => {
            Some(Line::Cut(StackEnd::DepthLimit))
        }
        _ if text.starts_with("Timeout (") && text.ends_with(")!") => {
            Some(Line::Begin(Facts::default()))
        }
        _ if context == Some(TRACEBACK) => {
            Some(Line::Exception(exception(text)?.into(), text.to_owned()))
        }
        _ => None,
    }
}

fn frame(text: &str) -> Option<Line> {
    let (mark, rest) = text.split_once("File \"")?;
    let (file, rest) = rest.split_once("\", line ")?;
    let (line, function) = rest.split_once(" in")?;
    let function = function.trim_start();
    // A name has no space, so any further words are someone's remark.
    let name = match function.split_once(char::is_whitespace) {
        Some((name, _)) if !name.starts_with('<') || name.ends_with('>') => name,
        _ => function,
    };
    // Only faulthandler has no comma here.
    let (tool, entry) = match mark {
        "" if line.ends_with(',') => (TRACEBACK, Entry::python(name)),
        "" => (FAULTHANDLER, Entry::python(name)),
        "(Python) " => (PYSTACK, Entry::python(name)),
        "(C) " => (PYSTACK, pystack_native(function)?),
        _ => return None,
    };
    let line = match line.trim_end_matches(',') {
        "???" | "None" | "-1" => None,
        number => Some(number.parse().ok()?),
    };
    Some(Line::Frame(tool, entry.at(file, line)))
}

/// `name (inlined) (/path)`
fn pystack_native(call: &str) -> Option<Entry> {
    let (name, module) = call.strip_suffix(')')?.rsplit_once(" (")?;
    let inlined = name.strip_suffix(" (inlined)");
    let mut entry = Entry::native(inlined.unwrap_or(name)).in_module(module);
    if inlined.is_some() {
        entry.frame.kind = FrameKind::Inline;
    }
    Some(entry)
}
