//! What each wait is a wait for. This file makes the sets of threads, and the others link waits to them.

mod connections;
mod owners;
mod waits;

use hangprobe_model::{Activity, Liveness, ProcessId, Resource, Role, ThreadId, ThreadSummary};
use rustc_hash::{FxHashMap, FxHashSet};

use super::search::{Graph, Link, Node};
use super::tasks::{self, Surroundings};
use crate::facts::Facts;
use crate::turnover::Turnover;

/// Each process has a node for each of these sets of threads.
#[derive(Clone, Copy)]
enum Set {
    /// Its main thread, and all others that are neither helpers nor parked.
    Workers,
    /// Those too.
    Threads,
    /// The helpers that move data.
    Transfers,
    /// The workers of its child processes.
    Children,
    /// Its own workers, and those of all its descendants.
    Family,
}

const SETS: usize = 5;

pub(super) struct Linked {
    pub graph: Graph,
    /// For each thread whose wait has owners: those that were sampled. A process stands as its main thread.
    pub owners: FxHashMap<ThreadId, Vec<ThreadId>>,
}

struct Linker<'a> {
    facts: &'a Facts<'a>,
    graph: Graph,
    owners: FxHashMap<ThreadId, Vec<ThreadId>>,
    /// These three have an entry for each process.
    job_of: Vec<Option<usize>>,
    has_children: Vec<bool>,
    has_tasks: Vec<bool>,
    /// Those that did not wake, and whose children were sampled. A wait for children is not for them.
    idle_fork_servers: FxHashSet<ProcessId>,
}

pub(super) fn link(facts: &Facts) -> Linked {
    let (recording, processes) = (facts.recording, facts.recording.processes.len());
    let graph = Graph::new(recording.threads.len() + SETS * processes + 3 + facts.jobs.len());
    let (job_of, has_children) = (vec![None; processes], vec![false; processes]);
    let has_tasks = facts
        .processes()
        .map(|process| {
            recording[process]
                .live_threads
                .iter()
                .any(|&thread| matches!(facts.role(thread), Role::Task(_)))
        })
        .collect();
    let is_idle = |&server: &ProcessId| {
        let summary = facts
            .main_thread(server)
            .and_then(|main| facts.summary(main));
        summary.is_some_and(|it| matches!(it.activity, Activity::Waits(_)) && !it.woke)
    };
    let fork_servers = facts.processes().filter_map(|it| facts.fork_server_of(it));
    let mut linker = Linker {
        idle_fork_servers: fork_servers.filter(is_idle).collect(),
        facts,
        graph,
        owners: FxHashMap::default(),
        job_of,
        has_children,
        has_tasks,
    };
    linker.link_jobs();
    facts
        .processes()
        .for_each(|process| linker.link_process(process));
    for thread in facts.threads() {
        if let Some(summary) = facts.summary(thread) {
            linker.join_sets(thread, summary);
            linker.link_thread(thread, summary);
            linker.link_tasks(thread, summary);
        }
    }
    Linked {
        graph: linker.graph,
        owners: linker.owners,
    }
}

impl Linker<'_> {
    fn set(&self, set: Set, process: ProcessId) -> Node {
        self.facts.recording.threads.len() + SETS * process.index() + set as usize
    }

    /// The workers of every process.
    fn everyone(&self) -> Node {
        self.facts.recording.threads.len() + SETS * self.facts.recording.processes.len()
    }

    /// The threads that the ranks of a job need; for `None`, those of the processes that are no known rank.
    fn ranks(&self, job: Option<usize>) -> Node {
        self.everyone() + 2 + job.map_or(0, |job| job + 1)
    }

    /// The user's threads that run beside the needed ones, in any rank.
    fn side_threads(&self) -> Node {
        self.everyone() + 1
    }

    fn link_jobs(&mut self) {
        let recording = self.facts.recording;
        for (index, job) in self.facts.jobs.iter().enumerate() {
            job.ranks
                .iter()
                .for_each(|&(_, process)| self.job_of[process.index()] = Some(index));
            if !job.is_whole {
                self.graph
                    .leave_sight(self.ranks(Some(index)), Liveness::Pending);
                // A rank that was sampled may not have been known for one.
                self.graph
                    .link(self.ranks(Some(index)), self.ranks(None), Link::Progress);
            }
        }
        if !recording.whole_job || !recording.unreached.is_empty() {
            self.graph.leave_sight(self.ranks(None), Liveness::Pending);
        }
    }

    fn link_process(&mut self, process: ProcessId) {
        let (workers, family) = (
            self.set(Set::Workers, process),
            self.set(Set::Family, process),
        );
        self.graph
            .link(self.set(Set::Threads, process), workers, Link::Awaits);
        self.graph.link(family, workers, Link::Progress);
        self.count_unseen_threads(process);
        if !self.facts.is_outside_job(process) {
            self.graph.link(self.everyone(), workers, Link::Progress);
        }
        if let Some(parent) = self.facts.parent(process)
            && !self.idle_fork_servers.contains(&process)
        {
            self.has_children[parent.index()] |=
                !self.facts.window.has_ended(&self.facts.recording[process]);
            self.graph
                .link(self.set(Set::Children, parent), workers, Link::Awaits);
            self.graph
                .link(self.set(Set::Family, parent), family, Link::Progress);
        }
    }

    /// Where threads come and go, one may be alive that the last sample does not show.
    fn count_unseen_threads(&mut self, process: ProcessId) {
        let set = match self.facts.turnover(process) {
            Turnover::None => return,
            Turnover::Helpers => Set::Threads,
            Turnover::Users => {
                if self.job_of[process.index()].is_some() {
                    self.graph.raise(self.side_threads(), Liveness::Pending);
                }
                Set::Workers
            }
        };
        self.graph.raise(self.set(set, process), Liveness::Pending);
    }

    fn link_tasks(&mut self, thread: ThreadId, summary: &ThreadSummary) {
        let Some(judged) = &summary.tasks else { return };
        let process = self.facts.process_of(thread);
        let around = Surroundings {
            thread: thread.index(),
            family: [Set::Workers, Set::Children].map(|set| self.set(set, process)),
            everyone: self.everyone(),
            thread_with: |tid| Some(self.facts.thread_with(process, tid)?.index()),
        };
        tasks::link(&mut self.graph, summary, judged, around);
    }

    fn join_sets(&mut self, thread: ThreadId, summary: &ThreadSummary) {
        let (process, role) = (self.facts.process_of(thread), self.facts.role(thread));
        let is_main = self.facts.recording[thread].info.is_main;
        if summary.activity == Activity::Exited {
            return;
        }
        let file = summary.call.as_ref().and_then(|call| call.file.as_ref());
        let reads_input = summary.activity == Activity::Waits(Resource::Input)
            && file.is_some()
            && role.background().is_none();
        let (set, link) = match role {
            _ if reads_input => (Set::Workers, Link::AwaitsInput),
            _ if is_main => (Set::Workers, Link::Awaits),
            Role::Main | Role::Task(_) => (Set::Workers, Link::Awaits),
            Role::Waiter | Role::Other => (Set::Workers, Link::Maybe),
            Role::Parked(_) | Role::Helper(_) => (Set::Threads, Link::Maybe),
        };
        self.graph
            .link(self.set(set, process), thread.index(), link);
        if matches!(role, Role::Waiter | Role::Other) && self.job_of[process.index()].is_some() {
            self.graph
                .link(self.side_threads(), thread.index(), Link::Maybe);
        }
        if summary.moves_data && matches!(role, Role::Helper(_)) {
            self.graph.link(
                self.set(Set::Transfers, process),
                thread.index(),
                Link::Progress,
            );
        }
        if matches!(role, Role::Main | Role::Task(_))
            && self.facts.recording[process]
                .info
                .rank
                .as_ref()
                .is_none_or(|rank| !rank.helper)
        {
            // A rank's pool may run anything, so beside its main thread a task is not known to be awaited.
            let link = if is_main { Link::Awaits } else { Link::Beside };
            self.graph.link(
                self.ranks(self.job_of[process.index()]),
                thread.index(),
                link,
            );
        }
    }
}
