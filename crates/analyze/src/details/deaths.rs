//! Finds a death that would explain a wait. A failed child that nobody collected is often just that.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{
    Activity, Connection, DeadChild, Death, FileKind, IdlePool, Losses, Owner, ProcessId, Resource,
    Role, ThreadId, ThreadSummary, WaitKind,
};

use super::Children;
use crate::facts::Facts;

/// A pool starts its workers one right after another. One that came this much later stands out.
const LEAST_DELAY: Duration = Duration::from_millis(500);
const DELAY_PER_SPREAD: u32 = 10;

pub(super) fn explaining(
    facts: &Facts,
    thread: ThreadId,
    summary: &ThreadSummary,
    idle_pool: Option<IdlePool>,
    children: &Children,
) -> Option<Death> {
    let Activity::Waits(resource) = summary.activity else {
        return None;
    };
    if facts.role(thread).background().is_some() {
        return None;
    }
    let process = facts.process_of(thread);
    let is_shared =
        summary.call.as_ref().is_some_and(|call| call.shared) && summary.owned.is_none();
    let awaits_pool = resource == Resource::Processes && summary.owned.is_none();
    if let Some(child) = dead_child(facts, process) {
        let explains = match resource {
            Resource::Clients => {
                child.end.is_violent() || summary.unanswered_clients().next().is_some()
            }
            Resource::Peer if is_on_childs_channel(facts, thread, summary) => true,
            Resource::Peer => child.end.is_violent() && may_await_child(summary),
            _ => awaits_pool || is_shared,
        };
        if explains {
            return Some(Death::Child(child.clone()));
        }
    }
    if is_shared {
        return dead_child(facts, facts.parent(process)?)
            .cloned()
            .map(Death::Sibling);
    }
    // Some pools replace each worker after so many tasks, which loses none.
    idle_pool?;
    let fork_server =
        (children.get(&process)?.iter()).find_map(|&child| facts.fork_server_of(child));
    let mut parents = [process].into_iter().chain(fork_server);
    parents.find_map(|parent| {
        losses_of(facts, parent)?
            .replaced_child
            .map(Death::Replaced)
    })
}

/// Kills by the out-of-memory killer are of interest only to a wait for other processes.
pub(super) fn losses(
    facts: &Facts,
    thread: ThreadId,
    summary: &ThreadSummary,
    death: Option<&Death>,
) -> Option<Arc<Losses>> {
    let awaits_others = matches!(
        summary.activity,
        Activity::Waits(Resource::Processes | Resource::Ranks)
    ) || death.is_some();
    awaits_others.then(|| losses_of(facts, facts.process_of(thread)).cloned())?
}

fn dead_child<'a>(facts: &'a Facts, process: ProcessId) -> Option<&'a DeadChild> {
    facts
        .summary(facts.main_thread(process)?)?
        .details
        .dead_child
        .as_ref()
}

fn losses_of<'a>(facts: &Facts<'a>, process: ProcessId) -> Option<&'a Arc<Losses>> {
    facts.recording[facts.main_thread(process)?]
        .latest()?
        .losses
        .as_ref()
}

/// A pipe or a pair of sockets whose other end only the process itself still has.
fn is_on_childs_channel(facts: &Facts, thread: ThreadId, summary: &ThreadSummary) -> bool {
    let own_pid = facts.recording.process_of(thread).info.pid;
    let are_own =
        |owners: &[Owner]| !owners.is_empty() && owners.iter().all(|owner| owner.pid() == own_pid);
    match (&summary.owned, &summary.details.connections[..]) {
        (Some(wait), _) => {
            matches!(wait.kind, WaitKind::PipeRead | WaitKind::PipeWrite) && are_own(&wait.owners)
        }
        (None, [only]) => only.ends.is_none() && only.peers.as_deref().is_some_and(are_own),
        _ => false,
    }
}

/// Nothing shows that the wait is for someone else.
fn may_await_child(summary: &ThreadSummary) -> bool {
    let is_socket = |connection: &Connection| connection.file.kind == FileKind::Socket;
    summary.owned.is_none() && !summary.awaited_connections().any(is_socket)
}

pub(super) fn idle_pool(
    facts: &Facts,
    thread: ThreadId,
    summary: &ThreadSummary,
    children: &Children,
) -> Option<IdlePool> {
    if summary.activity != Activity::Waits(Resource::Processes) || summary.owned.is_some() {
        return None;
    }
    let mut workers = Vec::new();
    for &child in children.get(&facts.process_of(thread))? {
        match facts.role(facts.main_thread(child)?) {
            Role::Parked(_) => workers.push(&facts.recording[child].info),
            Role::Helper(_) => {}
            _ => return None,
        }
    }
    workers.sort_by_key(|worker| worker.started);
    let (last, others) = workers.split_last()?;
    let latecomer = || {
        let (first, before) = (others.first()?.started?, others.last()?.started?);
        let delay = last.started? - before;
        (delay > LEAST_DELAY.max((before - first).saturating_mul(DELAY_PER_SPREAD)))
            .then_some((last.pid?, delay))
    };
    Some(IdlePool {
        workers: workers.len(),
        latecomer: latecomer(),
    })
}
