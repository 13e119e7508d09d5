//! When samples are frequent, a perf sample takes the place of a stop wherever it tells as much.
//!
//! A stop costs the thread its CPU, and on a full node perhaps a turn. An interrupt costs it microseconds.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Capture, Snapshot, running};
use crate::Thread;
use crate::perf::StackSampler;
use crate::proc::Totals;

/// Each takes a file and locked memory, which other samples may need more.
const MAX_SAMPLERS: usize = 128;
const RETRY: Duration = Duration::from_secs(1);
const QUEUE_LIMIT: Duration = Duration::from_millis(500);
/// A timer that is blind to the kernel would skew the profile of a thread with more than this share of its time there.
const MAX_KERNEL_SHARE: f64 = 0.02;

static SAMPLERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct PerfSampler {
    sampler: Option<(StackSampler, Permit)>,
    /// As of when the sample that is awaited was asked for.
    awaited: Option<(Totals, Instant)>,
    /// Whether they suit the thread, and when that was decided.
    suit: Option<(bool, Instant)>,
    ticks: (u64, u64),
}

struct Permit;

impl Permit {
    fn take() -> Option<Self> {
        SAMPLERS
            .fetch_update(Relaxed, Relaxed, |count| {
                (count < MAX_SAMPLERS).then_some(count + 1)
            })
            .ok()
            .map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        SAMPLERS.fetch_sub(1, Relaxed);
    }
}

impl PerfSampler {
    pub fn is_awaited(&self) -> bool {
        self.awaited.is_some()
    }

    /// Lets go of the sampler.
    pub fn give_up(&mut self) {
        (self.sampler, self.awaited) = (None, None);
    }
}

/// Whether a sample is now on its way.
pub(super) fn ask(thread: &mut Thread, totals: Totals) -> bool {
    let known = thread
        .perf_sampler
        .suit
        .filter(|(_, time)| time.elapsed() < RETRY)
        .map(|(suits, _)| suits);
    let earlier = thread.perf_sampler.sampler.take();
    let is_possible =
        thread.plan.is_shallow() && thread.last_sp.is_some() && !thread.lies_below_device();
    if known == Some(false) || !is_possible {
        return false;
    }
    thread.expect_perf_sample();
    let sampler = match earlier {
        Some((sampler, permit)) => sampler.again().ok().zip(Some(permit)),
        None => Permit::take()
            .and_then(|permit| Some((StackSampler::start(thread.tid()).ok()?, permit))),
    };
    let sampler = sampler.filter(|(sampler, _)| {
        sampler.sees_kernel_time || known.is_some() || keeps_out_of_kernel(thread)
    });
    let suits = sampler.is_some();
    if known != Some(suits) {
        thread.perf_sampler.suit = Some((suits, Instant::now()));
    }
    (thread.perf_sampler.sampler, thread.perf_sampler.awaited) =
        (sampler, suits.then(|| (totals, Instant::now())));
    suits
}

/// A thread that has yet to get a CPU would not stop any sooner.
pub(super) fn may_yet_come(thread: &Thread) -> bool {
    thread.perf_sampler.awaited.is_some_and(|(then, time)| {
        let has_run = |now: Totals| now.since(then).cpu_nanos >= running::PENDING_SAMPLE_NANOS;
        time.elapsed() < QUEUE_LIMIT && thread.task.scheduling().is_ok_and(|now| !has_run(now))
    })
}

pub(super) fn collect<T>(thread: &mut Thread) -> Option<Capture<T>> {
    let (totals, _) = thread.perf_sampler.awaited?;
    let (registers, stack) = thread.perf_sampler.sampler.as_ref()?.0.sample()?;
    thread.perf_sampler.awaited = None;
    Some(running::capture(
        thread,
        totals,
        Ok(Snapshot {
            registers,
            stack,
            while_still: None,
        }),
    ))
}

/// Since this was last asked.
fn keeps_out_of_kernel(thread: &mut Thread) -> bool {
    let Ok(stat) = thread.task.stat() else {
        return false;
    };
    let (user, kernel) =
        std::mem::replace(&mut thread.perf_sampler.ticks, (stat.utime, stat.stime));
    let (user, kernel) = (
        stat.utime.saturating_sub(user),
        stat.stime.saturating_sub(kernel),
    );
    user > 0 && kernel as f64 <= MAX_KERNEL_SHARE * (user + kernel) as f64
}
