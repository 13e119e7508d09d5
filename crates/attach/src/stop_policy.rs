//! Decides whether a running thread may be stopped, where no perf sample can be had.
//!
//! The kernel does not say whether a running thread is inside a call, and a stop cuts two kinds of call short. A
//! transfer ends where it would have slept, so the thread must be seen to run for a long time without a sleep. A long
//! call that never sleeps ends at once, so the thread must be seen to keep coming back to user space.

use std::time::{Duration, Instant};

use crate::{Call, arch};

/// How long a thread that may be moving data must run without a sleep.
const LONG_CALM: Duration = Duration::from_millis(250);
/// The CPU time for which any other must.
const SHORT_CALM_NANOS: u64 = 1_000_000;
/// How long a thread is left alone after it was seen in a call that a stop harms.
const MEMORY: Duration = Duration::from_secs(10);
/// Where samples are rare, it is left alone for this many of them.
const MEMORY_SAMPLES: u32 = 3;
/// Less than this, in all its life, would fit into an empty pipe.
const PIPE_CAPACITY: u64 = 64 << 10;
/// A thread may be in the kernel for this many times its usual time between two ticks in user space.
const KERNEL_TIME_MARGIN: u64 = 4;
/// So many turns on a CPU, of less than this each, are those of a thread that yields. A long call uses its turns up.
const YIELDS: u64 = 16;
const YIELD_NANOS: u64 = 100_000;
/// Where no call can be made again, a thread may have one tick in the kernel for so many in user space.
const USER_TICKS_PER_KERNEL_TICK: u64 = 25;
/// So many ticks in user space will do for a thread that has kept to that share all its life.
const FEW_USER_TICKS: u64 = 5;

/// A thread's totals at one look, less our own stops. A count that the kernel does not give is `None`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub time: Instant,
    pub user_ticks: u64,
    pub kernel_ticks: u64,
    pub cpu_nanos: u64,
    pub runs: Option<u64>,
    pub sleeps: Option<u64>,
    pub bytes_written: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct StopPolicy {
    /// Between samples.
    interval: Duration,
    history: Option<History>,
    /// When it was last seen in a call that a stop harms.
    last_fragile_call: Option<Instant>,
}

#[derive(Debug)]
struct History {
    first: Usage,
    last: Usage,
    /// The first look since its last sleep.
    calm_since: Usage,
    /// The last look after which it is known to have been in user space, and the look that showed it.
    in_user_space: Option<(Usage, Usage)>,
    /// The first look since it last used time in the kernel.
    only_in_user_space_since: Usage,
    /// The look from which its turns are counted.
    turns_since: Usage,
}

impl StopPolicy {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            ..Self::default()
        }
    }

    pub fn saw_asleep_in(&mut self, call: &Call) {
        if call.is_cut_short_by_stop() || (call.is_repeatable() && !arch::CAN_RESTART) {
            self.last_fragile_call = Some(Instant::now());
        }
    }

    pub fn saw_stopped_in(&mut self, call: &Call, lost_work: bool) {
        if lost_work || call.copies_between_files() {
            self.last_fragile_call = Some(Instant::now());
        }
    }

    pub fn was_lately_in_fragile_call(&self) -> bool {
        let memory = MEMORY.max(self.interval.saturating_mul(MEMORY_SAMPLES));
        self.last_fragile_call
            .is_some_and(|time| time.elapsed() < memory)
    }

    /// To be asked again and again while the thread runs, since the evidence is in what changes between looks.
    pub fn allows_stop(&mut self, now: Usage, has_blocking_socket: impl FnOnce() -> bool) -> bool {
        let is_spared = self.was_lately_in_fragile_call();
        let history = self.history.get_or_insert(History {
            first: now,
            last: now,
            calm_since: now,
            in_user_space: None,
            only_in_user_space_since: now,
            turns_since: now,
        });
        history.add(now);
        if is_spared || !(history.leaves_kernel() || history.yields()) {
            return false;
        }
        // Time in the kernel may be that of a large `getrandom`, whose short count could not be mended. Short turns do
        // not rule that out, since a thread that is often preempted has them too.
        if !arch::CAN_RESTART && now.sleeps.is_some() && !history.keeps_to_user_space() {
            return false;
        }
        let calm_since = history.calm_since;
        // Where sleeps are not counted, sleepers have to be stopped as well.
        if now.sleeps.is_none() || now.time.duration_since(calm_since.time) >= LONG_CALM {
            return true;
        }
        // Any sleep may be in a call whose EINTR could not be mended.
        if !arch::CAN_RESTART {
            return false;
        }
        // `send` and `recv` show in no counter, but they wait only on a blocking socket.
        let has_short_calm = now.cpu_nanos.saturating_sub(calm_since.cpu_nanos) >= SHORT_CALM_NANOS;
        let writes_little = now.bytes_written.is_some_and(|bytes| bytes < PIPE_CAPACITY);
        has_short_calm
            && writes_little
            && self.last_fragile_call.is_none()
            && !has_blocking_socket()
    }
}

impl History {
    fn add(&mut self, now: Usage) {
        if now.sleeps != self.last.sleeps || self.fills_a_pipe(now) {
            (self.calm_since, self.turns_since) = (now, now);
        }
        if now.user_ticks > self.last.user_ticks {
            self.in_user_space = Some((self.last, now));
        }
        if now.kernel_ticks > self.last.kernel_ticks {
            self.only_in_user_space_since = now;
        }
        self.last = now;
        if !self.has_short_turns() {
            self.turns_since = now;
        }
    }

    /// A writer never sleeps if the reader that it wakes takes its CPU. It then has about a turn for each pipeful.
    fn fills_a_pipe(&self, now: Usage) -> bool {
        let since = |count: fn(&Usage) -> Option<u64>| {
            let counts = count(&now).zip(count(&self.calm_since));
            counts.map_or(0, |(now, then)| now.saturating_sub(then))
        };
        let pipefuls = since(|usage| usage.bytes_written) / PIPE_CAPACITY;
        pipefuls > 0 && since(|usage| usage.runs) > pipefuls / 2
    }

    /// Whether it has had no more time in the kernel, since it was last in user space, than is usual for it.
    fn leaves_kernel(&self) -> bool {
        self.in_user_space.is_some_and(|(before, after)| {
            let user = after.user_ticks.saturating_sub(self.first.user_ticks);
            let kernel = before.kernel_ticks.saturating_sub(self.first.kernel_ticks);
            let since = self.last.kernel_ticks.saturating_sub(before.kernel_ticks);
            // Interrupts and page faults give any thread a tick there now and then.
            since <= 1 + KERNEL_TIME_MARGIN * kernel / user.max(1)
        })
    }

    /// The clock alone does not show it: on a busy machine a thread may get less than a tick in that time.
    fn keeps_to_user_space(&self) -> bool {
        let (since, now) = (self.only_in_user_space_since, self.last);
        let always_has = now.kernel_ticks * USER_TICKS_PER_KERNEL_TICK <= now.user_ticks;
        let needed = match always_has {
            true => FEW_USER_TICKS,
            false => USER_TICKS_PER_KERNEL_TICK,
        };
        now.time - since.time >= LONG_CALM && now.user_ticks >= since.user_ticks + needed
    }

    /// On a busy machine such a thread gets too little CPU time for its ticks to tell anything.
    fn yields(&self) -> bool {
        self.turns() >= YIELDS
    }

    fn turns(&self) -> u64 {
        let runs = self.last.runs.zip(self.turns_since.runs);
        runs.map_or(0, |(now, then)| now.saturating_sub(then))
    }

    /// It also starts the count afresh now and then, so that old turns do not make up for a long new one.
    fn has_short_turns(&self) -> bool {
        let used = self
            .last
            .cpu_nanos
            .saturating_sub(self.turns_since.cpu_nanos);
        used <= YIELD_NANOS * (self.turns() + 1).min(16 * YIELDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decisions<const N: usize>(has_socket: bool, looks: [[u64; 4]; N]) -> [bool; N] {
        decide(StopPolicy::default(), has_socket, looks)
    }

    /// Each look is the time in milliseconds, the ticks in user space and in the kernel, and the count of sleeps.
    fn decide<const N: usize>(
        mut policy: StopPolicy,
        has_socket: bool,
        looks: [[u64; 4]; N],
    ) -> [bool; N] {
        let start = Instant::now();
        looks.map(|[milliseconds, user_ticks, kernel_ticks, sleeps]| {
            let usage = Usage {
                time: start + Duration::from_millis(milliseconds),
                user_ticks,
                kernel_ticks,
                cpu_nanos: milliseconds * 1_000_000,
                runs: Some(sleeps),
                sleeps: Some(sleeps),
                bytes_written: Some(0),
            };
            policy.allows_stop(usage, || has_socket)
        })
    }

    #[test]
    fn a_thread_that_could_send_must_be_calm_for_long_after_each_sleep() {
        let looks = [
            [0, 0, 0, 0],
            [100, 10, 0, 0],
            [250, 25, 0, 0],
            [300, 30, 0, 1],
            [500, 50, 0, 1],
            [550, 55, 0, 1],
        ];
        assert_eq!(
            decisions(true, looks),
            [false, false, true, false, false, true]
        );
        let soon = arch::CAN_RESTART;
        assert_eq!(
            decisions(false, looks),
            [false, soon, true, false, soon, true]
        );
    }

    #[test]
    fn a_thread_that_was_just_seen_in_a_transfer_is_left_alone() {
        let mut policy = StopPolicy::default();
        policy.saw_asleep_in(&Call::new(
            libc::SYS_sendto as usize,
            [3, 0, 1 << 20, 0, 0, 0],
        ));
        let looks = [[0, 0, 0, 0], [900, 90, 0, 0]];
        assert_eq!(decide(policy, false, looks), [false; 2]);
        assert_eq!(decisions(false, looks), [false, true]);
    }

    #[test]
    fn a_writer_that_its_reader_preempts_is_not_stopped() {
        let start = Instant::now();
        let is_ever_stopped = |bytes_per_turn: u64| {
            let mut policy = StopPolicy::default();
            (0..100).any(|look| {
                let usage = Usage {
                    time: start + Duration::from_millis(10 * look),
                    user_ticks: 0,
                    kernel_ticks: 0,
                    cpu_nanos: look * 1_000_000,
                    runs: Some(look * 20),
                    sleeps: Some(0),
                    bytes_written: Some(look * 20 * bytes_per_turn),
                };
                policy.allows_stop(usage, || false)
            })
        };
        assert_eq!(is_ever_stopped(0), arch::CAN_RESTART);
        assert!(!is_ever_stopped(PIPE_CAPACITY));
    }

    #[test]
    fn a_transfer_is_remembered_at_the_next_sample_however_late() {
        let is_remembered = |seconds| {
            let policy = StopPolicy {
                last_fragile_call: Instant::now().checked_sub(MEMORY),
                ..StopPolicy::new(Duration::from_secs(seconds))
            };
            policy.was_lately_in_fragile_call()
        };
        assert!(is_remembered(3600) && !is_remembered(1));
    }

    #[test]
    fn without_restarts_a_starved_thread_must_still_show_time_in_user_space() {
        let soon = arch::CAN_RESTART;
        let uses_kernel = [
            [0, 9, 9, 0],
            [300, 10, 9, 0],
            [900, 20, 9, 0],
            [2000, 34, 9, 0],
        ];
        assert_eq!(decisions(true, uses_kernel), [false, soon, soon, true]);
        let computes = [[0, 90, 1, 0], [300, 91, 1, 0], [900, 95, 1, 0]];
        assert_eq!(decisions(true, computes), [false, soon, true]);
    }

    #[test]
    fn a_long_call_is_never_stopped() {
        let looks = [[0, 90, 0, 0], [300, 90, 30, 0], [900, 90, 90, 0]];
        assert_eq!(decisions(false, looks), [false; 3]);
    }

    #[test]
    fn user_time_from_before_a_long_call_does_not_count() {
        let looks = [
            [0, 0, 0, 0],
            [1000, 100, 0, 0],
            [2000, 150, 50, 0],
            [2020, 150, 52, 0],
        ];
        assert_eq!(decisions(false, looks), [false, true, false, false]);
    }

    #[test]
    fn a_thread_that_polls_is_stopped_until_it_stays_in_the_kernel() {
        let looks = [
            [0, 0, 0, 0],
            [300, 0, 3, 0],
            [310, 1, 3, 0],
            [340, 1, 6, 0],
            [670, 1, 39, 0],
        ];
        let is_stopped = arch::CAN_RESTART;
        assert_eq!(
            decisions(false, looks),
            [false, false, is_stopped, is_stopped, false]
        );
    }
}
