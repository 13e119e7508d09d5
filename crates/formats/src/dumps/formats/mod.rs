//! The list of formats. Each is one file that knows the lines of one program, and uses no other format.

mod c10;
mod elfutils;
pub mod gdb;
mod gfortran;
mod glibc;
mod heading;
mod intel_fortran;
mod julia;
mod kernel;
mod lldb;
mod mpi_launchers;
mod nccl_watchdog;
mod open_mpi;
mod py_spy;
pub mod python;
mod slurm;
mod torchrun;
mod ucx;
pub mod valgrind;

use std::sync::LazyLock;

use regex::Regex;

use super::line::{Entry, Line, numbered};
use super::pattern::Pattern;
use super::tool::Tool;

type NumberedReader = fn(u32, &str, Option<Tool>) -> Option<(Tool, Entry)>;

/// Each function gets a line without its prefixes, and the tool of the stack that is being read.
pub struct Format {
    parse: fn(&str, Option<Tool>) -> Option<Line>,
    /// Reads what follows `#3` in a frame of one line. What no format takes is gdb's.
    numbered: NumberedReader,
    /// Whether the text is one of its lines, though it starts as a prefix does.
    claims: fn(&str, Option<Tool>) -> bool,
    /// A pattern for the start of those of its lines that may be looked for behind unknown words.
    start: Option<&'static str>,
}

impl Format {
    const fn new(parse: fn(&str, Option<Tool>) -> Option<Line>) -> Self {
        Self {
            parse,
            numbered: |_, _, _| None,
            claims: |_, _| false,
            start: None,
        }
    }
}

/// The first that knows a line has it, so those with loose patterns come last.
const FORMATS: [Format; 19] = [
    valgrind::FORMAT,
    python::FORMAT,
    gfortran::FORMAT,
    gdb::FORMAT,
    c10::FORMAT,
    elfutils::FORMAT,
    lldb::FORMAT,
    open_mpi::FORMAT,
    ucx::FORMAT,
    glibc::FORMAT,
    intel_fortran::FORMAT,
    kernel::FORMAT,
    nccl_watchdog::FORMAT,
    torchrun::FORMAT,
    slurm::FORMAT,
    mpi_launchers::FORMAT,
    heading::FORMAT,
    julia::FORMAT,
    py_spy::FORMAT,
];

/// Reads a line that can stand alone. Frames that start with `#` go through [`numbered_frame`].
pub fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    (FORMATS.iter()).find_map(|format| (format.parse)(text, context))
}

pub fn numbered_frame(number: u32, rest: &str, context: Option<Tool>) -> Option<(Tool, Entry)> {
    (FORMATS.iter()).find_map(|format| (format.numbered)(number, rest, context))
}

pub fn claims(text: &str, context: Option<Tool>) -> bool {
    FORMATS.iter().any(|format| (format.claims)(text, context))
}

/// As glog, rich and the kernel print them, or a known one that was damaged.
static FOREIGN_FRAME: Pattern = Pattern::new(concat!(
    r#"^(?:frame #[0-9]|@ +0x|(?:at|by) 0x|(?:\(\S+\) |Binary )?[Ff]ile "[^"]*", |\S+ \(\S+\.py:[0-9]*$"#,
    r"|\S+\.py:[0-9]+ in \S+$",
    r"|(?:\[ ?[0-9]+\] )?\S+\(\S*\) ?\[0x[0-9a-f]+\]|[A-Za-z_][0-9A-Za-z_.]*\+0x[0-9a-f]+/0x)",
));

pub fn looks_like_frame(text: &str) -> bool {
    FOREIGN_FRAME.is_match(text)
}

pub fn starts_something(text: &str) -> bool {
    numbered(text).is_some() || parse(text, None).is_some()
}

/// Whether a line is worth a stream for its source. Most of a job's log is not.
pub fn may_matter(text: &str) -> bool {
    starts_something(text) || looks_like_frame(text) || late_start(text).is_some()
}

static START: LazyLock<Regex> = LazyLock::new(|| {
    let starts: Vec<_> = FORMATS.iter().filter_map(|format| format.start).collect();
    Regex::new(&starts.join("|")).expect("the patterns are valid")
});

/// Where a tool's line starts behind words that are not known, unless they are the start of a variable's value.
pub fn late_start(text: &str) -> Option<usize> {
    let start = START.find(text)?.start();
    (start > 0 && !text[..start].contains(['"', '\'']) && !text[..start].contains(" = "))
        .then_some(start)
}
