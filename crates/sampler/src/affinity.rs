//! Keeps frequent samples off the CPUs that the targets work on, where there are others.
//!
//! The scheduler often wakes a thread behind a busy one although a CPU is idle. That delays the sample, and takes its
//! cost out of the target's time.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hangprobe_model::ProcessId;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

const THIS_THREAD: Pid = Pid::from_raw(0);

pub(crate) struct CpuAffinity {
    allowed: Option<CpuSet>,
    busy: Mutex<FxHashMap<ProcessId, Vec<usize>>>,
}

impl CpuAffinity {
    pub const PERIOD: Duration = Duration::from_millis(100);

    pub fn new() -> Self {
        Self {
            allowed: sched_getaffinity(THIS_THREAD).ok(),
            busy: Mutex::default(),
        }
    }

    pub fn set_busy(&self, process: ProcessId, cpus: Vec<usize>) {
        let mut busy = self.busy.lock().unwrap_or_else(PoisonError::into_inner);
        if cpus.is_empty() {
            busy.remove(&process);
        } else {
            busy.insert(process, cpus);
        }
    }

    /// Moves the calling thread.
    pub fn avoid_busy_cpus(&self) {
        let Some(allowed) = self.allowed else { return };
        let mut free = allowed;
        for &cpu in self
            .busy
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .flatten()
        {
            free.unset(cpu).ok();
        }
        // An empty set is refused.
        sched_setaffinity(THIS_THREAD, &free)
            .or_else(|_| sched_setaffinity(THIS_THREAD, &allowed))
            .ok();
    }
}
