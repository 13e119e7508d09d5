//! What one line of a dump can say, whichever tool wrote it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hangprobe_model::{
    EndReason, FailureKind, FoundBy, Frame, FrameKind, Gil, Module, SchedulerState, StackEnd,
    Symptom, WorkCounts,
};

use super::tool::{Order, Tool};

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
    /// A thread in a table, with its innermost frame.
    Row(Tool, Header, Entry),
    /// valgrind's heading for a thread. This line alone lacks the `==PID==` that tells whose it is.
    NextThread(Header),
    /// Someone's heading, which counts only if a tool's output follows.
    Heading(Facts),
    /// A process starts to report on itself.
    Report(Tool, Facts, Header, Option<FailureKind>),
    /// Why it does.
    Cause(FailureKind),
    /// The pid of the thread that is being reported.
    Leader(u32),
    /// The frames of a report follow.
    Frames(Tool, Header),
    /// A trace follows that goes with the traceback or the message before it.
    Sequel(Tool, Header),
    /// The trace is over.
    Close,
    /// A Python traceback follows, in this order, and whether it is of an exception.
    Traceback(Order, bool),
    /// The last line of a traceback: the class, and the whole line.
    Exception(Arc<str>, String),
    /// A later line of an exception's message tells this.
    Symptom(Symptom),
    /// The next traceback is of the same thread as the last.
    Chained,
    /// faulthandler's native stack for the thread that it called current.
    NativeOfCurrent,
    Frame(Tool, Entry),
    /// A frame in a form that other tools print after a number of their own.
    Unlabelled(Tool, Entry),
    /// Numbers of frames, of which so many are on later lines.
    Parted(usize),
    /// The last frame's file and line.
    Place(Arc<str>, u32),
    /// The last frame's build id and ELF address.
    Build(Arc<str>, u64),
    Repeated(usize),
    Cut(StackEnd),
    /// It looks like a frame, but not like any that is known.
    Unread,
    /// It belongs to the trace, and says nothing that is kept.
    Known,
    /// A process says this of itself, and perhaps which rank it is.
    Says(Option<u32>, Message),
    /// A launcher names the process whose end it tells of next.
    Names(Facts),
    /// A launcher tells of the end of a process.
    Ended(Facts, FailureKind),
    /// `srun` does so of some tasks, which may be on one host.
    TasksEnded(Option<Arc<str>>, Vec<RangeInclusive<u32>>, FailureKind),
    JobEnded(EndReason),
    /// The job has at least so many ranks.
    JobSize(u32),
}

impl Line {
    /// The start of a report that does not say whose it is.
    pub fn report(tool: Tool, cause: Option<FailureKind>) -> Self {
        Self::Report(tool, Facts::default(), Header::default(), cause)
    }
}

pub enum Message {
    Failure(FailureKind),
    Counts(WorkCounts),
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub host: Option<Arc<str>>,
    pub rank: Option<u32>,
    /// An agent such as torchrun started it.
    pub has_agent: bool,
    /// For the process that a launcher names as the reason to end a run: that launcher's pid, or else 0.
    pub launcher: Option<u32>,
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

    pub fn of_rank(rank: Option<u32>) -> Self {
        Self {
            rank,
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
        self.host = self.host.take().or(other.host);
        self.rank = self.rank.or(other.rank);
        self.has_agent |= other.has_agent;
        self.launcher = self.launcher.or(other.launcher);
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
    pub fatal_signal: Option<i32>,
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

    /// For the tools that print a symbol as it is.
    pub fn mangled(symbol: &str) -> Self {
        Self::native(&hangprobe_symbols::demangle(symbol))
    }

    pub fn python(function: &str) -> Self {
        let mut entry = Self::new(FrameKind::Python);
        entry.frame.function = (!matches!(function, "" | "???")).then(|| function.into());
        entry
    }

    pub fn at(mut self, file: &str, line: Option<u32>) -> Self {
        if !matches!(file, "" | "??" | "???") {
            (self.frame.file, self.frame.line) = (Some(file.into()), line.filter(|&line| line > 0));
        }
        self
    }

    pub fn in_module(self, path: &str) -> Self {
        let is_known = !matches!(path, "" | "?" | "??" | "???" | "n/a");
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

/// Splits `#3  rest`.
pub fn numbered(text: &str) -> Option<(u32, &str)> {
    let (number, rest) = text.strip_prefix('#')?.split_once([' ', '\t'])?;
    Some((number.parse().ok()?, rest.trim_start()))
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
