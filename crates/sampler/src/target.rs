//! What unwinding, naming and the Python reader need of a process. It need not be a live one.

use std::io;
use std::sync::Arc;

use hangprobe_attach::{Owners, Process, Thread, TidMap};
use hangprobe_model::{Maps, Memory, Owner, ProcessFiles};

/// A thread's registers are not asked for here, since a live thread has them only at a capture. They are given to
/// [`Decoder::unwind`](crate::decoder::Decoder::unwind), along with the stack of the same instant.
pub(crate) trait Target: Send + Sync {
    fn pid(&self) -> u32;

    /// See [`Owners::owner`](hangprobe_attach::Owners::owner).
    fn owner(self: Arc<Self>, inner_tid: u32) -> Option<Owner>;

    /// In the order in which they started.
    fn thread_ids(&self) -> io::Result<Vec<u32>>;

    fn memory(&self) -> Arc<dyn Memory + Send + Sync>;

    /// As last read. The same `Arc` for as long as nothing has changed.
    fn maps(&self) -> Arc<Maps>;

    fn files(&self) -> Arc<dyn ProcessFiles>;
}

/// What probes ask about a thread.
pub(crate) trait TargetThread {
    fn tid(&self) -> u32;

    /// Changes with each look at the thread.
    fn capture_count(&self) -> u64;

    /// Since the last look.
    fn has_woken(&self) -> bool;

    /// See [`Thread::runs_if_back_asleep`].
    fn runs_if_back_asleep(&self) -> Option<u64>;

    fn caught_signals(&self) -> Option<u64>;
}

impl TargetThread for Thread {
    fn tid(&self) -> u32 {
        self.tid()
    }

    fn capture_count(&self) -> u64 {
        self.capture_count()
    }

    fn has_woken(&self) -> bool {
        self.has_woken()
    }

    fn runs_if_back_asleep(&self) -> Option<u64> {
        self.runs_if_back_asleep()
    }

    fn caught_signals(&self) -> Option<u64> {
        Some(self.caught_signals())
    }
}

impl Target for Process {
    fn pid(&self) -> u32 {
        self.pid()
    }

    fn owner(self: Arc<Self>, inner_tid: u32) -> Option<Owner> {
        TidMap::new(self, []).owner(inner_tid)
    }

    fn thread_ids(&self) -> io::Result<Vec<u32>> {
        self.thread_ids()
    }

    fn memory(&self) -> Arc<dyn Memory + Send + Sync> {
        self.memory.clone()
    }

    fn maps(&self) -> Arc<Maps> {
        self.memory.maps()
    }

    fn files(&self) -> Arc<dyn ProcessFiles> {
        self.files.clone()
    }
}
