//! What all workers have in common.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::KnownWaits;
use hangprobe_symbols::ModuleCache;
use rustc_hash::FxHashMap;

use crate::affinity::CpuAffinity;
use crate::child_watch::ChildWatch;
use crate::event_writer::EventWriter;

pub(crate) struct Shared {
    pub interval: Duration,
    pub start: Instant,
    pub waits: Arc<dyn KnownWaits>,
    pub locals: bool,
    pub modules: Arc<ModuleCache>,
    pub affinity: CpuAffinity,
    pub event_writer: Mutex<EventWriter>,
    /// By pid.
    pub child_watches: Mutex<FxHashMap<u32, ChildWatch>>,
}

impl Shared {
    /// Whether samples come so often that their cost to the target counts.
    pub fn is_frequent(&self) -> bool {
        self.interval < Duration::from_millis(50)
    }

    pub fn with_child_watch<T>(&self, pid: u32, change: impl FnOnce(&mut ChildWatch) -> T) -> T {
        let mut watches = (self.child_watches.lock()).unwrap_or_else(PoisonError::into_inner);
        change(watches.entry(pid).or_default())
    }

    pub fn event_writer(&self) -> MutexGuard<'_, EventWriter> {
        self.event_writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
