//! Looks behind each thread's wait, with all processes in view.

mod actors;
mod deaths;
mod exit;
mod fork;
mod peers;
mod queues;
mod traffic;

use hangprobe_model::{
    Activity, Observation, ProcessId, Rare, Resource, ThreadId, ThreadSummary, WaitDetails,
};
use rustc_hash::FxHashMap;

use crate::facts::Facts;
use crate::turnover::Turnover;
pub(crate) use peers::serves_others;

/// Fills in the `details` of each summary. A transfer or a peer may change what the thread is taken to do.
pub(crate) fn add(facts: &mut Facts) {
    for thread in facts.threads() {
        traffic::add(facts, thread);
        // The ranks of a process outside the job are out of sight, and its GPU may be waiting for them too.
        let may_await_ranks = matches!(
            facts.activity(thread),
            Activity::Waits(Resource::Ranks | Resource::Gpu)
        );
        if may_await_ranks && facts.is_outside_job(facts.process_of(thread)) {
            change(facts, thread, |summary| {
                summary.activity = Activity::Waits(Resource::Peer)
            });
        }
    }
    let children = children(facts);
    peers::add(facts, &children);
    actors::add(facts);
    queues::add(facts);
    let explained = facts.map_threads(|thread| explain(facts, thread, &children));
    for (summary, details) in facts.summaries.iter_mut().zip(explained) {
        if let Some(summary) = summary {
            summary.details = details;
        }
    }
}

/// The thread's details, with what else would explain its wait.
fn explain(facts: &Facts, thread: ThreadId, children: &Children) -> Rare<WaitDetails> {
    let Some(summary) = facts.summary(thread) else {
        return Rare::default();
    };
    if summary.activity == Activity::Exited {
        return summary.details.clone();
    }
    let lock_file = matches!(summary.activity, Activity::Waits(_))
        .then(|| latest(facts, thread, |seen| seen.lock_file.clone()));
    let idle_pool = deaths::idle_pool(facts, thread, summary, children);
    let death = deaths::explaining(facts, thread, summary, idle_pool, children);
    let least_turnover = match summary.activity {
        Activity::Waits(Resource::Lock | Resource::Thread | Resource::Condition) => {
            Some(Turnover::Helpers)
        }
        Activity::Waits(Resource::Team) => Some(Turnover::Users),
        _ => None,
    };
    let turnover = facts.turnover(facts.process_of(thread));
    Rare::from(WaitDetails {
        has_turnover: least_turnover.is_some_and(|least| turnover >= least),
        lock_file: lock_file.flatten(),
        idle_pool,
        losses: deaths::losses(facts, thread, summary, death.as_ref()),
        death,
        is_alone_after_fork: fork::is_alone(facts, thread, summary),
        exit: exit::find(&facts.reader, summary),
        ..WaitDetails::clone(&summary.details)
    })
}

fn change(facts: &mut Facts, thread: ThreadId, change: impl FnOnce(&mut ThreadSummary)) {
    if let Some(summary) = &mut facts.summaries[thread.index()] {
        change(summary);
    }
}

/// What was last read of the wait that the thread's summary is about.
fn latest<'a, T>(
    facts: &Facts<'a>,
    thread: ThreadId,
    read: impl Fn(&'a Observation) -> Option<T>,
) -> Option<T> {
    let stack = facts.summary(thread)?.stack;
    let is_in_wait =
        |seen: &Observation| facts.reader.callers(seen.stack) == facts.reader.callers(stack);
    let mut recent = facts.recent(thread).iter().rev();
    recent.find_map(|seen| read(seen).filter(|_| is_in_wait(seen)))
}

/// The live children of each process.
type Children = FxHashMap<ProcessId, Vec<ProcessId>>;

fn children(facts: &Facts) -> Children {
    let mut children = Children::default();
    for child in facts
        .processes()
        .filter(|&child| !facts.window.has_ended(&facts.recording[child]))
    {
        if let Some(parent) = facts.parent(child) {
            children.entry(parent).or_default().push(child);
        }
    }
    children
}
