//! Hardware breakpoints that tell whether a thread passed an address.

use std::sync::Arc;

use hangprobe_attach::{RegisterTrap, ReturnCounter};
use hangprobe_model::Registers;

/// Each takes a file descriptor.
const MAX_BREAKPOINTS: usize = 96;

/// Hands out the breakpoints of one process.
#[derive(Default)]
pub(super) struct Breakpoints {
    /// Has one reference for each that is set.
    in_use: Arc<()>,
    are_forbidden: bool,
}

/// It switches itself off at the first pass, so a healthy thread pays for one trap.
pub(super) struct Breakpoint<T = ReturnCounter> {
    event: T,
    _use: Arc<()>,
}

impl Breakpoints {
    pub fn forbidden() -> Self {
        Self {
            are_forbidden: true,
            ..Self::default()
        }
    }

    /// `None` where perf events are forbidden, or the thread has no debug register left.
    pub fn set(&self, tid: u32, address: u64) -> Option<Breakpoint> {
        self.open(|| ReturnCounter::new(tid, address, 1).ok())
    }

    /// One that also copies the registers.
    pub fn set_trap(&self, tid: u32, address: u64) -> Option<Breakpoint<RegisterTrap>> {
        self.open(|| RegisterTrap::new(tid, address).ok())
    }

    fn open<T>(&self, open: impl FnOnce() -> Option<T>) -> Option<Breakpoint<T>> {
        if self.are_forbidden || Arc::strong_count(&self.in_use) > MAX_BREAKPOINTS {
            return None;
        }
        Some(Breakpoint {
            event: open()?,
            _use: self.in_use.clone(),
        })
    }
}

impl Breakpoint {
    /// One that cannot be read proves nothing, and so counts as hit.
    pub fn was_hit(&self) -> bool {
        !matches!(self.event.count(), Ok(0))
    }
}

impl Breakpoint<RegisterTrap> {
    pub fn registers(&self) -> Option<Registers> {
        self.event.registers()
    }
}
