//! Finds the sampled processes at the other end of a thread's connections, on its own node or another.

use std::sync::Arc;

use hangprobe_model::{
    Activity, CallClass, Connection, ConnectionState, Direction, Ends, FileKind, Observation,
    OpenFile, Owner, ProcessId, Resource, Role, ThreadId, ThreadSummary, Wait, WaitKind,
};
use rustc_hash::FxHashMap;

use super::{Children, change};
use crate::facts::Facts;

/// One end of a connection, in a form that its peer can work out too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End<'a> {
    /// An address that does not leave its host means something else on each.
    Tcp(Ends, Option<&'a str>),
    Unix(u64, Option<&'a str>),
}

#[derive(Default)]
struct Index<'a> {
    /// The threads that read or write one socket, and wait for nothing else.
    blocked: FxHashMap<End<'a>, (ThreadId, Direction)>,
    /// The processes that have an end whose peer is on another host.
    holders: FxHashMap<End<'a>, Vec<ProcessId>>,
}

struct Found {
    peers: Vec<ProcessId>,
    counterpart: Option<ThreadId>,
    thread: Option<ThreadId>,
    wait: Option<Wait>,
}

pub(super) fn add(facts: &mut Facts, children: &Children) {
    let index = Index::new(facts);
    let found = |thread| Some((thread, find(facts, &index, children, thread)?));
    let all: Vec<_> = facts.threads().filter_map(found).collect();
    for (thread, found) in all {
        change(facts, thread, |summary| {
            summary.activity = Activity::Waits(Resource::Peer);
            summary.owned = found.wait.map(Arc::new);
            summary.details.peers = found.peers;
            summary.details.counterpart = found.counterpart;
            summary.details.peer_thread = found.thread;
        });
    }
}

/// This end and the other.
fn ends<'a>(facts: &Facts<'a>, thread: ThreadId, connection: &Connection) -> Option<[End<'a>; 2]> {
    let host = facts.recording.process_of(thread).info.host.as_deref();
    if let Some(ends) = connection.ends {
        let host = host.filter(|_| ends.are_on_one_host());
        return Some([ends, ends.reversed()].map(|ends| End::Tcp(ends, host)));
    }
    Some(connection.inodes?.map(|inode| End::Unix(inode, host)))
}

/// The one socket that the thread waits on, and which way.
fn sole_socket(summary: &ThreadSummary) -> Option<(&Connection, Direction)> {
    let [only] = &summary.details.connections[..] else {
        return None;
    };
    let is_waiting = matches!(
        summary.activity,
        Activity::Waits(Resource::Peer | Resource::Clients)
    );
    let is_open = only.file.kind == FileKind::Socket && only.state == ConnectionState::Open;
    (is_waiting && is_open && !summary.watches_several()).then_some((only, only.direction?))
}

impl<'a> Index<'a> {
    fn new(facts: &Facts<'a>) -> Self {
        let mut index = Self::default();
        for process in facts.processes() {
            let record = &facts.recording[process];
            if facts.window.has_ended(record) || facts.is_barely_seen(process) {
                continue;
            }
            let mut hold = |end| index.holders.entry(end).or_default().push(process);
            (record.accepted.iter()).for_each(|&ends| hold(End::Tcp(ends, None)));
            for &thread in &record.live_threads {
                let Some((connection, direction)) = facts.summary(thread).and_then(sole_socket)
                else {
                    continue;
                };
                if let Some([own, _]) = ends(facts, thread, connection) {
                    index.blocked.insert(own, (thread, direction));
                    hold(own);
                }
            }
        }
        index
    }

    /// Two network namespaces on one host may use the same addresses, so the kernel's word comes first.
    fn peers(
        &self,
        facts: &Facts<'a>,
        thread: ThreadId,
        connection: &Connection,
    ) -> Vec<ProcessId> {
        let process = facts.process_of(thread);
        if connection.peers.is_some() || connection.ends.is_none_or(Ends::are_on_one_host) {
            let sampled = connection
                .peer_pids()
                .filter_map(|pid| facts.process_beside(process, pid));
            return sampled
                .filter(|&peer| !facts.is_barely_seen(peer))
                .collect();
        }
        let holders =
            ends(facts, thread, connection).and_then(|[_, other]| self.holders.get(&other));
        holders.cloned().unwrap_or_default()
    }
}

fn find<'a>(
    facts: &Facts<'a>,
    index: &Index<'a>,
    children: &Children,
    thread: ThreadId,
) -> Option<Found> {
    let summary = facts
        .summary(thread)
        .filter(|summary| summary.owned.is_none())?;
    let awaited: Vec<_> = summary.awaited_connections().collect();
    let peers = awaited
        .iter()
        .flat_map(|connection| index.peers(facts, thread, connection));
    let mut peers: Vec<_> = peers.collect();
    peers.sort_unstable();
    peers.dedup();
    let counterpart = sole_socket(summary).and_then(|(connection, direction)| {
        let [_, other_end] = ends(facts, thread, connection)?;
        let &(other, theirs) = index.blocked.get(&other_end)?;
        (theirs == direction && peers.contains(&facts.process_of(other))).then_some(other)
    });
    let process = facts.process_of(thread);
    let mut others = peers.iter().filter(|&&peer| peer != process);
    let (first, second) = (others.next().copied(), others.next());
    let awaits_peers = match summary.activity {
        Activity::Waits(Resource::Peer) => !peers.is_empty(),
        // A child that has ended may have left its output open in a process of its own.
        Activity::Waits(Resource::Processes) => first.is_some() && !children.contains_key(&process),
        // A server that reads from a client awaits a request, unless that client awaits the reply.
        _ => counterpart.is_some(),
    };
    if !awaits_peers {
        return None;
    }
    let is_at_every_end = |peer: &ProcessId| {
        (awaited.iter()).all(|connection| index.peers(facts, thread, connection).contains(peer))
    };
    let only = first.filter(|peer| second.is_none() && is_at_every_end(peer));
    let peer_thread = counterpart.or_else(|| thread_to_act(facts, thread, only?));
    // An event loop may be waiting for a timer, so it makes no cycle with a peer that awaits it.
    let peer_thread = peer_thread.filter(|&other| {
        !summary.watches_several() || facts.activity(other) != Activity::Waits(Resource::Peer)
    });
    let wait = peer_thread.and_then(|owner| wait_for(facts, awaited.first()?, owner));
    Some(Found {
        peers,
        counterpart,
        thread: peer_thread.filter(|_| wait.is_some()),
        wait,
    })
}

fn wait_for(facts: &Facts, connection: &Connection, owner: ThreadId) -> Option<Wait> {
    let kind = match (connection.file.kind, connection.direction) {
        (FileKind::Pipe, Some(Direction::Write)) => WaitKind::PipeWrite,
        (FileKind::Pipe, _) => WaitKind::PipeRead,
        (_, Some(Direction::Write)) => WaitKind::SocketWrite,
        _ => WaitKind::SocketRead,
    };
    Some(Wait {
        kind,
        object: Some(connection.file.name.clone()),
        owners: vec![Owner::Thread {
            pid: facts.recording.process_of(owner).info.pid?,
            tid: facts.recording[owner].info.tid?,
        }],
    })
}

/// `None` where several threads of `peer` might be the one, or where it only awaits clients.
fn thread_to_act(facts: &Facts, waiter: ThreadId, peer: ProcessId) -> Option<ThreadId> {
    let is_above = facts
        .ancestors(facts.process_of(waiter))
        .any(|above| above == peer);
    let may_work_for_others =
        facts.recording[peer].info.is_outside_job() && serves_others(facts, peer);
    let is_candidate = |&thread: &ThreadId| {
        let Some(summary) = facts.summary(thread) else {
            return false;
        };
        let is_main = facts.recording[thread].info.is_main;
        match summary.activity {
            _ if facts.role(thread).background().is_some() && !is_main => false,
            Activity::Exited
            | Activity::Waits(Resource::Clients | Resource::Input | Resource::Unknown) => false,
            // It waits for the waiter, which then is the end of the chain.
            Activity::Waits(Resource::Processes) if is_above && summary.owned.is_none() => false,
            Activity::Works | Activity::Advances | Activity::Unclear => !may_work_for_others,
            Activity::Waits(Resource::Lock | Resource::Kernel | Resource::Gpu | Resource::Peer) => {
                true
            }
            // Beside a main thread that awaits clients, this may be a heartbeat.
            _ => {
                is_main && !serves_others(facts, peer)
                    || matches!(facts.reader.read(summary.stack).role, Some(Role::Task(_)))
            }
        }
    };
    let live = facts.recording[peer].live_threads.iter().copied();
    let candidates: Vec<_> = live.filter(is_candidate).collect();
    match candidates[..] {
        [only] => Some(only),
        _ => facts
            .main_thread(peer)
            .filter(|main| candidates.contains(main)),
    }
}

/// Whether it was seen to wait for new clients, so that its work may be for any of them.
pub(crate) fn serves_others(facts: &Facts, process: ProcessId) -> bool {
    let awaits_clients = |seen: &Observation| {
        seen.call.as_deref().is_some_and(|call| {
            let mut files = call.watched.iter().flatten().chain(&call.file);
            call.class() == CallClass::Accept || files.any(OpenFile::admits_clients)
        })
    };
    (facts.recording[process].live_threads.iter()).any(|&thread| {
        facts.activity(thread) == Activity::Waits(Resource::Clients)
            || facts.recent(thread).iter().any(awaits_clients)
    })
}
