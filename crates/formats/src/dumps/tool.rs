//! How a program prints stacks, as far as that matters beyond one line.

use super::line::Entry;

pub type Tool = &'static Traits;

#[derive(Debug)]
pub struct Traits {
    pub name: &'static str,
    pub order: Order,
    pub inlining: Inlining,
    /// The process prints it itself when it fails, so it is one thread at one event, and no look at the whole process.
    pub is_report: bool,
    /// It lists a process's threads with their native frames.
    pub is_debugger: bool,
    /// It lists the main thread last.
    pub ends_with_main: bool,
    /// When the process stops, it shows a thread with one frame, as it would show a whole stack.
    pub shows_stop: bool,
    /// Whether a line is of a kind that it prints between frames, such as a variable.
    pub fills: fn(&str) -> bool,
    /// How many of the innermost frames only print the trace. It is told whether that is of a signal.
    pub own_frames: fn(&[Entry], bool) -> usize,
}

impl Traits {
    pub const fn dump(name: &'static str) -> Self {
        Self {
            name,
            order: Order::InnermostFirst,
            inlining: Inlining::Marked,
            is_report: false,
            is_debugger: false,
            ends_with_main: false,
            shows_stop: false,
            fills: |_| false,
            own_frames: |_, _| 0,
        }
    }

    pub const fn report(name: &'static str) -> Self {
        Self {
            is_report: true,
            ..Self::dump(name)
        }
    }
}

impl PartialEq for Traits {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    InnermostFirst,
    OutermostFirst,
}

/// What shows that a frame was inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlining {
    /// Its own line, if anything.
    Marked,
    CallerHasNoAddress,
    SameAddress,
}
