//! Spaces out the readings of a fact that may be dear, and that a job which works has no use for.

use std::time::{Duration, Instant};

use super::probe::Look;

/// A reading is put off until this many times its cost has passed.
const PERIOD_PER_COST: u32 = 100;
/// However dear the last one was, it may only have been short of a CPU.
const MAX_COSTLY_PERIOD: Duration = Duration::from_secs(30);
/// A thread that uses more than one part in this many of a CPU is not waiting.
const BUSY_PARTS: u32 = 4;

#[derive(Default)]
pub(super) struct Pacing {
    next: Duration,
    /// The time and the thread's CPU time at the last reading, or else the last look.
    usage: Option<(Duration, u64)>,
    readings: u32,
}

impl Pacing {
    /// The first readings of a wait come at once, since the window may be short.
    const PROMPT_READINGS: u32 = 3;

    pub fn is_due(&mut self, look: &Look) -> bool {
        if look.time < self.next {
            return false;
        }
        let cpu_nanos = look.unwound.counters.map_or(0, |used| used.cpu_nanos);
        let earlier = self.usage.replace((look.time, cpu_nanos));
        earlier.is_some_and(|(time, nanos)| {
            let used = Duration::from_nanos(cpu_nanos.saturating_sub(nanos));
            used * BUSY_PARTS <= look.time.saturating_sub(time)
        })
    }

    /// Makes a reading, after which the next is due in `period` or later.
    pub fn read<T>(&mut self, look: &Look, period: Duration, read: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), read());
        self.readings = self.readings.saturating_add(1);
        let by_cost = (start.elapsed() * PERIOD_PER_COST).min(MAX_COSTLY_PERIOD);
        let is_prompt = self.readings <= Self::PROMPT_READINGS;
        self.next = look.time
            + if is_prompt {
                Duration::ZERO
            } else {
                period.max(by_cost)
            };
        result
    }
}
