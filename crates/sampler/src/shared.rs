//! What all workers have in common.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_attach::StopMode;
use hangprobe_model::KnownWaits;
use hangprobe_symbols::ModuleCache;

use crate::affinity::CpuAffinity;
use crate::event_writer::EventWriter;

pub(crate) struct Shared {
    pub stop: StopMode,
    pub interval: Duration,
    pub start: Instant,
    pub waits: Arc<dyn KnownWaits>,
    pub modules: Arc<ModuleCache>,
    pub affinity: CpuAffinity,
    pub event_writer: Mutex<EventWriter>,
}

impl Shared {
    /// Whether samples come so often that their cost to the target counts.
    pub fn is_frequent(&self) -> bool {
        self.interval < Duration::from_millis(50)
    }

    pub fn event_writer(&self) -> MutexGuard<'_, EventWriter> {
        self.event_writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
