//! `fork` copies one thread. A lock that another held, and a team that others were in, stay as they were.

use hangprobe_model::{Activity, CallClass, Resource, ThreadId, ThreadSummary};

use crate::facts::Facts;
use crate::rules::Kind;
use crate::turnover::Turnover;

pub(super) fn is_alone(facts: &Facts, thread: ThreadId, summary: &ThreadSummary) -> bool {
    let process = facts.recording.process_of(thread);
    let (Some(fork), Activity::Waits(resource)) = (process.info.fork, summary.activity) else {
        return false;
    };
    let is_in_own_memory = summary.call.as_ref().is_none_or(|call| {
        !call.shared
            && matches!(
                call.class(),
                CallClass::Futex | CallClass::Restarted | CallClass::Sleep
            )
    });
    if !is_in_own_memory || summary.owned.is_some() || facts.role(thread).background().is_some() {
        return false;
    }
    let mut others = process
        .live_threads
        .iter()
        .copied()
        .filter(|&other| other != thread);
    let is_in_team = |thread| {
        facts.summary(thread).is_some_and(|summary| {
            let frames = &facts.recording.catalog[summary.stack].frames;
            frames
                .iter()
                .any(|&frame| facts.reader.is(frame, Kind::Team))
        })
    };
    match resource {
        // A team of one waits for nobody, so the others were there once.
        Resource::Team if is_in_team(thread) => !others.any(is_in_team),
        Resource::Team | Resource::Lock | Resource::Thread | Resource::Condition => {
            fork.parent_threads > Some(1)
                && facts.turnover(facts.process_of(thread)) < Turnover::Users
                && others.all(|other| facts.role(other).background().is_some())
        }
        _ => false,
    }
}
