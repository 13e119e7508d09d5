//! Follows who waits for whom, to learn the best that each thread can hope for.

use std::sync::Arc;

use hangprobe_model::{Owner, ProcessId, Proof, Prospect, Recording, ThreadId, Wait, WaitKind};
use rustc_hash::FxHashMap;

use crate::conduct::{Situation, ThreadSummary};
use crate::rules::Kind;
use crate::teams::{is_of_future, is_openmp};

/// Worst first. A wait that any of several can end has the best outlook among theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Liveness {
    Deadlocked,
    Stuck,
    Timer,
    Input,
    Listens,
    Unsure,
    Outside,
    Moving,
}

/// How a waiter's outlook follows from that of the one it waits for.
#[derive(Clone, Copy)]
enum Link {
    Same,
    /// To sleep or read for so long with a lock held, or with a full pipe unread, is itself the fault.
    Held,
    /// A timer among the threads that might end a wait is most likely a heartbeat's.
    Maybe,
}

impl Link {
    fn pass(self, outlook: Liveness) -> Liveness {
        match (self, outlook) {
            (Self::Held, Liveness::Timer | Liveness::Input) | (Self::Maybe, Liveness::Timer) => {
                Liveness::Stuck
            }
            _ => outlook,
        }
    }
}

pub(crate) struct WaitGraph {
    /// These three have an entry for each thread.
    pub outlooks: Vec<Liveness>,
    /// The thread that it waits for.
    pub next: Vec<Option<ThreadId>>,
    /// Where its chain of waits ends, or the first thread of the cycle that it runs into.
    pub roots: Vec<ThreadId>,
    /// Each in the order of its waits.
    pub cycles: FxHashMap<ThreadId, Vec<ThreadId>>,
}

type Host = Option<Arc<str>>;

/// Besides the threads, each process has a node for each of these sets of its threads.
#[derive(Clone, Copy)]
enum Any {
    Thread,
    /// All but those that may be heartbeats.
    Worker,
    /// Those too that keep time and then go on to signal.
    Waker,
    /// And those that go on to set a flag.
    Writer,
    /// And those that keep time inside an OpenMP region.
    Teammate,
    /// Or inside the task of a future.
    Task,
}

const SETS: usize = 6;

struct Builder<'a> {
    recording: &'a Recording,
    conducts: &'a [Option<ThreadSummary<'a>>],
    processes: FxHashMap<(&'a Host, u32), ProcessId>,
    children: FxHashMap<(&'a Host, u32), Vec<ProcessId>>,
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    outlooks: Vec<Liveness>,
    /// For each node, those that wait for it.
    waiters: Vec<Vec<(usize, Link)>>,
    via: Vec<Option<usize>>,
}

pub(crate) fn follow_waits(recording: &Recording, conducts: &[Option<ThreadSummary>]) -> WaitGraph {
    let nodes = recording.threads.len() + SETS * recording.processes.len();
    let mut builder = Builder {
        recording,
        conducts,
        processes: FxHashMap::default(),
        children: FxHashMap::default(),
        threads: FxHashMap::default(),
        outlooks: vec![Liveness::Deadlocked; nodes],
        waiters: vec![Vec::new(); nodes],
        via: vec![None; nodes],
    };
    builder.index();
    (0..recording.processes.len())
        .for_each(|index| builder.link_process(ProcessId::from_index(index)));
    builder.settle();

    let count = recording.threads.len();
    let thread_at = |node: usize| {
        if node < count {
            Some(node)
        } else {
            builder.via[node]
        }
    };
    let next: Vec<_> = (0..count)
        .map(|at| {
            builder.via[at]
                .and_then(thread_at)
                .map(ThreadId::from_index)
        })
        .collect();
    let (roots, cycles) = find_roots(&next);
    builder.outlooks.truncate(count);
    WaitGraph {
        outlooks: builder.outlooks,
        next,
        roots,
        cycles,
    }
}

impl Builder<'_> {
    fn index(&mut self) {
        for (index, process) in self
            .recording
            .processes
            .iter()
            .enumerate()
            .filter(|(_, process)| !process.exited)
        {
            let (id, info) = (ProcessId::from_index(index), &process.info);
            self.processes
                .extend(info.pid.map(|pid| ((&info.host, pid), id)));
            if let Some(parent) = info.parent_pid {
                self.children
                    .entry((&info.host, parent))
                    .or_default()
                    .push(id);
            }
            let tids = process
                .live_threads
                .iter()
                .filter_map(|&thread| Some(((id, self.recording[thread].info.tid?), thread)));
            self.threads.extend(tids);
        }
    }

    fn any(&self, set: Any, process: ProcessId) -> usize {
        self.recording.threads.len() + SETS * process.index() + set as usize
    }

    fn link(&mut self, waiter: usize, owner: usize, link: Link) {
        self.waiters[owner].push((waiter, link));
    }

    fn link_process(&mut self, process: ProcessId) {
        let (conducts, catalog) = (self.conducts, &self.recording.catalog);
        let live = self.recording[process].live_threads.iter();
        let live: Vec<_> = live
            .filter_map(|id| Some((id.index(), conducts[id.index()].as_ref()?)))
            .collect();
        let is_blocked = |conduct: &ThreadSummary| {
            matches!(
                conduct.situation,
                Situation::Waits(Kind::Condition | Kind::Lock) | Situation::FullPipe
            )
        };
        let blocked_worker = live
            .iter()
            .find(|(_, conduct)| is_blocked(conduct))
            .map(|&(node, _)| node);
        let unparked = live
            .iter()
            .filter(|(_, conduct)| conduct.situation != Situation::Parked)
            .count();
        for &(node, conduct) in &live {
            use Situation::*;
            let proof = conduct.evidence.map(|evidence| evidence.proof);
            if !matches!(conduct.situation, Parked | Paused | Exited) {
                self.link(self.any(Any::Thread, process), node, Link::Same);
            }
            if !matches!(conduct.situation, Parked | Paused | Exited | Timer | Paced) {
                self.link(self.any(Any::Worker, process), node, Link::Maybe);
            }
            if matches!(conduct.situation, Timer | Paced) {
                match conduct.prospect {
                    Some(Prospect::Wakes | Prospect::Counts) => {
                        self.link(self.any(Any::Waker, process), node, Link::Same)
                    }
                    Some(Prospect::SetsFlag) => {
                        self.link(self.any(Any::Writer, process), node, Link::Same)
                    }
                    Some(Prospect::AwaitsSignal) | None => {}
                }
                let is_in_team = || {
                    catalog
                        .frames_of(conduct.stack)
                        .any(|frame| is_openmp(catalog, frame))
                };
                if proof != Some(Proof::EndlessLoop) && is_in_team() {
                    self.link(self.any(Any::Teammate, process), node, Link::Same);
                }
                if catalog.frames_of(conduct.stack).any(is_of_future) {
                    self.link(self.any(Any::Task, process), node, Link::Same);
                }
            }
            if conduct
                .owned
                .is_some_and(|wait| self.link_owners(node, process, conduct, wait))
            {
                continue;
            }
            let situation = if conduct.owned.is_some() {
                Waits(Kind::Condition)
            } else {
                conduct.situation
            };
            self.outlooks[node] = match situation {
                _ if conduct.may_await_shutdown() => Liveness::Input,
                Works | Trickles | Paced => Liveness::Moving,
                Unsure | Exited => Liveness::Unsure,
                Timer => Liveness::Timer,
                Input => Liveness::Input,
                Paused if self.recording.threads[node].info.is_main => Liveness::Input,
                Listens => Liveness::Listens,
                Outside => Liveness::Outside,
                Stopped | Parked | Paused | FullPipe | Watches { .. } | Waits(_) => Liveness::Stuck,
            };
            let called = conduct
                .wait
                .as_ref()
                .and_then(|wait| catalog.frames_of(conduct.stack).nth(wait.frame));
            match situation {
                Waits(Kind::Join) if called.is_some_and(is_of_future) => {
                    for set in [Any::Worker, Any::Waker, Any::Task] {
                        self.link(node, self.any(set, process), Link::Same);
                    }
                    self.via[node] = blocked_worker;
                }
                Waits(Kind::Join) if blocked_worker.is_none() => {
                    self.link(node, self.any(Any::Thread, process), Link::Same)
                }
                Waits(Kind::Join) => {
                    self.link(node, self.any(Any::Worker, process), Link::Same);
                    self.via[node] = blocked_worker;
                }
                Waits(Kind::Lock) => self.link(node, self.any(Any::Worker, process), Link::Held),
                Waits(Kind::Condition | Kind::Threads) | Watches { .. } => {
                    self.link(node, self.any(Any::Worker, process), Link::Same);
                }
                _ => {}
            }
            if matches!(situation, Waits(Kind::Condition) | Watches { .. }) {
                self.link(node, self.any(Any::Waker, process), Link::Same);
            }
            if matches!(situation, Watches { .. }) {
                self.link(node, self.any(Any::Writer, process), Link::Same);
            }
            if situation == Waits(Kind::Threads) {
                self.link(node, self.any(Any::Teammate, process), Link::Same);
            }
            // What it waits for may also be the work of another process.
            if matches!(
                situation,
                Waits(Kind::Processes | Kind::Join) | Watches { .. }
            ) && !self.link_children(node, process)
                && (situation == Waits(Kind::Processes)
                    || proof == Some(Proof::TaskLoop) && unparked == 1)
            {
                self.outlooks[node] = Liveness::Outside;
            }
        }
    }

    /// Whether any was sampled.
    fn link_children(&mut self, node: usize, process: ProcessId) -> bool {
        let info = &self.recording[process].info;
        let children = info
            .pid
            .and_then(|pid| self.children.get(&(&info.host, pid)))
            .cloned()
            .unwrap_or_default();
        children
            .iter()
            .for_each(|&child| self.link(node, self.any(Any::Thread, child), Link::Same));
        !children.is_empty()
    }

    /// False for a pipe whose other end only this process has: any of its threads might serve it.
    fn link_owners(
        &mut self,
        node: usize,
        process: ProcessId,
        conduct: &ThreadSummary,
        wait: &Wait,
    ) -> bool {
        let recording = self.recording;
        let info = &recording[process].info;
        let is_pipe = matches!(wait.kind, WaitKind::PipeRead | WaitKind::PipeWrite);
        let is_self = |owner: &&Owner| {
            is_pipe && matches!(owner, Owner::Process { pid, .. } if Some(*pid) == info.pid)
        };
        if wait.owners.iter().all(|owner| is_self(&owner)) {
            return false;
        }
        let link = if matches!(
            wait.kind,
            WaitKind::Join | WaitKind::Child | WaitKind::PipeRead
        ) {
            Link::Same
        } else {
            Link::Held
        };
        // A futex wait shows as `restart_syscall` only if it has a timeout.
        let call = conduct.sample.call.as_deref();
        let ends_by_itself = wait.kind != WaitKind::Gil
            && call
                .is_some_and(|call| call.timed == Some(true) || &*call.name == "restart_syscall");
        let main_thread = |process: ProcessId| {
            recording[process]
                .live_threads
                .iter()
                .copied()
                .find(|&thread| recording[thread].info.is_main)
        };
        let mut outlook = if ends_by_itself {
            Liveness::Stuck
        } else {
            Liveness::Deadlocked
        };
        for owner in wait.owners.iter().filter(|owner| !is_self(owner)) {
            // The thread that forked goes on as the child's main thread, and may yet unlock what it held.
            if let (Owner::LeftInParent { .. }, Some(heir)) = (owner, main_thread(process)) {
                self.link(node, heir.index(), link);
            }
            let (Owner::Thread { pid, .. } | Owner::Process { pid, .. }) = owner else {
                continue;
            };
            let sampled = if Some(*pid) == info.pid {
                Some(process)
            } else {
                self.processes.get(&(&info.host, *pid)).copied()
            };
            // A dump knows its threads' ids, and perhaps not its own.
            let Some(other) = sampled.or(info.pid.is_none().then_some(process)) else {
                outlook = outlook.max(if wait.kind == WaitKind::PipeRead {
                    Liveness::Input
                } else {
                    Liveness::Outside
                });
                continue;
            };
            let thread = match owner {
                Owner::Thread { tid, .. } => self.threads.get(&(other, *tid)).copied(),
                _ => {
                    self.link(node, self.any(Any::Worker, other), link);
                    main_thread(other)
                }
            };
            // Threads are read one after another, so the GIL may seem to be with one that waits for it.
            let conducts = self.conducts;
            let awaits_gil = |thread: &ThreadId| {
                conducts[thread.index()]
                    .as_ref()
                    .and_then(|owner| owner.owned)
                    .is_some_and(|other| other.kind == WaitKind::Gil)
            };
            match thread.filter(|thread| wait.kind != WaitKind::Gil || !awaits_gil(thread)) {
                Some(thread) => {
                    self.link(node, thread.index(), link);
                    self.via[node].get_or_insert(thread.index());
                }
                None => outlook = outlook.max(Liveness::Unsure),
            }
        }
        if outlook > Liveness::Stuck {
            self.via[node] = None;
        }
        self.outlooks[node] = outlook;
        true
    }

    /// Outlooks only rise, so each node is visited a few times at most.
    fn settle(&mut self) {
        let mut pending: Vec<_> = (0..self.recording.threads.len()).rev().collect();
        while let Some(owner) = pending.pop() {
            for &(waiter, link) in &self.waiters[owner] {
                let outlook = link.pass(self.outlooks[owner]);
                if outlook > self.outlooks[waiter] {
                    self.outlooks[waiter] = outlook;
                    // Between equally bad outlooks, the known owner is a better lead than any thread of its process.
                    if outlook > Liveness::Stuck || self.via[waiter].is_none() {
                        self.via[waiter] = Some(owner);
                    }
                    pending.push(waiter);
                }
            }
        }
    }
}

fn find_roots(next: &[Option<ThreadId>]) -> (Vec<ThreadId>, FxHashMap<ThreadId, Vec<ThreadId>>) {
    let mut roots: Vec<Option<ThreadId>> = vec![None; next.len()];
    let mut place_on_path = vec![None; next.len()];
    let (mut cycles, mut path) = (FxHashMap::default(), Vec::new());
    for start in 0..next.len() {
        let mut at = ThreadId::from_index(start);
        let root = loop {
            if let Some(root) = roots[at.index()] {
                break root;
            }
            if let Some(place) = place_on_path[at.index()] {
                cycles.insert(at, path[place..].to_vec());
                break at;
            }
            place_on_path[at.index()] = Some(path.len());
            path.push(at);
            match next[at.index()] {
                Some(owner) => at = owner,
                None => break at,
            }
        };
        path.drain(..)
            .for_each(|thread: ThreadId| roots[thread.index()] = Some(root));
    }
    (roots.into_iter().flatten().collect(), cycles)
}
