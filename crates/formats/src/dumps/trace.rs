//! One thread's frames, from the order in which they were printed to a stack.

use std::sync::Arc;

use hangprobe_model::{
    Catalog, Failure, FailureKind, Frame, FrameId, FrameKind, StackEnd, fatal_signal_name,
};

use super::file::Lines;
use super::formats::valgrind::VALGRIND;
use super::line::{Argument, Entry, Header};
use super::tool::{Inlining, Order, Tool};

/// Frames past this are counted and left out.
const MAX_DEPTH: usize = 100_000;
/// Linux maps nothing below this.
const LOWEST_CODE_ADDRESS: u64 = 0x1_0000;

const MAIN_ROOTS: [&str; 8] = [
    "main",
    "_start",
    "__libc_start_main",
    "(below main)",
    "MAIN__",
    "<module>",
    "_run_module_as_main",
    // Of a worker of `torch.multiprocessing.spawn`.
    "_wrap",
];
const THREAD_ROOTS: [&str; 7] = [
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "_bootstrap",
    "Thread._bootstrap",
];
/// Only launchers and their ranks' helpers run these functions, or any in these files.
const BYSTANDERS: [&str; 7] = [
    "launch_agent",
    "start_processes",
    "HYDT_dmx_wait_for_event",
    "_worker_loop",
    "_process_worker",
    "resource_tracker.py",
    "subproc_pool.py",
];

/// A stack that is still being read.
pub struct OpenTrace {
    pub tool: Tool,
    pub header: Header,
    /// It came under a thread's heading, and not from a plain `bt` or a traceback.
    pub listed: bool,
    pub order: Option<Order>,
    pub cut: Option<StackEnd>,
    pub entries: Vec<Entry>,
    /// It is the native half of the thread that faulthandler called current.
    pub completes_current: bool,
    /// Why it was printed.
    pub failure: Option<Box<Failure>>,
    pub first_line: usize,
    /// The lines since its last frame that were not understood.
    pub strays: Lines,
    /// How many lines have come since its last frame.
    pub idle_lines: usize,
    missing: usize,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub tool: Tool,
    pub header: Header,
    pub listed: bool,
    /// Innermost first.
    pub frames: Vec<FrameId>,
    pub unplaced_python: Vec<FrameId>,
    pub end: StackEnd,
    pub is_main: bool,
    /// If this is a main thread, its process is no rank.
    pub is_bystander: bool,
    /// Python printed it as one exception with the trace before it.
    pub is_chained: bool,
    /// Frames that the numbering shows to be absent, or that were too many.
    pub missing: usize,
    /// Addresses at the outer end that cannot be frames.
    pub junk: usize,
    pub failure: Option<Box<Failure>>,
    pub first_line: usize,
    pub ioctl_request: Option<u64>,
    pub joined_handle: Option<u64>,
}

impl Trace {
    pub fn set_failure(&mut self, failure: Failure) {
        if let FailureKind::Signal(number) = failure.kind {
            self.header.fatal_signal = fatal_signal_name(number).map(|_| number);
        }
        self.failure = Some(Box::new(failure));
    }
}

impl OpenTrace {
    pub fn new(tool: Tool, header: Header, listed: bool) -> Self {
        Self {
            tool,
            header,
            listed,
            order: None,
            cut: None,
            entries: Vec::new(),
            completes_current: false,
            failure: None,
            first_line: 0,
            strays: Lines::default(),
            idle_lines: 0,
            missing: 0,
        }
    }

    pub fn next_number(&self) -> u32 {
        self.entries
            .last()
            .and_then(|entry| entry.number)
            .map_or(0, |number| number.saturating_add(1))
    }

    /// Whether its last frame is the one at which a native thread begins.
    pub fn is_at_root(&self) -> bool {
        let mut outer = self.entries.iter().rev().map(|entry| {
            let is_native = entry.module.is_some() && entry.frame.file.is_none();
            entry.frame.function.as_deref().filter(|_| is_native)
        });
        matches!(outer.next().flatten(), Some("_start" | "clone" | "__clone"))
            || outer.next().flatten() == Some("__libc_start_main")
    }

    /// gdb prints a frame again when the user moves to it.
    pub fn repeats(&self, entry: &Entry) -> bool {
        let earlier = self
            .entries
            .binary_search_by_key(&entry.number, |earlier| earlier.number);
        earlier.is_ok_and(|index| self.entries[index].frame == entry.frame)
    }

    pub fn push(&mut self, entry: Entry) {
        let skipped = entry
            .number
            .map_or(0, |number| number.saturating_sub(self.next_number()));
        if self.entries.len() >= MAX_DEPTH {
            self.missing += 1;
            self.cut = Some(StackEnd::DepthLimit);
            return;
        }
        if skipped > 0 {
            // Without this, two frames would seem to be caller and callee.
            self.missing += skipped as usize;
            self.entries.push(Entry {
                number: Some(self.next_number()),
                ..Entry::new(FrameKind::Native)
            });
        }
        self.entries.push(entry);
    }

    /// Python's `[Previous line repeated N more times]`. A short line may claim any number, hence the allowance.
    pub fn repeat_last(&mut self, times: usize, allowance: &mut usize) {
        let Some(last) = self.entries.last().cloned() else {
            return;
        };
        let allowed = times.min(*allowance);
        *allowance -= allowed;
        self.missing = self.missing.saturating_add(times - allowed);
        (0..allowed).for_each(|_| self.push(last.clone()));
    }

    pub fn close(mut self, catalog: &mut Catalog) -> Trace {
        if self.order.unwrap_or(self.tool.order) == Order::OutermostFirst {
            self.entries.reverse();
        }
        let kind = self.failure.as_ref().map(|failure| &failure.kind);
        let own =
            (self.tool.own_frames)(&self.entries, matches!(kind, Some(FailureKind::Signal(_))));
        self.entries.drain(..own);
        let junk = self.cut_junk();
        self.mark_inlined();
        self.number_signals();

        // A stripped program's `_start` has no name, but its callee in libc does.
        let outer_names = || {
            self.entries
                .iter()
                .rev()
                .take(2)
                .filter_map(|entry| entry.frame.function.as_deref())
        };
        let is_thread = outer_names().any(|name| THREAD_ROOTS.contains(&name));
        let has_main_root = !is_thread && outer_names().any(|name| MAIN_ROOTS.contains(&name));
        let is_main = has_main_root || self.header.python_name.as_deref() == Some("MainThread");
        let end = self.cut.unwrap_or(match junk {
            _ if has_main_root || is_thread => StackEnd::Complete,
            0 => StackEnd::EndOfDump,
            _ => StackEnd::BadReturnAddress,
        });
        let (mut ioctl_request, mut joined_handle) = (None, None);
        // Further out than a signal frame, a call has been interrupted.
        for entry in self
            .entries
            .iter()
            .take_while(|entry| entry.frame.kind != FrameKind::Signal)
            .take(8)
        {
            match entry.argument {
                Some(Argument::IoctlRequest(request)) if entry.number == Some(0) => {
                    ioctl_request = Some(request)
                }
                Some(Argument::JoinedHandle(handle)) => joined_handle = Some(handle),
                _ => {}
            }
        }
        let mut trace = Trace {
            is_bystander: is_main && self.is_bystander(),
            frames: self
                .entries
                .into_iter()
                .map(|entry| intern(entry, catalog))
                .collect(),
            unplaced_python: Vec::new(),
            tool: self.tool,
            header: self.header,
            listed: self.listed,
            first_line: self.first_line,
            end,
            is_main,
            is_chained: false,
            missing: self.missing,
            junk,
            failure: None,
            ioctl_request,
            joined_handle,
        };
        self.failure
            .into_iter()
            .for_each(|failure| trace.set_failure(*failure));
        trace
    }

    /// A forked child still has its parent's frames, so only those inside the fork count.
    fn is_bystander(&self) -> bool {
        let names = self.entries.iter().map(|Entry { frame, .. }| {
            let function = frame
                .function
                .as_deref()
                .and_then(|name| name.rsplit('.').next());
            [
                function,
                frame
                    .file
                    .as_deref()
                    .and_then(|path| path.rsplit('/').next()),
            ]
            .map(Option::unwrap_or_default)
        });
        names
            .take_while(|[function, _]| *function != "_bootstrap")
            .flatten()
            .any(|name| BYSTANDERS.contains(&name))
    }

    /// An unwinder that has lost its way prints whatever is on the stack. valgrind says of each address whether it
    /// is in a module. gdb does not for a stripped program, so there only impossible addresses count.
    fn cut_junk(&mut self) -> usize {
        let is_bare = |entry: &&Entry| entry.is_bare_address() && entry.address.is_some();
        let bare = self
            .entries
            .iter()
            .skip(1)
            .rev()
            .take_while(is_bare)
            .count();
        let is_junk =
            |entry: &Entry| self.tool == VALGRIND || entry.address < Some(LOWEST_CODE_ADDRESS);
        let first_bare = self.entries.len() - bare;
        let junk = self.entries[first_bare..]
            .iter()
            .position(is_junk)
            .map_or(0, |index| bare - index);
        self.entries.truncate(self.entries.len() - junk);
        junk
    }

    fn mark_inlined(&mut self) {
        let mark = |entry: &mut Entry| {
            if entry.frame.kind == FrameKind::Native && entry.frame.function.is_some() {
                entry.frame.kind = FrameKind::Inline;
            }
        };
        match self.tool.inlining {
            // gdb leaves out the address of a function into which the frame before was inlined.
            Inlining::CallerHasNoAddress
                if self.entries.iter().any(|entry| entry.address.is_some()) =>
            {
                for index in 1..self.entries.len() {
                    let caller = &self.entries[index];
                    if caller.address.is_none() && caller.frame.file.is_some() {
                        mark(&mut self.entries[index - 1]);
                    }
                }
            }
            // These repeat the address, as recursion does too.
            Inlining::SameAddress => {
                for run in self
                    .entries
                    .chunk_by_mut(|inner, outer| inner.address == outer.address)
                {
                    let real: Option<Arc<str>> = run[run.len() - 1].frame.function.clone();
                    run.iter_mut()
                        .filter(|entry| entry.frame.function != real)
                        .for_each(mark);
                }
            }
            _ => {}
        }
    }

    /// A handler's first argument is the signal.
    fn number_signals(&mut self) {
        for index in 1..self.entries.len() {
            if let (Some(Argument::Signal(number)), FrameKind::Signal) = (
                self.entries[index - 1].argument,
                self.entries[index].frame.kind,
            ) {
                self.entries[index].frame.signal = Some(number);
            }
        }
    }
}

/// Addresses differ between ranks, so one is kept only where nothing else tells of the frame.
fn intern(entry: Entry, catalog: &mut Catalog) -> FrameId {
    let offset = if entry.is_bare_address() {
        entry.address
    } else {
        entry.frame.offset
    };
    let module = entry.module.map(|module| catalog.add_module(module));
    catalog.add_frame(Frame {
        module,
        offset,
        ..entry.frame
    })
}
