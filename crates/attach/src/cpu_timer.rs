//! Measures what a reading costs, so that a dear one can be made less often.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The CPU time of the calling thread. By the wall clock, one wait for a CPU would put the next reading off for seconds.
pub struct CpuTimer(Duration);

impl CpuTimer {
    pub fn start() -> Self {
        Self(now())
    }

    pub fn used(&self) -> Duration {
        now().saturating_sub(self.0)
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}
