//! What one line of a dump can say, whichever tool wrote it.

use std::sync::Arc;

use hangprobe_model::{FoundBy, Frame, FrameKind, Gil, Module, SchedulerState, StackEnd};

use super::pattern::Pattern;
use super::{elfutils, gdb, py_spy, python, valgrind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Gdb,
    EuStack,
    Valgrind,
    PySpy,
    Pystack,
    Faulthandler,
    Traceback,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gdb => "gdb",
            Self::EuStack => "eu-stack",
            Self::Valgrind => "valgrind",
            Self::PySpy => "py-spy",
            Self::Pystack => "pystack",
            Self::Faulthandler => "faulthandler",
            Self::Traceback => "Python's traceback",
        }
    }
}

pub enum Line {
    /// A tool starts on a process.
    Begin(Facts),
    /// More about the process at hand.
    About(Facts),
    /// The tool is done with the process.
    End(Facts),
    /// The process ran, so the stacks that follow are of a later time.
    Resumed,
    /// gdb's plain `bt` now shows this thread.
    Selected(Header),
    /// A signal stopped or ended the process, in that thread.
    Signalled(Option<i32>, Header),
    Thread(Tool, Header),
    /// A Python traceback follows, in this order.
    Traceback(Order),
    /// The next traceback is of the same thread as the last.
    Chained,
    /// faulthandler's native stack for the thread that it called current.
    NativeOfCurrent,
    Frame(Tool, Entry),
    /// The last frame's file and line.
    Place(Arc<str>, u32),
    /// The last frame's build id and ELF address.
    Build(Arc<str>, u64),
    Repeated(usize),
    Cut(StackEnd),
    /// It looks like a frame, but not like any that is known.
    Unread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    InnermostFirst,
    OutermostFirst,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    pub program: Option<Arc<str>>,
    pub script: Option<Arc<str>>,
    pub is_core: bool,
    /// gdb's own messages are in the paste, so they tell where one process ends and the next begins.
    pub has_messages: bool,
}

impl Facts {
    pub fn of_pid(pid: Option<u32>) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Keeps the program and its script. Arguments may be secret.
    pub fn of_command(command: &str) -> Self {
        let file_name = |path: &str| Arc::from(path.rsplit('/').next().unwrap_or(path));
        let mut words = command.split_whitespace();
        let program: Option<Arc<str>> = words.next().map(file_name);
        let is_python = program
            .as_ref()
            .is_some_and(|program| program.starts_with("python"));
        let script = words
            .find(|word| !word.starts_with('-'))
            .filter(|word| is_python && word.ends_with(".py"));
        Self {
            program,
            script: script.map(file_name),
            ..Self::default()
        }
    }

    pub fn learn(&mut self, other: Self) {
        self.pid = self.pid.or(other.pid);
        self.parent_pid = self.parent_pid.or(other.parent_pid);
        self.program = self.program.take().or(other.program);
        self.script = self.script.take().or(other.script);
        self.is_core |= other.is_core;
        self.has_messages |= other.has_messages;
    }
}

/// What a dump says of a thread, apart from its frames.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub tid: Option<u32>,
    /// Its `pthread_t`.
    pub handle: Option<u64>,
    /// The tool's own number for it.
    pub number: Option<u32>,
    /// gdb's number for its process.
    pub inferior: Option<u32>,
    pub name: Option<Arc<str>>,
    pub python_name: Option<Arc<str>>,
    /// It took the signal that led to the dump.
    pub is_current: bool,
    pub scheduler: Option<SchedulerState>,
    pub gil: Option<Gil>,
}

impl Header {
    /// `None` where the two have nothing to compare.
    pub fn is_same_thread(&self, other: &Self) -> Option<bool> {
        fn equal<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> Option<bool> {
            Some(ours? == theirs?)
        }
        equal(self.tid, other.tid)
            .or(equal(self.handle, other.handle))
            .or(equal(self.number, other.number))
    }
}

/// A frame as it was printed.
#[derive(Clone, Debug)]
pub struct Entry {
    pub frame: Frame,
    pub module: Option<Module>,
    pub number: Option<u32>,
    /// In the process, so it differs between ranks.
    pub address: Option<u64>,
    pub argument: Option<Argument>,
}

/// The few arguments that say something about a wait or a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Signal(i32),
    IoctlRequest(u64),
    JoinedHandle(u64),
}

impl Entry {
    pub fn new(kind: FrameKind) -> Self {
        Self {
            frame: Frame::new(kind, FoundBy::Dump),
            module: None,
            number: None,
            address: None,
            argument: None,
        }
    }

    /// Takes each tool's spelling of "unknown" for what it is, and leaves out the symbol's version.
    pub fn native(function: &str) -> Self {
        let function = function.trim();
        let is_version = |version: &str| {
            version
                .trim_start_matches('@')
                .starts_with(char::is_uppercase)
        };
        let name = function
            .split_once('@')
            .filter(|(_, version)| is_version(version))
            .map_or(function, |split| split.0);
        let is_trampoline = matches!(
            name,
            "<signal handler called>" | "__restore_rt" | "__kernel_rt_sigreturn"
        );
        let mut entry = Self::new(if is_trampoline {
            FrameKind::Signal
        } else {
            FrameKind::Native
        });
        if !matches!(name, "" | "??" | "???" | "n/a" | "<signal handler called>") {
            entry.frame.function = Some(name.into());
        }
        entry
    }

    pub fn python(function: &str) -> Self {
        let mut entry = Self::new(FrameKind::Python);
        entry.frame.function = (!matches!(function, "" | "???")).then(|| function.into());
        entry
    }

    pub fn at(mut self, file: &str, line: Option<u32>) -> Self {
        if !matches!(file, "" | "???") {
            (self.frame.file, self.frame.line) = (Some(file.into()), line.filter(|&line| line > 0));
        }
        self
    }

    pub fn in_module(self, path: &str) -> Self {
        let is_known = !matches!(path, "" | "?" | "???" | "n/a");
        Self {
            module: is_known.then(|| Module {
                path: path.into(),
                build_id: None,
            }),
            ..self
        }
    }

    pub fn is_bare_address(&self) -> bool {
        let Frame {
            kind,
            function,
            file,
            ..
        } = &self.frame;
        *kind == FrameKind::Native && function.is_none() && file.is_none() && self.module.is_none()
    }
}

/// Reads a line that can stand alone. Frames that start with `#` may run over several, and go through [`numbered`].
pub fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    let known = valgrind::parse(text)
        .or_else(|| python::parse(text, context))
        .or_else(|| gdb::parse(text));
    let known = known
        .or_else(|| elfutils::parse(text, context))
        .or_else(|| py_spy::parse(text, context));
    known.or_else(|| looks_like_frame(text).then_some(Line::Unread))
}

pub fn looks_like_frame(text: &str) -> bool {
    FOREIGN_FRAME.is_match(text)
}

/// As glibc, PyTorch, lldb and glog print them, or a known one that was damaged.
static FOREIGN_FRAME: Pattern = Pattern::new(
    r#"^(?:frame #[0-9]|@ +0x|(?:at|by) 0x|(?:\(\S+\) |Binary )?[Ff]ile "[^"]*", |\S+\(\S*\) ?\[0x[0-9a-f]+\]$)"#,
);

/// Splits `#3  rest`.
pub fn numbered(text: &str) -> Option<(u32, &str)> {
    let (number, rest) = text.strip_prefix('#')?.split_once([' ', '\t'])?;
    Some((number.parse().ok()?, rest.trim_start()))
}

pub fn starts_something(text: &str) -> bool {
    numbered(text).is_some() || !matches!(parse(text, None), None | Some(Line::Unread))
}

/// Whether a line is worth a stream for its source. Most of a job's log is not.
pub fn may_matter(text: &str) -> bool {
    let is_known =
        numbered(text).is_some() || parse(text, None).is_some() || valgrind::thread(text).is_some();
    is_known || late_start(text).is_some()
}

static START: Pattern = Pattern::new(concat!(
    r"#[0-9]+ +(?:0x[0-9a-f]+|<signal|[^ ].* \((?:\)|$|[^ ]+=))|(?:Current thread|Thread) (?:0x[0-9a-fA-F]+|[0-9.]+) [(\[]",
    r#"|(?:\((?:Python|C)\) )?File "|Traceback (?:\(most|for thread)|TID [0-9]+:|PID [0-9]+ - |==[0-9]+==|Process [0-9]+: "#,
));

/// Where a tool's line starts behind words that are not known, unless they are the start of a variable's value.
pub fn late_start(text: &str) -> Option<usize> {
    let start = START.find(text)?.start();
    (start > 0 && !text[..start].contains(['"', '\'']) && !text[..start].contains(" = "))
        .then_some(start)
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// The number of a signal that kills a program for a fault of its own, by its name or its description.
pub fn fatal_signal(text: &str) -> Option<i32> {
    let signals = [
        (4, "SIGILL", "Illegal instruction"),
        (6, "SIGABRT", "Aborted"),
        (7, "SIGBUS", "Bus error"),
        (8, "SIGFPE", "Floating"),
        (11, "SIGSEGV", "Segmentation fault"),
    ];
    let is_named = |(_, name, description): &(i32, &str, &str)| {
        text.contains(name) || text.contains(description)
    };
    signals
        .into_iter()
        .find(is_named)
        .map(|(number, ..)| number)
}
