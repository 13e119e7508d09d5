//! The facts with the waits followed: all that the decision and the findings go by.

use std::ops::Deref;
use std::time::Duration;

use hangprobe_model::{Activity, Liveness, ProcessId, Resource, Role, ThreadId};

use crate::facts::Facts;
use crate::graph::{ThreadNode, WaitGraph, follow_waits};

pub(crate) struct Analysis<'a> {
    pub facts: Facts<'a>,
    pub graph: WaitGraph,
}

impl<'a> Deref for Analysis<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

impl<'a> Analysis<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        Self {
            graph: follow_waits(&facts),
            facts,
        }
    }

    pub fn node(&self, thread: ThreadId) -> &ThreadNode {
        &self.graph.nodes[thread.index()]
    }

    pub fn liveness(&self, thread: ThreadId) -> Liveness {
        self.node(thread).liveness
    }

    pub fn root(&self, thread: ThreadId) -> ThreadId {
        self.node(thread).root
    }

    pub fn needed(&self, process: ProcessId) -> impl Iterator<Item = ThreadId> {
        self.recording[process]
            .live_threads
            .iter()
            .copied()
            .filter(|&thread| self.role(thread).is_needed())
    }

    /// Whether the job needs a process above this one. A rank is below no other.
    pub fn is_below_needed(&self, process: ProcessId) -> bool {
        self.rank_of(process).is_none()
            && self
                .ancestors(process)
                .any(|above| self.needed(above).next().is_some())
    }

    pub fn has_crashed(&self, thread: ThreadId) -> bool {
        self.summary(thread)
            .is_some_and(|summary| summary.crash.is_some())
    }

    pub fn is_deadlocked(&self, thread: ThreadId) -> bool {
        self.liveness(thread) == Liveness::Deadlocked
            && self
                .summary(thread)
                .is_some_and(|summary| summary.owned.is_some() || summary.rank_call.is_some())
    }

    /// For how long tasks of its event loop have been deadlocked, if any are. The thread may yet run others.
    pub fn task_deadlock(&self, thread: ThreadId) -> Option<Option<Duration>> {
        let judged = self.summary(thread)?.tasks.as_ref()?;
        judged.is_deadlocked().then(|| judged.stuck_for())
    }

    /// The job needs the thread, and nothing came of its waits in the whole window.
    pub fn is_stuck(&self, thread: ThreadId) -> bool {
        self.role(thread).is_needed()
            && self.is_timed(thread)
            && self.liveness(thread) <= Liveness::Pending
    }

    /// It works itself, and is no helper.
    pub fn works(&self, thread: ThreadId) -> bool {
        self.activity(thread) == Activity::Works && !matches!(self.role(thread), Role::Helper(_))
    }

    /// For how long neither the thread nor the one that holds it up has made progress.
    pub fn quiet_for(&self, thread: ThreadId) -> Option<Duration> {
        let own = |thread| self.summary(thread)?.quiet_for.map(Duration::from);
        let root =
            Some(self.root(thread)).filter(|&root| !matches!(self.role(root), Role::Helper(_)));
        Some(own(thread)?.min(root.and_then(own).unwrap_or(Duration::MAX)))
    }

    /// The threads from this one to the end of its chain, or once round the cycle.
    pub fn chain(&self, thread: ThreadId) -> Vec<ThreadId> {
        let (mut chain, mut cycle_start) = (Vec::new(), None);
        for at in std::iter::successors(Some(thread), |&at| Some(self.node(at).next?.0)) {
            if cycle_start == Some(at) {
                break;
            }
            cycle_start = cycle_start.or(self.node(at).in_cycle.then_some(at));
            chain.push(at);
        }
        chain
    }

    /// How much the thread tells about a hang. Those that wait for other threads tell less.
    pub fn importance(&self, thread: ThreadId) -> (u8, bool) {
        let in_runtime = self
            .summary(thread)
            .and_then(|summary| summary.wait.as_ref())
            .filter(|wait| wait.is_runtime);
        let activity = match (
            self.activity(thread),
            in_runtime.and_then(|wait| wait.resource),
        ) {
            (Activity::Unclear | Activity::Stopped, Some(resource)) => Activity::Waits(resource),
            (activity, _) => activity,
        };
        let rank = match activity {
            _ if self.has_crashed(thread) => 12,
            _ if self.is_deadlocked(thread) => 11,
            Activity::Exited => 0,
            _ if self.role(thread).background().is_some() => 1,
            Activity::Waits(Resource::Kernel) => 10,
            Activity::Waits(Resource::Gpu | Resource::Ranks) => 9,
            Activity::Spins | Activity::LoopsForever => 8,
            Activity::Waits(Resource::Lock) | Activity::Works => 7,
            Activity::Unclear => 6,
            Activity::Waits(Resource::Team | Resource::Processes | Resource::Peer) => 5,
            Activity::Waits(Resource::Thread | Resource::Condition) | Activity::Stopped => 4,
            Activity::Advances => 3,
            Activity::Sleeps | Activity::Polls | Activity::Waits(_) => 2,
        };
        (rank, self.recording[thread].info.is_main)
    }
}
