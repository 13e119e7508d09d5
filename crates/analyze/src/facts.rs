//! What is known of each thread and process before any wait is followed.

use std::sync::OnceLock;

use hangprobe_model::{
    Activity, Job, Observation, ProcessId, Recording, Role, ThreadId, ThreadSummary, parallel,
};
use rustc_hash::FxHashMap;

use crate::pace::{Step, steps};
use crate::ranks::RankWaits;
use crate::rules::{Kind, Reader, Rules};
use crate::summary::summarize;
use crate::turnover::{self, Turnover};
use crate::window::Window;
use crate::{details, ranks, roles};

pub(crate) struct Facts<'a> {
    pub recording: &'a Recording,
    pub reader: Reader<'a>,
    pub window: Window,
    pub jobs: Vec<Job>,
    /// These two have an entry for each thread.
    pub summaries: Vec<Option<ThreadSummary>>,
    pub roles: Vec<Role>,
    /// One for each process.
    turnovers: Vec<Turnover>,
    pub rank_waits: RankWaits,
    /// The live processes of each host, in the order of their pids.
    by_host: FxHashMap<Option<&'a str>, Vec<(u32, ProcessId)>>,
    /// The live threads. Few jobs have a wait that names one, so it is made on demand.
    by_tid: OnceLock<FxHashMap<(ProcessId, u32), ThreadId>>,
}

impl<'a> Facts<'a> {
    pub fn new(
        recording: &'a Recording,
        rules: &'a Rules,
        window: Option<std::time::Duration>,
    ) -> Self {
        let reader = Reader::new(rules, &recording.catalog);
        let window = Window::new(recording, &reader, window);
        let summaries = parallel::map(recording.threads.len(), |index| {
            let thread = &recording.threads[index];
            summarize(&recording[thread.info.process], thread, window, &reader)
        });
        let mut by_host = FxHashMap::<_, Vec<_>>::default();
        for (index, process) in recording.processes.iter().enumerate() {
            if let Some(pid) = process.info.pid.filter(|_| !window.has_ended(process)) {
                let neighbours = by_host.entry(process.info.host.as_deref()).or_default();
                neighbours.push((pid, ProcessId::from_index(index)));
            }
        }
        by_host
            .values_mut()
            .for_each(|processes| processes.sort_unstable());
        let mut facts = Self {
            recording,
            reader,
            window,
            jobs: ranks::all_jobs(recording),
            summaries,
            roles: Vec::new(),
            turnovers: Vec::new(),
            rank_waits: RankWaits::default(),
            by_host,
            by_tid: OnceLock::new(),
        };
        facts.roles = roles::assign(&facts);
        facts.turnovers = facts.map_processes(|process| turnover::of(&facts, process));
        details::add(&mut facts);
        facts.rank_waits = RankWaits::follow(&facts);
        facts
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> + use<> {
        (0..self.recording.threads.len()).map(ThreadId::from_index)
    }

    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        (0..self.recording.processes.len()).map(ProcessId::from_index)
    }

    /// One value for each thread. Those of a large job are worked out side by side.
    pub fn map_threads<T: Send>(&self, work: impl Fn(ThreadId) -> T + Sync) -> Vec<T> {
        parallel::map(self.recording.threads.len(), |index| {
            work(ThreadId::from_index(index))
        })
    }

    pub fn map_processes<T: Send>(&self, work: impl Fn(ProcessId) -> T + Sync) -> Vec<T> {
        parallel::map(self.recording.processes.len(), |index| {
            work(ProcessId::from_index(index))
        })
    }

    pub fn summary(&self, thread: ThreadId) -> Option<&ThreadSummary> {
        self.summaries[thread.index()].as_ref()
    }

    /// The observations that reach into the window, and at least the last.
    pub fn recent(&self, thread: ThreadId) -> &'a [Observation] {
        self.summary(thread).map_or(&[], |summary| {
            summary.window.recent(&self.recording[thread])
        })
    }

    /// They are worked out anew each time, since those of all threads would take a third of the recording's memory.
    pub fn steps(&self, thread: ThreadId) -> Vec<Step> {
        let recording = self.recording;
        steps(
            &recording[thread],
            recording.process_of(thread),
            &self.reader,
        )
    }

    pub fn activity(&self, thread: ThreadId) -> Activity {
        self.summary(thread)
            .map_or(Activity::Exited, |summary| summary.activity)
    }

    pub fn role(&self, thread: ThreadId) -> &Role {
        &self.roles[thread.index()]
    }

    pub fn turnover(&self, process: ProcessId) -> Turnover {
        self.turnovers[process.index()]
    }

    /// Whether the thread was seen over time, and not just once.
    pub fn is_timed(&self, thread: ThreadId) -> bool {
        self.summary(thread)
            .is_some_and(|summary| summary.quiet_for.is_some())
    }

    /// A wait led to it so late that too little is known of it.
    pub fn is_barely_seen(&self, process: ProcessId) -> bool {
        Window::is_barely_seen(&self.recording[process])
    }

    pub fn is_outside_job(&self, process: ProcessId) -> bool {
        self.recording[process].info.is_outside_job()
    }

    pub fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.recording[thread].info.process
    }

    pub fn main_thread(&self, process: ProcessId) -> Option<ThreadId> {
        self.recording[process]
            .live_threads
            .iter()
            .copied()
            .find(|&thread| self.recording[thread].info.is_main)
    }

    /// The sampled process that has this pid on the host of `neighbour`.
    pub fn process_beside(&self, neighbour: ProcessId, pid: u32) -> Option<ProcessId> {
        let processes = self
            .by_host
            .get(&self.recording[neighbour].info.host.as_deref())?;
        // Where a pid was used again, the later process counts.
        let end = processes.partition_point(|&(other, _)| other <= pid);
        let &(found, process) = processes[..end].last()?;
        (found == pid).then_some(process)
    }

    pub fn thread_with(&self, process: ProcessId, tid: u32) -> Option<ThreadId> {
        let index = || {
            let live = self
                .threads()
                .filter(|&thread| !self.recording[thread].exited);
            let entry = |thread: ThreadId| {
                let info = &self.recording[thread].info;
                Some(((info.process, info.tid?), thread))
            };
            live.filter_map(entry).collect()
        };
        self.by_tid.get_or_init(index).get(&(process, tid)).copied()
    }

    /// The process that had this one started. For the child of a fork server, that is the server's own parent.
    pub fn parent(&self, process: ProcessId) -> Option<ProcessId> {
        let client = (self.fork_server_of(process)).and_then(|server| self.direct_parent(server));
        (client.filter(|&client| client != process)).or_else(|| self.direct_parent(process))
    }

    fn direct_parent(&self, process: ProcessId) -> Option<ProcessId> {
        self.process_beside(process, self.recording[process].info.parent_pid?)
            .filter(|&parent| parent != process)
    }

    /// The fork server that started the process, if one did.
    pub fn fork_server_of(&self, process: ProcessId) -> Option<ProcessId> {
        let parent = self.direct_parent(process)?;
        let stack = self.summary(self.main_thread(parent)?)?.stack;
        let (kind, _) = self.reader.read(stack).process.as_ref()?;
        (*kind == Kind::ForkServer).then_some(parent)
    }

    /// Nearest first. A recording may claim any parents, so the line is cut where no real one goes on.
    pub fn ancestors(&self, process: ProcessId) -> impl Iterator<Item = ProcessId> {
        const MAX_DEPTH: usize = 64;
        std::iter::successors(self.parent(process), |&child| self.parent(child)).take(MAX_DEPTH)
    }

    /// The number of a process that is a rank itself, and not one's helper.
    pub fn rank_of(&self, process: ProcessId) -> Option<u32> {
        self.recording[process]
            .info
            .rank
            .as_ref()
            .filter(|rank| !rank.helper)
            .map(|rank| rank.number)
    }
}
