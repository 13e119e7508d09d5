use std::time::Duration;

use crate::{Counters, Observation, ThreadRecord};

/// The end of a thread's history that is judged, as indexes into that history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryWindow {
    /// The observation that shows the thread as it was when the window began. It is `first`, or the one before.
    baseline: u16,
    first: u16,
}

impl HistoryWindow {
    /// Leaves out the first `skipped` observations, which must not be all. Without a `start` only the last counts.
    pub fn new(thread: &ThreadRecord, skipped: usize, start: Option<Duration>) -> Self {
        let history = &thread.history[skipped..];
        let older = history.partition_point(|seen| start.is_none() || seen.until() <= start);
        let first = older.min(history.len() - 1);
        let baseline = if history[first].since() > start {
            older.saturating_sub(1)
        } else {
            first
        };
        Self {
            baseline: (skipped + baseline) as u16,
            first: (skipped + first) as u16,
        }
    }

    /// The observations that reach into the window, and at least the last.
    pub fn recent(self, thread: &ThreadRecord) -> &[Observation] {
        &thread.history[self.first.into()..]
    }

    /// The same, with the one that shows how the thread was when the window began.
    pub fn with_baseline(self, thread: &ThreadRecord) -> &[Observation] {
        &thread.history[self.baseline.into()..]
    }

    /// To the nearest observation.
    pub fn length(self, thread: &ThreadRecord) -> Duration {
        let seen = self.with_baseline(thread);
        let (start, end) = (seen[0].since(), seen[seen.len() - 1].until());
        end.unwrap_or_default()
            .saturating_sub(start.unwrap_or_default())
    }

    pub fn used(self, thread: &ThreadRecord) -> Option<Counters> {
        thread.latest()?.used_since(&self.with_baseline(thread)[0])
    }
}
