//! What a forked child is told, where its wait names no owner.

use hangprobe_model::{Activity, Liveness, Resource, ThreadId, ThreadSummary};

use super::Words;
use crate::labels::count;

impl Words<'_> {
    pub(super) fn of_fork(&self, thread: ThreadId, summary: &ThreadSummary) -> Option<String> {
        if !summary.details.is_alone_after_fork
            || self.diagnosis[thread].liveness > Liveness::Pending
        {
            return None;
        }
        let info = &self.recording.process_of(thread).info;
        let parent = info
            .parent_pid
            .zip(info.fork?.parent_threads.filter(|&threads| threads > 1));
        Some(match parent {
            Some((pid, threads)) => format!(
                "Its process was forked from pid {pid}, which has {}. Only the one that forked was copied, so no other can end this wait.",
                count(threads as usize, "thread")
            ),
            None => "Its process was made by fork, which copies only one thread.".to_owned(),
        })
    }

    /// Follows what the thread does, in the summary of a finding.
    pub(super) fn fork_clause(&self, summary: &ThreadSummary) -> &'static str {
        match summary.activity {
            Activity::Waits(Resource::Team) => {
                "probably for a team of threads that stayed in the parent at fork"
            }
            _ => "probably held by a thread that stayed in the parent at fork",
        }
    }
}
