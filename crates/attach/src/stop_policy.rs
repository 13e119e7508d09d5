//! Decides whether a running thread may be stopped.
//!
//! A thread that moves data inside the kernel is "running" too, and a stop would cut its call short. Such a call keeps
//! going to sleep, or moves a great deal, so a thread is stopped only once it has been seen to run without doing either.
//! No sleep is taken for harmless: a `send` shows in no counter, and may lie between any two harmless ones.

use std::time::{Duration, Instant};

use crate::calls::ATOMIC_WRITE;
use crate::proc::Totals;
use crate::{Call, arch};

/// How long a thread is spared after it was seen moving data.
const MEMORY: Duration = Duration::from_secs(10);
/// The CPU time for which a thread must be seen to run in peace.
const CALM_NANOS: u64 = 1_000_000;
/// The same for one that works mostly in the kernel, where a transfer can go on for long between sleeps.
const KERNEL_CALM_NANOS: u64 = 20_000_000;
/// So long without a sleep will do as well, for a thread that yields or starves. One that ever moved data needs it.
const LONG_CALM: Duration = Duration::from_millis(250);
/// A thread that runs for less than this between sleeps is left to perf, where that is allowed.
const SHORT_RUN_NANOS: u64 = 20_000_000;
/// So many harmless sleeps in a row that were too short for a copy show that the thread does nothing but nap.
const NAPS: u32 = 8;
/// Fewer clock ticks than this say little of where a thread's time goes.
const TELLING_TICKS: u64 = 4;

/// What takes time to find out, and so is asked only when it matters.
pub(crate) trait Clues {
    /// Whether a device such as /dev/zero is open.
    fn has_generator(&self) -> bool;
    /// The thread's CPU time in user space and in the kernel.
    fn ticks(&self) -> (u64, u64);
    /// Whether a perf sample can be had, and would do.
    fn can_be_sampled(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopDecision {
    Stop,
    /// Catch it asleep, or have perf sample it.
    Spare,
    /// Ask again once it has run some more.
    Wait,
}

#[derive(Debug, Default)]
pub(crate) struct StopPolicy {
    /// The totals at the last look.
    baseline: Option<Totals>,
    /// The CPU time and the instant since which it is known not to have slept. `None` once that is long enough.
    calm_since: Option<(u64, Instant)>,
    /// It is being followed, and what it does next decides.
    watching: bool,
    /// What its whole life suggests, for a thread that gets no CPU while it is first watched.
    presumed_calm: bool,
    /// It stays set once that time is past, as the mark of a thread that moves data.
    spared_until: Option<Instant>,
    naps: u32,
    ticks: (u64, u64),
    works_in_kernel: bool,
    /// When the source of its bulk reads was last looked for.
    source_checked: Option<Instant>,
}

impl StopPolicy {
    pub fn saw_asleep_in(&mut self, call: Option<Call>, is_uninterruptible: bool) {
        let is_fragile = call.is_some_and(|call| {
            call.is_cut_short_by_stop() || (call.is_repeatable() && !arch::CAN_RESTART)
        });
        if is_fragile && !is_uninterruptible {
            self.spare();
        }
        self.watching = false;
    }

    /// How an attempt to copy it in its sleep ended.
    pub fn saw_sleep(&mut self, call: Option<Call>, was_too_short: bool) {
        let is_nap = was_too_short && call.is_some_and(|call| call.is_unharmed_by_stop());
        self.naps = if is_nap {
            self.naps.saturating_add(1)
        } else {
            0
        };
    }

    /// It is never calm and never asleep for long, so without perf only a stop can read it.
    pub fn only_naps(&self) -> bool {
        self.naps >= NAPS && self.spared_until.is_none()
    }

    /// It was caught on its way through a call, which says little unless the arguments show a large transfer. MPI over
    /// TCP is in a small `writev` all the time, and a busy driver in `ioctl`.
    pub fn saw_stopped_in(&mut self, call: &Call) {
        if call.is_cut_short_by_stop()
            && ["write", "sendto", "recvfrom", "recvmsg"].contains(&call.name())
        {
            self.spare();
        }
    }

    fn spare(&mut self) {
        self.spared_until = Some(Instant::now() + MEMORY);
    }

    /// `totals` leaves out our own stops.
    pub fn decide(&mut self, totals: Totals, clues: &impl Clues, last_call: bool) -> StopDecision {
        let earlier = self.baseline.replace(totals);
        let (is_first, window) = (earlier.is_none(), totals.since(earlier.unwrap_or_default()));
        self.look_for_bulk(window, is_first, clues);
        let slept = !is_first && window.sleeps > 0;
        if is_first || slept {
            self.calm_since = Some((totals.cpu_nanos, Instant::now()));
            self.presumed_calm = is_first && totals.cpu_nanos > (totals.sleeps + 10) * CALM_NANOS;
            if !self.presumed_calm {
                self.weigh_ticks(clues.ticks());
            }
        }

        let has_moved_data = self.spared_until.is_some();
        let needed = if self.works_in_kernel {
            KERNEL_CALM_NANOS
        } else {
            CALM_NANOS
        };
        self.calm_since.take_if(|(cpu_nanos, time)| {
            let has_run = totals.cpu_nanos.saturating_sub(*cpu_nanos) >= needed
                || last_call && self.presumed_calm;
            time.elapsed() > LONG_CALM || has_run && !has_moved_data
        });
        let sleeps_often = slept && window.cpu_nanos / window.sleeps < SHORT_RUN_NANOS;
        let prefers_perf =
            || (sleeps_often || slept && self.works_in_kernel) && clues.can_be_sampled();
        let decision = if self
            .spared_until
            .is_some_and(|until| Instant::now() < until)
        {
            StopDecision::Spare
        } else if self.calm_since.is_none() {
            StopDecision::Stop
        } else if has_moved_data || last_call || slept && self.watching || prefers_perf() {
            StopDecision::Spare
        } else {
            StopDecision::Wait
        };
        self.watching = decision == StopDecision::Wait;
        decision
    }

    fn look_for_bulk(&mut self, window: Totals, is_first: bool, clues: &impl Clues) {
        let in_bulk = |bytes: u64, calls: u64| calls > 0 && bytes / calls > ATOMIC_WRITE;
        if !is_first && in_bulk(window.bytes_written, window.writes) && window.sleeps > 0 {
            self.spare();
        }
        // A large read of a generator is cut short without ever sleeping. It moves over 100 MB a second of CPU time.
        let streams =
            in_bulk(window.bytes_read, window.reads) && window.bytes_read > window.cpu_nanos / 10;
        if streams
            && self
                .source_checked
                .is_none_or(|time| time.elapsed() > MEMORY / 10)
        {
            self.source_checked = Some(Instant::now());
            if clues.has_generator() {
                self.spare();
            }
        }
    }

    fn weigh_ticks(&mut self, ticks: (u64, u64)) {
        let (user, kernel) = (
            ticks.0.saturating_sub(self.ticks.0),
            ticks.1.saturating_sub(self.ticks.1),
        );
        if user + kernel >= TELLING_TICKS {
            (self.ticks, self.works_in_kernel) = (ticks, kernel > user);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StopDecision::{Spare, Stop, Wait};
    use super::*;

    #[derive(Default)]
    struct Subject {
        in_kernel: bool,
        has_perf: bool,
    }

    impl Clues for Subject {
        fn has_generator(&self) -> bool {
            false
        }

        fn ticks(&self) -> (u64, u64) {
            if self.in_kernel { (1, 99) } else { (99, 1) }
        }

        fn can_be_sampled(&self) -> bool {
            self.has_perf
        }
    }

    /// Each look is the thread's CPU time in microseconds, and its count of sleeps.
    fn decision<const N: usize>(
        stop_policy: &mut StopPolicy,
        subject: &Subject,
        looks: [(u64, u64); N],
    ) -> [StopDecision; N] {
        looks.map(|(micros, sleeps)| {
            // A test that is held up must not pass for a long calm.
            stop_policy
                .calm_since
                .iter_mut()
                .for_each(|(_, time)| *time = Instant::now());
            stop_policy.decide(
                Totals {
                    cpu_nanos: micros * 1000,
                    sleeps,
                    ..Totals::default()
                },
                subject,
                false,
            )
        })
    }

    fn sleeper() -> StopPolicy {
        let mut stop_policy = StopPolicy::default();
        (0..100).for_each(|_| {
            stop_policy.saw_asleep_in(Some(Call::new(libc::SYS_nanosleep as usize, [0; 6])), false)
        });
        stop_policy
    }

    #[test]
    fn each_sleep_calls_for_a_new_calm() {
        let looks = [
            (0, 0),
            (1000, 0),
            (1100, 0),
            (1200, 1),
            (1300, 2),
            (1400, 2),
            (2300, 2),
        ];
        assert_eq!(
            decision(&mut sleeper(), &Subject::default(), looks),
            [Wait, Stop, Stop, Wait, Spare, Wait, Stop]
        );
    }

    #[test]
    fn a_thread_that_sleeps_often_is_left_to_perf() {
        let subject = Subject {
            has_perf: true,
            ..Subject::default()
        };
        let looks = [(0, 0), (1000, 0), (9000, 2), (90_000, 3), (91_000, 3)];
        assert_eq!(
            decision(&mut sleeper(), &subject, looks),
            [Wait, Stop, Spare, Wait, Stop]
        );
    }

    #[test]
    fn work_in_the_kernel_is_watched_for_longer() {
        let subject = Subject {
            in_kernel: true,
            ..Subject::default()
        };
        assert_eq!(
            decision(&mut sleeper(), &subject, [(0, 0), (5000, 0), (20_000, 0)]),
            [Wait, Wait, Stop]
        );
    }

    #[test]
    fn a_transfer_is_remembered_for_good() {
        let mut stop_policy = StopPolicy {
            spared_until: Some(Instant::now()),
            ..sleeper()
        };
        assert_eq!(
            decision(&mut stop_policy, &Subject::default(), [(0, 0), (50_000, 0)]),
            [Spare, Spare]
        );
        stop_policy.calm_since = Some((0, Instant::now() - 2 * LONG_CALM));
        assert_eq!(
            stop_policy.decide(Totals::default(), &Subject::default(), false),
            Stop
        );
    }
}
