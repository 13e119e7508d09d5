use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{FrameId, ModuleId};

/// A program or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Arc<str>,
    /// In hexadecimal.
    pub build_id: Option<Arc<str>>,
}

impl Module {
    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a file holds nothing but Python's interpreter. A program that embeds that has frames of its own.
pub fn is_python_interpreter(name: &str) -> bool {
    let Some(version) = name
        .strip_prefix("lib")
        .unwrap_or(name)
        .strip_prefix("python")
    else {
        return false;
    };
    // Letters after the version tell the kind of build, as in `libpython3.13t.so.1.0`.
    let version = version
        .trim_end_matches(" (deleted)")
        .trim_end_matches("-dbg");
    let version = version.split(".so").next().unwrap_or(version);
    let mut characters = version.trim_end_matches(['t', 'd', 'm']).chars();
    characters.all(|it| it.is_ascii_digit() || it == '.')
}

/// The path of an installed Python file from its package on, such as `requests/api.py` or `threading.py`.
pub fn package_path(path: &str) -> Option<&str> {
    if let Some((_, inside)) = path.rsplit_once("-packages/") {
        return Some(inside);
    }
    let (_, versioned) = (path.rsplit_once("/lib/python")).or(path.rsplit_once("/lib64/python"))?;
    let (version, inside) = versioned.split_once('/')?;
    let is_version = version.starts_with(|first: char| first.is_ascii_digit());
    is_version.then_some(inside)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    Native,
    /// Inlined into the next frame outwards.
    Inline,
    Python,
    /// The kernel's frame between a signal handler and the code that the signal interrupted.
    Signal,
    Kernel,
}

/// How a frame is known to be on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FoundBy {
    /// The thread's own program counter.
    Registers,
    /// The callee's unwind table.
    Cfi,
    /// The registers that the kernel saved for a signal handler.
    SignalContext,
    /// The callee's unwind table, with a frame pointer worked out from its prologue.
    Prologue,
    /// The callee's unwind table, with the one frame record on the stack that follows a call to the callee.
    FrameRecord,
    /// The return address of an interrupted function that has no unwind table and no frame.
    Leaf,
    FramePointer,
    /// A checked return address found by searching the stack.
    Scan,
    /// The target of the caller's call instruction, which left no frame because it ended in a jump.
    TailCall,
    /// The Python interpreter's own records.
    Interpreter,
    /// The kernel's own account.
    Kernel,
    /// Another tool's output.
    Dump,
}

impl FoundBy {
    /// Whether reports must mark the frame as a guess.
    pub fn is_guess(self) -> bool {
        matches!(
            self,
            Self::FrameRecord | Self::Leaf | Self::FramePointer | Self::Scan
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub kind: FrameKind,
    pub found_by: FoundBy,
    /// Demangled and whole. `None` where no symbol covers the address.
    pub function: Option<Arc<str>>,
    /// Of a Python function inside a class or another function, such as `Trainer.step`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qualified_name: Option<Arc<str>>,
    pub module: Option<ModuleId>,
    /// The ELF address in `module`; without a module, the address in the process.
    pub offset: Option<u64>,
    /// Where the function starts, in the terms of `offset`. It identifies a function that has no name.
    pub function_offset: Option<u64>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The signal that a [`FrameKind::Signal`] frame delivers.
    pub signal: Option<i32>,
    /// Part of the Python interpreter's machinery, for which Python frames stand in.
    pub plumbing: bool,
}

impl Frame {
    /// A frame of which nothing else is known yet.
    pub fn new(kind: FrameKind, found_by: FoundBy) -> Self {
        Self {
            kind,
            found_by,
            function: None,
            qualified_name: None,
            module: None,
            offset: None,
            function_offset: None,
            file: None,
            line: None,
            signal: None,
            plumbing: false,
        }
    }

    pub fn location(&self) -> CodeLocation<'_> {
        let is_named = self.function.is_some();
        // A dump's addresses differ from process to process.
        let needs_address = self.line.is_none() && !(is_named && self.found_by == FoundBy::Dump);
        CodeLocation {
            function: FunctionKey {
                name: self.qualified_name.as_deref().or(self.function.as_deref()),
                module: self.module,
                file: self.file.as_deref().filter(|_| self.module.is_none()),
                start: self.function_offset.or(self.offset).filter(|_| !is_named),
            },
            file: self.file.as_deref(),
            line: self.line,
            offset: self.offset.filter(|_| needs_address),
            signal: self.signal,
        }
    }
}

/// Equal for the frames of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionKey<'a> {
    name: Option<&'a str>,
    module: Option<ModuleId>,
    file: Option<&'a str>,
    start: Option<u64>,
}

/// Equal for the frames at one line of one function, or at one address where there are no lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeLocation<'a> {
    pub function: FunctionKey<'a>,
    file: Option<&'a str>,
    line: Option<u32>,
    offset: Option<u64>,
    signal: Option<i32>,
}

/// The numbers are the same on every processor that hangprobe runs on.
pub fn fatal_signal_name(number: i32) -> Option<&'static str> {
    let names = [
        (4, "SIGILL"),
        (5, "SIGTRAP"),
        (6, "SIGABRT"),
        (7, "SIGBUS"),
        (8, "SIGFPE"),
        (11, "SIGSEGV"),
        (31, "SIGSYS"),
    ];
    names
        .into_iter()
        .find(|(fatal, _)| *fatal == number)
        .map(|(_, name)| name)
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StackEnd {
    Complete,
    NoUnwindInfo,
    UnknownRegister,
    UnreadableStack,
    BadReturnAddress,
    /// The function has moved to another stack than its caller's, and its unwind table does not say so.
    StackSwitch,
    Cycle,
    DepthLimit,
    /// The thread ran, and stopping it was not allowed or could have harmed it.
    NotStopped,
    /// The kernel did not give the thread's registers or stack in time, or has freed them at its exit.
    NoAnswer,
    /// A pasted dump stops here.
    EndOfDump,
}

impl StackEnd {
    /// Whether callers are known to be missing.
    pub fn is_cut(self) -> bool {
        !matches!(self, Self::Complete | Self::EndOfDump)
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Complete => "the stack is complete",
            Self::NoUnwindInfo => "this code has no unwind table, and no caller could be verified",
            Self::UnknownRegister => {
                "the caller depends on a register that only stopping the thread would give"
            }
            Self::UnreadableStack => "the rest of the stack could not be read",
            Self::BadReturnAddress => {
                "the next return address does not follow a call: the stack may be corrupt"
            }
            Self::StackSwitch => {
                "this function has switched stacks, so its caller is not on this one"
            }
            Self::Cycle => "the stack loops back on itself",
            Self::DepthLimit => "the stack is deeper than the limit, and was cut",
            Self::NotStopped => "the thread was running, and was not stopped",
            Self::NoAnswer => "the kernel did not give the thread's stack",
            Self::EndOfDump => "the dump ends here",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    /// Innermost first. Empty where the thread could not be read.
    pub frames: Vec<FrameId>,
    pub end: StackEnd,
    /// Python frames, innermost first, whose place among `frames` is not known.
    pub unplaced_python: Vec<FrameId>,
}

impl Stack {
    pub fn new(frames: Vec<FrameId>, end: StackEnd) -> Self {
        Self {
            frames,
            end,
            unplaced_python: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pythons_own_files_are_its_interpreter() {
        for name in [
            "python",
            "python3.11",
            "python3.13t",
            "python3.11-dbg",
            "libpython3.7m.so.1.0",
        ] {
            assert!(is_python_interpreter(name), "{name}");
        }
        for name in ["python_host", "libpythonic.so", "python-host", "pythia"] {
            assert!(!is_python_interpreter(name), "{name}");
        }
    }
}
