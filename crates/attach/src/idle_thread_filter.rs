//! Learns from one clock that none of many sleepers has run.
//!
//! A process's CPU time is that of its live threads and a rest, that of the dead. So while the rest stays the same to the
//! nanosecond, with the sleepers counted as they were last read, none of them has run.

use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;

use crate::{Change, Process, Thread};

/// The clock may lag, and a very short run may add nothing to it, so each thread is still asked this often.
const TRUST: Duration = Duration::from_millis(250);
/// With fewer sleepers for each other thread, asking all is as quick.
const MIN_RATIO: usize = 4;

#[derive(Default)]
pub struct IdleThreadFilter {
    /// The rest, and when the sleepers were found to be asleep with it.
    confirmed: Option<(u64, Instant)>,
}

impl IdleThreadFilter {
    /// [`Thread::change`] for each thread.
    pub fn changes(&mut self, process: &Process, threads: &mut [&mut Thread]) -> Vec<Change> {
        let rest = rest(process, threads);
        let holds = self
            .confirmed
            .is_some_and(|(known, time)| Some(known) == rest && time.elapsed() < TRUST);
        let mut any_woke = false;
        let change = |thread: &mut &mut Thread| {
            let was_dormant = thread.dormant_cpu_nanos().is_some();
            let change = if was_dormant && holds {
                Change::None
            } else {
                thread.change()
            };
            any_woke |= was_dormant && change != Change::None;
            change
        };
        let changes = threads.iter_mut().map(change).collect();
        if !holds {
            self.confirmed = rest
                .filter(|_| !any_woke)
                .map(|rest| (rest, Instant::now()));
        }
        changes
    }
}

fn rest(process: &Process, threads: &[&mut Thread]) -> Option<u64> {
    let awake = threads
        .iter()
        .filter(|thread| thread.dormant_cpu_nanos().is_none())
        .count();
    if awake * MIN_RATIO >= threads.len() - awake {
        return None;
    }
    let used = |thread: &&mut Thread| {
        thread
            .dormant_cpu_nanos()
            .or_else(|| Some(thread.task.scheduling().ok()??.cpu_nanos))
    };
    let live: u64 = threads.iter().map(used).sum::<Option<_>>()?;
    let all = ClockId::pid_cpu_clock_id(Pid::from_raw(process.pid().cast_signed()))
        .and_then(ClockId::now)
        .ok()?;
    (Duration::from(all).as_nanos() as u64).checked_sub(live)
}
