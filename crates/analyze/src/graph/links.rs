//! What each wait is a wait for.

use hangprobe_model::{
    Activity, CallClass, Liveness, Owner, ProcessId, Prospect, Resource, Role, Scope, ThreadId,
    ThreadSummary, Wait, WaitKind,
};
use rustc_hash::FxHashMap;

use super::search::{Graph, Link, Node};
use crate::facts::Facts;

/// SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCHLD, SIGIO, and the real-time signals that the C library leaves to programs.
const WAKING_SIGNALS: u64 = 1 | 1 << 9 | 1 << 11 | 1 << 13 | 1 << 14 | 1 << 16 | 1 << 28 | !0 << 33;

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
    by_tid: FxHashMap<(ProcessId, u32), ThreadId>,
    /// These three have an entry for each process.
    job_of: Vec<Option<usize>>,
    has_children: Vec<bool>,
    has_tasks: Vec<bool>,
}

pub(super) fn link(facts: &Facts) -> Linked {
    let (recording, processes) = (facts.recording, facts.recording.processes.len());
    let live = facts.threads().filter(|&thread| !recording[thread].exited);
    let by_tid = live
        .filter_map(|thread| {
            Some((
                (facts.process_of(thread), recording[thread].info.tid?),
                thread,
            ))
        })
        .collect();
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
    let mut linker = Linker {
        facts,
        graph,
        owners: FxHashMap::default(),
        by_tid,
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
        self.graph.link(self.everyone(), workers, Link::Progress);
        if let Some(parent) = self.facts.parent(process) {
            self.has_children[parent.index()] |=
                !self.facts.window.has_ended(&self.facts.recording[process]);
            self.graph
                .link(self.set(Set::Children, parent), workers, Link::Awaits);
            self.graph
                .link(self.set(Set::Family, parent), family, Link::Progress);
        }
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

    fn link_thread(&mut self, thread: ThreadId, summary: &ThreadSummary) {
        let node = thread.index();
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
        match (own, self.facts.parent(process)) {
            (Liveness::Dead, _) => self.graph.link(node, family, Link::Beside),
            // A server's worker process awaits what the server's clients will ask for.
            (Liveness::Pending, Some(parent)) if is_main && job.is_none() => {
                self.graph
                    .link(node, self.set(Set::Workers, parent), Link::Server)
            }
            _ => {}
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
            Activity::Waits(Resource::Clients) if summary.has_lost_child() => Liveness::Pending,
            Activity::Waits(Resource::Clients) => Liveness::Idle,
            Activity::Sleeps | Activity::Waits(Resource::Input) => Liveness::Sleeping,
            Activity::Polls
            | Activity::Spins
            | Activity::Waits(Resource::Peer | Resource::OtherNodes) => Liveness::Pending,
            Activity::LoopsForever if self.handles_signals(thread) => Liveness::Pending,
            Activity::Exited | Activity::Stopped | Activity::LoopsForever => Liveness::Dead,
            Activity::Waits(resource) => {
                let is_primitive = matches!(resource, Resource::Thread | Resource::Condition);
                let may_end_anyway = is_primitive && has_timeout(summary)
                    || resource == Resource::Condition && self.handles_signals(thread);
                if summary.has_lasted()
                    && !may_end_anyway
                    && !summary.may_be_shared(self.facts.recording)
                {
                    Liveness::Dead
                } else {
                    Liveness::Pending
                }
            }
        }
    }

    /// A daemon waits like this for the handler of SIGTERM, and a periodic job for that of SIGALRM.
    fn handles_signals(&self, thread: ThreadId) -> bool {
        let main = self.facts.main_thread(self.facts.process_of(thread));
        main.and_then(|main| self.facts.recording[main].latest())
            .is_some_and(|sample| {
                sample
                    .caught_signals
                    .is_some_and(|caught| caught & WAKING_SIGNALS != 0)
                    || sample.prospect == Some(Prospect::AwaitsSignal)
            })
    }

    /// False for a wait that its owners say nothing about.
    fn link_owners(&mut self, thread: ThreadId, summary: &ThreadSummary, wait: &Wait) -> bool {
        let (facts, node, process) = (self.facts, thread.index(), self.facts.process_of(thread));
        let own_pid = facts.recording[process].info.pid;
        // A dump knows its threads' ids, and perhaps not its own.
        let sampled = |pid| {
            if own_pid.is_none_or(|own| own == pid) {
                Some(process)
            } else {
                facts.process_beside(process, pid)
            }
        };
        let is_users = |owner: &Owner| match owner {
            Owner::Process { pid, .. } => sampled(*pid)
                .and_then(|writer| facts.main_thread(writer))
                .is_some_and(|main| facts.role(main).background().is_none()),
            _ => true,
        };
        if summary.activity == Activity::Waits(Resource::Input) && !wait.owners.iter().any(is_users)
        {
            return false;
        }
        let mut owners = Vec::new();
        for owner in &wait.owners {
            let found = match *owner {
                Owner::Exited { .. } => continue,
                // The thread that forked goes on as the child's main thread, and may yet unlock what it held.
                Owner::LeftInParent { .. } => {
                    facts
                        .main_thread(process)
                        .into_iter()
                        .for_each(|heir| self.graph.link(node, heir.index(), Link::Awaits));
                    continue;
                }
                Owner::Thread { pid, tid } => {
                    let owner =
                        sampled(pid).and_then(|other| self.by_tid.get(&(other, tid)).copied());
                    // Threads are read one after another, so the GIL may seem to be with one that waits for it.
                    let awaits_gil = |owner| {
                        facts
                            .summary(owner)
                            .is_some_and(|owner| owner.owned.is_some() && owner.awaits_gil)
                    };
                    owner
                        .filter(|&owner| wait.kind != WaitKind::Gil || !awaits_gil(owner))
                        .map(|owner| (owner.index(), Some(owner)))
                }
                Owner::Process { pid, .. } => sampled(pid).map(|other| {
                    // Any other thread of its own might serve a pipe, which makes no cycle.
                    (
                        self.set(Set::Workers, other),
                        facts.main_thread(other).filter(|_| other != process),
                    )
                }),
            };
            match found {
                Some((awaited, owner)) => {
                    self.graph.link(node, awaited, Link::Awaits);
                    if let Some(child) = owner.filter(|_| wait.kind == WaitKind::Child) {
                        self.graph.link(node, child.index(), Link::Child);
                    }
                    owners.extend(owner);
                }
                None => self.graph.leave_sight(node, Liveness::Unknown),
            }
        }
        // A write ends only once all of it has been taken, however steadily the reader takes it.
        let has_read = |&owner: &ThreadId| {
            facts
                .summary(owner)
                .and_then(|owner| owner.used)
                .is_some_and(|used| used.bytes_read > 0)
        };
        if wait.kind == WaitKind::PipeWrite
            && owners
                .iter()
                .any(|owner| has_read(owner) && facts.role(*owner).is_needed())
        {
            self.graph.raise(node, Liveness::Advancing);
        }
        // Any process may yet open a FIFO, and a writer's signal handler may write to a pipe.
        let is_pipe = matches!(wait.kind, WaitKind::PipeRead | WaitKind::PipeWrite);
        let is_fifo = is_pipe
            && wait
                .object
                .as_ref()
                .is_some_and(|name| name.starts_with('/'));
        let mut writers = owners
            .iter()
            .copied()
            .chain(owners.is_empty().then_some(thread));
        if is_fifo
            || wait.kind == WaitKind::PipeRead && writers.any(|writer| self.handles_signals(writer))
        {
            self.graph.raise(node, Liveness::Pending);
        } else if wait.kind != WaitKind::Gil && has_timeout(summary) || is_pipe && owners.is_empty()
        {
            self.graph.raise(node, Liveness::Dead);
            self.graph
                .link(node, self.set(Set::Family, process), Link::Beside);
        }
        self.owners.insert(thread, owners);
        true
    }
}

/// A futex wait shows as `restart_syscall` only if it has a timeout.
fn has_timeout(summary: &ThreadSummary) -> bool {
    summary
        .call
        .as_ref()
        .is_some_and(|call| call.timed == Some(true) || call.class() == CallClass::Restarted)
}
