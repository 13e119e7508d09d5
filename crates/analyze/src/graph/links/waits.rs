//! Links a wait that names no owner to all who could end it.

use hangprobe_model::{
    Activity, CallClass, Liveness, Prospect, Resource, Role, Scope, ThreadId, ThreadSummary,
    WaitKind,
};

use super::{Linker, Set};
use crate::graph::search::Link;

/// SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCHLD, SIGIO, and the real-time signals that the C library leaves to programs.
const WAKING_SIGNALS: u64 = 1 | 1 << 9 | 1 << 11 | 1 << 13 | 1 << 14 | 1 << 16 | 1 << 28 | !0 << 33;

impl Linker<'_> {
    pub(super) fn link_thread(&mut self, thread: ThreadId, summary: &ThreadSummary) {
        let node = thread.index();
        if self.link_connections(thread, summary) {
            return;
        }
        if summary
            .owned
            .as_deref()
            .is_some_and(|wait| self.link_owners(thread, summary, wait))
        {
            return;
        }
        if self.facts.rank_waits.is_deadlocked(thread) {
            return;
        }
        let own = self.own_liveness(thread, summary);
        let is_helper = matches!(self.facts.role(thread), Role::Helper(_));
        self.graph.raise(
            node,
            if is_helper && !summary.moves_data {
                own.min(Liveness::Pending)
            } else {
                own
            },
        );

        let process = self.facts.process_of(thread);
        let is_main = self.facts.recording[thread].info.is_main;
        let awaits = if !is_main && matches!(self.facts.role(thread), Role::Task(_)) {
            Link::AwaitsForClient
        } else {
            Link::Awaits
        };
        let job = self.job_of[process.index()];
        let awaits_message = summary
            .wait
            .as_ref()
            .is_some_and(|wait| wait.scope == Scope::Any);
        let [workers, threads, transfers, children, family] = [
            Set::Workers,
            Set::Threads,
            Set::Transfers,
            Set::Children,
            Set::Family,
        ]
        .map(|set| self.set(set, process));
        let awaited: &[_] = match summary.activity {
            Activity::Polls | Activity::Spins => &[(workers, awaits), (children, Link::Progress)],
            Activity::Waits(Resource::Ranks) if self.link_peers(thread) => {
                &[(transfers, Link::Progress)]
            }
            // Any thread may send a message, but hardly one besides the main thread joins a collective.
            Activity::Waits(Resource::Ranks) if awaits_message => &[
                (self.ranks(job), Link::Awaits),
                (transfers, Link::Progress),
                (self.side_threads(), Link::Unlikely),
            ],
            Activity::Waits(Resource::Ranks) => {
                &[(self.ranks(job), Link::Awaits), (transfers, Link::Progress)]
            }
            // The kernel may be a collective's.
            Activity::Waits(Resource::Gpu) if job.is_some() => &[(self.ranks(job), Link::Awaits)],
            // No client will come to release a lock that the main thread needs. A helper may hold it.
            Activity::Waits(Resource::Lock) if is_main => {
                &[(workers, Link::AwaitsForClient), (threads, Link::Unlikely)]
            }
            Activity::Waits(Resource::Lock) => &[(workers, awaits), (threads, Link::Unlikely)],
            Activity::Waits(Resource::Team) => &[(workers, awaits)],
            Activity::Waits(Resource::Thread | Resource::Condition) => {
                &[(threads, awaits), (children, Link::Progress)]
            }
            // The same calls wait for a pool of threads.
            Activity::Waits(Resource::Processes) if self.has_tasks[process.index()] => {
                &[(children, Link::Awaits), (workers, Link::Awaits)]
            }
            Activity::Waits(Resource::Processes) => {
                &[(children, Link::Awaits), (workers, Link::Progress)]
            }
            // No work elsewhere will remove a lock file that nobody holds, or make a host answer.
            Activity::Waits(Resource::Peer) if own == Liveness::Dead || has_no_holder(summary) => {
                &[]
            }
            Activity::Waits(Resource::Peer | Resource::OtherNodes) => {
                &[(self.everyone(), Link::Progress)]
            }
            _ => &[],
        };
        awaited
            .iter()
            .for_each(|&(set, link)| self.graph.link(node, set, link));

        if summary.may_be_shared(self.facts.recording) {
            self.graph.link(node, self.everyone(), Link::Progress);
        }
        let is_out_of_sight = match summary.activity {
            Activity::Waits(Resource::Processes) => {
                !self.has_children[process.index()] && !self.has_tasks[process.index()]
            }
            Activity::Waits(Resource::OtherNodes) => {
                !self.facts.jobs.iter().any(|job| job.is_whole)
            }
            _ => false,
        };
        if is_out_of_sight {
            self.graph.leave_sight(node, Liveness::Unknown);
        }
        if summary
            .call
            .as_ref()
            .is_some_and(|call| call.class() == CallClass::FileLock)
        {
            self.graph.leave_sight(node, Liveness::Pending);
        }
        match own {
            Liveness::Dead => self.graph.link(node, family, Link::Beside),
            Liveness::Pending => self.link_to_server_above(thread),
            _ => {}
        }
    }

    /// A server's worker process awaits what the server's clients will ask for.
    pub(super) fn link_to_server_above(&mut self, thread: ThreadId) {
        let process = self.facts.process_of(thread);
        let is_worker =
            self.facts.recording[thread].info.is_main && self.job_of[process.index()].is_none();
        if let Some(parent) = self.facts.parent(process).filter(|_| is_worker) {
            self.graph
                .link(thread.index(), self.set(Set::Workers, parent), Link::Server);
        }
    }

    /// False unless the thread waits for messages of ranks that are known and were sampled.
    fn link_peers(&mut self, thread: ThreadId) -> bool {
        let peers = self.facts.rank_waits.peers(thread);
        for &main in peers {
            let peer = self.facts.process_of(main);
            for (awaited, link) in [
                (main.index(), Link::Awaits),
                (self.set(Set::Workers, peer), Link::Unlikely),
                (self.set(Set::Transfers, peer), Link::Progress),
            ] {
                self.graph.link(thread.index(), awaited, link);
            }
        }
        !peers.is_empty()
    }

    /// What a thread's wait says by itself, before anything that it waits for is looked at.
    fn own_liveness(&self, thread: ThreadId, summary: &ThreadSummary) -> Liveness {
        match summary.activity {
            Activity::Works => Liveness::Working,
            Activity::Advances => Liveness::Advancing,
            Activity::Unclear | Activity::Waits(Resource::Unknown) => Liveness::Unknown,
            // Its clients may be waiting for what that child was to do.
            Activity::Waits(Resource::Clients) if summary.details.death.is_some() => {
                Liveness::Pending
            }
            Activity::Waits(Resource::Peer) if is_host_silent(summary) => Liveness::Dead,
            Activity::Waits(Resource::Ranks) if self.facts.rank_waits.may_be_moving(thread) => {
                Liveness::Pending
            }
            Activity::Sleeps | Activity::Waits(Resource::Clients | Resource::Input)
                if summary.has_stalled_tasks() =>
            {
                Liveness::Pending
            }
            Activity::Waits(Resource::Clients) => Liveness::Idle,
            Activity::Sleeps | Activity::Waits(Resource::Input) => Liveness::Sleeping,
            Activity::Polls
            | Activity::Spins
            | Activity::Waits(Resource::Peer | Resource::OtherNodes) => Liveness::Pending,
            Activity::LoopsForever if self.handles_signals(thread) => Liveness::Pending,
            Activity::Exited | Activity::Stopped | Activity::LoopsForever => Liveness::Dead,
            Activity::Waits(resource) => {
                let is_primitive = matches!(resource, Resource::Thread | Resource::Condition);
                // A pool's idle workers queue at a lock that one of them holds, until the pool has a task.
                let is_shared = summary.may_be_shared(self.facts.recording)
                    && !matches!(self.facts.role(thread), Role::Parked(_));
                let awaits_event = is_primitive || self.is_on_unheld_python_lock(thread, summary);
                let may_end_anyway = is_primitive && summary.has_timeout()
                    || awaits_event && self.handles_signals(thread);
                if summary.has_lasted() && !may_end_anyway && !is_shared {
                    Liveness::Dead
                } else {
                    Liveness::Pending
                }
            }
        }
    }

    /// A `threading.Lock` that no other thread is seen to hold may stand for an event, which a signal handler can set.
    fn is_on_unheld_python_lock(&self, thread: ThreadId, summary: &ThreadSummary) -> bool {
        let latest = self.facts.recording[thread].latest();
        let read = latest.and_then(|it| it.python_wait());
        read.is_some_and(|(wait, details)| {
            wait.kind == WaitKind::PythonLock
                && wait.owners.is_empty()
                && details.likely_holders.is_empty()
                && !summary.details.is_alone_after_fork
        })
    }

    /// A daemon waits like this for the handler of SIGTERM, and a periodic job for that of SIGALRM.
    pub(super) fn handles_signals(&self, thread: ThreadId) -> bool {
        let main = self.facts.main_thread(self.facts.process_of(thread));
        main.and_then(|main| self.facts.recording[main].latest())
            .is_some_and(|sample| {
                sample
                    .caught_signals
                    .is_some_and(|caught| caught & WAKING_SIGNALS != 0)
                    || sample.prospect == Some(Prospect::AwaitsSignal)
            })
    }
}

/// A program that gives the wait a timeout expects to do without the host.
fn is_host_silent(summary: &ThreadSummary) -> bool {
    let mut connections = summary.details.connections.iter();
    summary.details.is_unacknowledged
        && !summary.watches_several()
        && connections.all(|connection| {
            connection.timed == Some(false) && connection.peer_pids().next().is_none()
        })
}

fn has_no_holder(summary: &ThreadSummary) -> bool {
    let lock = summary.details.lock_file.as_ref();
    lock.is_some_and(|lock| {
        lock.holders.as_ref().is_some_and(Vec::is_empty) && lock.shared_file_system.is_none()
    })
}
