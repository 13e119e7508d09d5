//! Decides whether a running thread may be stopped.
//!
//! A thread that moves data inside the kernel is "running" too, and a stop would cut its call short. Such a call keeps
//! going to sleep, or moves a great deal, so a thread is stopped only once it has been seen to run without doing either.

use std::time::{Duration, Instant};

use crate::calls::ATOMIC_WRITE;
use crate::proc::Totals;
use crate::{Call, arch};

/// How long a thread is spared after it was seen moving data.
const MEMORY: Duration = Duration::from_secs(10);
/// The CPU time for which a thread must be seen to run in peace.
const CALM_NANOS: u64 = 1_000_000;
/// After this many finds in calls that a stop cannot harm, a thread's sleeps are taken to be in those.
const SIGHTINGS_TO_TRUST: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advice {
    Stop,
    /// Catch it asleep, or have perf sample it.
    Spare,
    /// Ask again once it has run some more.
    Wait,
}

#[derive(Debug, Default)]
pub(crate) struct Caution {
    baseline: Option<Totals>,
    /// The baseline is fresh, and what the thread does next decides.
    watching: bool,
    /// What its whole life suggests, for a thread that gets no CPU while it is first watched.
    presumed_calm: bool,
    spared_until: Option<Instant>,
    safe_sightings: u32,
    /// When the source of its bulk reads was last looked for.
    source_checked: Option<Instant>,
}

impl Caution {
    pub fn saw_asleep_in(&mut self, call: Option<Call>, is_uninterruptible: bool) {
        let is_fragile =
            call.is_some_and(|call| call.is_cut_short_by_stop() || (call.is_repeatable() && !arch::CAN_RESTART));
        if !is_fragile {
            self.safe_sightings = self.safe_sightings.saturating_add(1);
        } else if !is_uninterruptible {
            self.spare();
        }
    }

    /// It was caught on its way through a call, which says little unless the arguments show a large transfer. MPI over
    /// TCP is in a small `writev` all the time, and a busy driver in `ioctl`.
    pub fn saw_stopped_in(&mut self, call: &Call) {
        if call.is_cut_short_by_stop() && ["write", "sendto", "recvfrom", "recvmsg"].contains(&call.name()) {
            self.spare();
        }
    }

    fn spare(&mut self) {
        self.spared_until = Some(Instant::now() + MEMORY);
        self.safe_sightings = 0;
    }

    /// `totals` leaves out our own stops. `has_generator` says whether a device such as /dev/zero is open.
    pub fn advise(&mut self, totals: Totals, has_generator: impl Fn() -> bool, last_call: bool) -> Advice {
        let window = totals.since(self.baseline.unwrap_or_default());
        let in_bulk = |bytes: u64, calls: u64| calls > 0 && bytes / calls > ATOMIC_WRITE;
        let writes_in_bulk = in_bulk(window.bytes_written, window.writes);
        if self.baseline.is_some() && writes_in_bulk && window.sleeps > 0 {
            self.spare();
        }
        // A large read of a generator is cut short without ever sleeping. It moves over 100 MB a second of CPU time.
        let streams = in_bulk(window.bytes_read, window.reads) && window.bytes_read > window.cpu_nanos / 10;
        if streams && self.source_checked.is_none_or(|time| time.elapsed() > MEMORY / 10) {
            self.source_checked = Some(Instant::now());
            if has_generator() {
                self.spare();
            }
        }

        let unexplained_sleeps = if self.safe_sightings < SIGHTINGS_TO_TRUST { window.sleeps } else { 0 };
        let advice = if self.spared_until.is_some_and(|until| Instant::now() < until) {
            Advice::Spare
        } else if self.baseline.is_none() || (unexplained_sleeps > 0 && !self.watching) {
            self.presumed_calm = self.baseline.is_none() && totals.cpu_nanos > (totals.sleeps + 10) * CALM_NANOS;
            (self.baseline, self.watching) = (Some(totals), true);
            return if last_call { Advice::Spare } else { Advice::Wait };
        } else if unexplained_sleeps > 0 {
            Advice::Spare
        } else if self.watching && window.cpu_nanos < CALM_NANOS && !(last_call && self.presumed_calm) {
            return if last_call { Advice::Spare } else { Advice::Wait };
        } else {
            Advice::Stop
        };
        (self.baseline, self.watching) = (Some(totals), false);
        advice
    }
}
