//! Spaces out the readings of a fact that may be dear, and that a job which works has no use for.

use std::time::Duration;

use hangprobe_attach::CpuTimer;

use super::probe::Look;

/// A reading is put off until this many times its cost has passed.
const PERIOD_PER_COST: u32 = 100;
/// However dear a fact is, it must not go stale.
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
    pub fn read<T>(&mut self, time: Duration, period: Duration, read: impl FnOnce() -> T) -> T {
        let (timer, result) = (CpuTimer::start(), read());
        self.readings = self.readings.saturating_add(1);
        let by_cost = (timer.used() * PERIOD_PER_COST).min(MAX_COSTLY_PERIOD);
        let is_prompt = self.readings <= Self::PROMPT_READINGS;
        self.next = time
            + if is_prompt {
                Duration::ZERO
            } else {
                period.max(by_cost)
            };
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(1);
    const LENGTH: Duration = Duration::from_millis(50);

    fn next_after(read: impl FnOnce()) -> Duration {
        let mut pacing = Pacing {
            readings: Pacing::PROMPT_READINGS,
            ..Pacing::default()
        };
        pacing.read(Duration::ZERO, PERIOD, read);
        pacing.next
    }

    #[test]
    fn only_the_cpu_time_of_a_reading_puts_the_next_off() {
        assert_eq!(next_after(|| std::thread::sleep(LENGTH)), PERIOD);
        let compute = || {
            let timer = CpuTimer::start();
            while timer.used() < LENGTH {}
        };
        assert!(next_after(compute) >= LENGTH * PERIOD_PER_COST);
    }
}
