//! What is known of each thread and process before any wait is followed.

use std::sync::Arc;

use hangprobe_model::{
    Activity, Job, Observation, ProcessId, Recording, Role, ThreadId, ThreadSummary,
};
use rustc_hash::FxHashMap;

use crate::pace::{Step, steps};
use crate::ranks::RankWaits;
use crate::rules::{Reader, Rules};
use crate::summary::summarize;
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
    pub rank_waits: RankWaits,
    /// The live processes, by host and pid.
    by_pid: FxHashMap<(&'a Option<Arc<str>>, u32), ProcessId>,
}

impl<'a> Facts<'a> {
    pub fn new(
        recording: &'a Recording,
        rules: &'a Rules,
        window: Option<std::time::Duration>,
    ) -> Self {
        let reader = Reader::new(rules, &recording.catalog);
        let threads = || {
            recording
                .threads
                .iter()
                .map(|thread| (thread, &recording[thread.info.process]))
        };
        let all_steps = threads().map(|(thread, process)| steps(thread, process, &reader));
        let window = Window::new(recording, all_steps, window);
        let summaries = threads()
            .map(|(thread, process)| summarize(process, thread, window, &reader))
            .collect();
        let live = recording
            .processes
            .iter()
            .enumerate()
            .filter(|(_, process)| !window.has_ended(process));
        let by_pid = live
            .filter_map(|(index, process)| {
                Some((
                    (&process.info.host, process.info.pid?),
                    ProcessId::from_index(index),
                ))
            })
            .collect();
        let mut facts = Self {
            recording,
            reader,
            window,
            jobs: ranks::all_jobs(recording),
            summaries,
            roles: Vec::new(),
            rank_waits: RankWaits::default(),
            by_pid,
        };
        facts.roles = roles::assign(&facts);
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
        self.by_pid
            .get(&(&self.recording[neighbour].info.host, pid))
            .copied()
    }

    pub fn parent(&self, process: ProcessId) -> Option<ProcessId> {
        self.process_beside(process, self.recording[process].info.parent_pid?)
            .filter(|&parent| parent != process)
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
