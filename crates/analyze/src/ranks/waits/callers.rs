//! Which thread of a rank is in a call to other ranks, and how much is known of that.

use hangprobe_model::{
    Activity, Job, Operation, Owner, ProcessId, RankCall, Resource, Role, Scope, ThreadId,
    ThreadSummary, WaitKind,
};

use super::messages::named_peer;
use crate::facts::Facts;
use crate::turnover::Turnover;

#[derive(Clone, Copy)]
pub enum RankState<'a> {
    Calls(Caller<'a>),
    /// It is in `MPI_Finalize`, and will take part in nothing more.
    Finished,
    /// It waits for ranks or a GPU, in a call whose arguments were not read.
    WaitsUnread,
    /// It is in no such call.
    Outside,
}

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub thread: ThreadId,
    pub call: &'a RankCall,
    /// The call was seen to last, and nothing else in the process could act for the rank meanwhile.
    pub is_committed: bool,
}

pub fn state<'a>(
    facts: &'a Facts,
    job: &Job,
    (number, process): (u32, ProcessId),
) -> RankState<'a> {
    let threads = facts.recording[process].live_threads.iter();
    let threads = threads.filter_map(|&thread| Some((thread, facts.summary(thread)?)));
    let users = threads
        .clone()
        .filter(|&(thread, _)| facts.role(thread).background().is_none());
    let waiter = users
        .clone()
        .filter(|(_, summary)| {
            matches!(
                summary.activity,
                Activity::Waits(Resource::Ranks | Resource::Gpu)
            )
        })
        .min_by_key(|&(thread, _)| *facts.role(thread) != Role::Main);
    // A handler that never returns may stand on top of the call.
    let Some((thread, summary)) = waiter.filter(|(_, summary)| summary.crash.is_none()) else {
        return RankState::Outside;
    };
    let wait = summary.wait.as_ref();
    if wait.is_some_and(|wait| wait.scope == Scope::Finalize) {
        return RankState::Finished;
    }
    let is_usable = |call: &&RankCall| {
        let fits = |operation| fits_job(operation, number, job);
        !call.operations.is_empty() && call.operations.iter().all(fits)
    };
    let Some(call) = summary.rank_call.as_deref().filter(is_usable) else {
        return RankState::WaitsUnread;
    };
    let tid = facts.recording[thread].info.tid;
    let is_alone = facts.turnover(process) < Turnover::Users
        && (users.clone()).all(|(other, summary)| other == thread || only_awaits(summary, tid));
    // A loop around a test may give up, or test other things too.
    let blocks = !call.on_device && !call.is_indirect && wait.is_some_and(|wait| !wait.polls);
    RankState::Calls(Caller {
        thread,
        call,
        is_committed: blocks
            && facts.is_timed(thread)
            && summary.has_lasted()
            && is_alone
            && !threads.clone().any(|(_, summary)| summary.moves_data),
    })
}

/// Whether a thread can do nothing until its team, or the thread with that id, has got on.
fn only_awaits(summary: &ThreadSummary, tid: Option<u32>) -> bool {
    let is_timed = summary
        .call
        .as_ref()
        .is_some_and(|call| call.timed != Some(false));
    let joins_it = summary.owned.as_ref().is_some_and(|wait| {
        let is_it =
            matches!(wait.owners[..], [Owner::Thread { tid: owner, .. }] if Some(owner) == tid);
        wait.kind == WaitKind::Join && is_it && !is_timed
    });
    summary.has_lasted() && (joins_it || summary.activity == Activity::Waits(Resource::Team))
}

/// False where the library numbers its ranks in another way than the launcher, as after `MPI_Comm_spawn`.
fn fits_job(operation: &Operation, number: u32, job: &Job) -> bool {
    let members = (operation.communicator.as_ref()).and_then(|it| it.members.as_ref());
    let highest = members
        .and_then(|members| members.last())
        .max(named_peer(operation));
    members.is_none_or(|members| members.contains(number))
        && highest.zip(job.size).is_none_or(|(rank, size)| rank < size)
}
