//! The part of a recording that is judged.

use std::time::Duration;

use hangprobe_model::{ProcessRecord, Recording, parallel};

use crate::pace::steps;
use crate::rules::Reader;

/// How long nothing must progress before `hung` is more than a long GPU kernel or a slow rank.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(10);

/// Older progress may have been the last. It is the part of [`DEFAULT_WINDOW`] that is not judged.
pub(crate) const RECENT: Duration =
    Duration::from_millis(DEFAULT_WINDOW.as_millis() as u64 / 10 * (10 - JUDGED_TENTHS as u64));

/// A thread may still be on its way into a wait when sampling begins, so the first tenth is not judged.
const JUDGED_TENTHS: u32 = 9;

/// With fewer, the probes have not finished with a process.
const LEAST_SAMPLES: u64 = 4;

#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// As asked for. The recording may be shorter.
    pub length: Duration,
    /// For the job as a whole. `None` for a snapshot.
    start: Option<Duration>,
    end: Option<Duration>,
    any_lives: bool,
}

impl Window {
    /// Without a `length`, a job that has come out of long pauses before is given twice the longest of them.
    pub fn new(recording: &Recording, reader: &Reader, length: Option<Duration>) -> Self {
        let length = length.unwrap_or_else(|| {
            DEFAULT_WINDOW.max(longest_pause(recording, reader).saturating_mul(2))
        });
        let processes = || recording.processes.iter();
        let first = processes().filter_map(|process| process.first_time).min();
        let last = processes().filter_map(|process| process.last_time).max();
        // The processes of a snapshot are not all looked at in the same instant.
        let is_snapshot = processes().all(|process| process.first_time == process.last_time);
        Self {
            length,
            start: start(first, last, length).filter(|_| !is_snapshot),
            end: last,
            any_lives: processes()
                .any(|process| !process.exited && process.info.followed.is_none()),
        }
    }

    /// Nodes begin to sample at slightly different times, so each process has its own.
    pub fn start_for(&self, process: &ProcessRecord) -> Option<Duration> {
        if self.has_ended(process) || self.is_new(process) {
            self.start
        } else {
            start(process.first_time, process.last_time, self.length)
        }
    }

    pub fn end(&self, process: &ProcessRecord) -> Option<Duration> {
        if self.has_ended(process) {
            self.end
        } else {
            process.last_time
        }
    }

    /// It exited, and the job went on.
    pub fn has_ended(&self, process: &ProcessRecord) -> bool {
        process.exited && (self.any_lives || process.info.followed.is_some())
    }

    /// It was started inside the window, as the commands of a script are.
    pub fn is_new(&self, process: &ProcessRecord) -> bool {
        let is_rank = process.info.rank.as_ref().is_some_and(|rank| !rank.helper);
        let came_late = self.start.is_some() && process.first_time > self.start;
        came_late && !is_rank && process.info.followed.is_none()
    }

    /// A wait led to it so late that what it does cannot be told yet.
    pub fn is_barely_seen(process: &ProcessRecord) -> bool {
        process.info.followed.is_some() && process.samples < LEAST_SAMPLES
    }
}

fn start(first: Option<Duration>, last: Option<Duration>, length: Duration) -> Option<Duration> {
    let observed = last?
        .checked_sub(first?)
        .filter(|observed| !observed.is_zero())?;
    Some(last? - length.min(observed / 10 * JUDGED_TENTHS))
}

/// Of the thread that was the last to work.
fn longest_pause(recording: &Recording, reader: &Reader) -> Duration {
    let work_of = |index: usize| {
        let thread = &recording.threads[index];
        let steps = steps(thread, &recording[thread.info.process], reader);
        steps.into_iter().filter(|step| step.pace.is_work())
    };
    let last_work = |index| Some(work_of(index).next_back()?.until);
    let ends = parallel::map(recording.threads.len(), last_work);
    let last = (0..ends.len()).max_by_key(|&index| ends[index]);
    let work: Vec<_> = last.into_iter().flat_map(work_of).collect();
    work.windows(2)
        .map(|pair| pair[1].from.saturating_sub(pair[0].until))
        .max()
        .unwrap_or_default()
}
