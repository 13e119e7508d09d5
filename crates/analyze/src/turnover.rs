//! Threads that come and go. Each may start the next, so no one sample shows all that could end a wait.

use hangprobe_model::{ProcessId, ThreadId};

use crate::facts::Facts;

/// Whose threads both began and ended in the window, in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turnover {
    None,
    /// Only a runtime's helpers.
    Helpers,
    /// The user's threads, or threads that ended before they could be read and so may have been the user's.
    Users,
}

pub(crate) fn of(facts: &Facts, process: ProcessId) -> Turnover {
    let record = &facts.recording[process];
    let start = facts.window.start_for(record);
    if start.is_none() || facts.window.has_ended(record) {
        return Turnover::None;
    }
    let main = facts.main_thread(process);
    let samples = main.map_or(&[][..], |main| facts.recent(main));
    if samples.iter().any(|seen| seen.has_missed_threads) {
        return Turnover::Users;
    }
    let came_and_went = |&thread: &ThreadId| {
        let thread = &facts.recording[thread];
        thread.exited && thread.history.first().and_then(|first| first.since()) > start
    };
    let whose = |thread| match facts.role(thread).background() {
        Some(_) => Turnover::Helpers,
        None => Turnover::Users,
    };
    let threads = record.threads.iter().copied().filter(came_and_went);
    threads.map(whose).max().unwrap_or(Turnover::None)
}
