//! Which further processes to sample, so that the waits can be followed to their ends.

use std::collections::BTreeSet;
use std::time::Duration;

use hangprobe_model::{
    Activity, ConnectionState, Owner, ProcessId, Recording, Resource, ThreadId, ThreadSummary,
};

use crate::facts::Facts;
use crate::rules::Rules;

/// Whom a process waits for. Some of them may be sampled already.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    /// The holders of locks, the other ends of pipes and sockets, and children, on the waiter's host.
    pub pids: BTreeSet<u32>,
    /// A wait that names nobody may be for its descendants.
    pub descendants: bool,
}

/// For each process that has not got on in the last `window` of the recording.
pub fn awaited(
    recording: &Recording,
    rules: &Rules,
    window: Duration,
) -> Vec<(ProcessId, Awaited)> {
    let facts = Facts::new(recording, rules, Some(window));
    let of_process = |process: ProcessId| {
        let record = &recording[process];
        // A launcher is in the background, but the wait for it goes on to its children.
        let counts = |thread: ThreadId| {
            recording[thread].info.is_main && record.info.followed.is_some()
                || facts.role(thread).background().is_none()
        };
        let is_held_up = |thread: ThreadId| {
            let is_waiting = match facts.activity(thread) {
                Activity::Waits(Resource::Clients | Resource::Input) => false,
                activity => matches!(
                    activity,
                    Activity::Waits(_) | Activity::Polls | Activity::Spins
                ),
            };
            is_waiting && counts(thread) && facts.is_timed(thread)
        };
        let threads = || {
            record
                .live_threads
                .iter()
                .copied()
                .filter(|&thread| is_held_up(thread))
        };
        let is_needed = |thread| record.info.followed.is_some() || facts.role(thread).is_needed();
        let mut awaited = Awaited::default();
        if !record.exited && threads().any(is_needed) {
            (threads().filter_map(|thread| facts.summary(thread)))
                .for_each(|summary| awaited.add(summary));
        }
        (awaited != Awaited::default()).then_some((process, awaited))
    };
    facts.processes().filter_map(of_process).collect()
}

impl Awaited {
    fn add(&mut self, summary: &ThreadSummary) {
        let owners = summary.owned.iter().flat_map(|wait| &wait.owners);
        let holders = summary
            .details
            .lock_file
            .iter()
            .flat_map(|lock| lock.holders.iter().flatten());
        // The owner of a wait for a socket is one that was sampled, perhaps on another node.
        if summary.details.peers.is_empty() {
            self.pids
                .extend(owners.chain(holders).filter_map(Owner::pid));
        }
        if matches!(
            summary.activity,
            Activity::Waits(Resource::Peer | Resource::Processes)
        ) {
            let connections = summary.awaited_connections();
            self.pids
                .extend(connections.flat_map(|connection| connection.peer_pids()));
        }
        let is_in_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
        let opens_fifo = (summary.details.connections.iter())
            .any(|connection| connection.state == ConnectionState::Unopened);
        self.descendants |= match summary.activity {
            _ if summary.owned.is_some() => false,
            Activity::Polls | Activity::Spins => true,
            Activity::Waits(Resource::Processes | Resource::Thread | Resource::Condition) => true,
            // Ray and dask start their workers below the program.
            Activity::Waits(Resource::Peer) => {
                opens_fifo || is_in_runtime && summary.details.lock_file.is_none()
            }
            _ => false,
        };
    }
}
