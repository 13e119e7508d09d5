//! A sample as a recording keeps it. A large job has millions, so each byte counts.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    ActorCall, Connection, Counters, DeadChild, Evidence, FrameVariables, Gil, LockFile, Losses,
    Nanos, Proof, Prospect, PythonState, PythonWait, RankCall, Rendezvous, SchedulerState, StackId,
    SystemCall, ThreadId, ThreadSample, Wait,
};

/// Successive samples of a thread, of which the last is kept. Counters are totals, so the rest can be spared.
///
/// It holds the numbers, which differ from sample to sample and from rank to rank. It shares the rest, and derefs to that.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    since: Option<Nanos>,
    until: Option<Nanos>,
    samples: u32,
    pub stack: StackId,
    pub scheduler: SchedulerState,
    has_counters: bool,
    counters: Counters,
    asleep_before: Option<Nanos>,
    /// These three are the evidence.
    proof: Option<Proof>,
    stayed_since: Option<Nanos>,
    looks: u32,
    pub facts: Arc<ProbedFacts>,
}

/// The fields of a [`ThreadSample`] that seldom change, and that many threads have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbedFacts {
    pub call: Option<Arc<SystemCall>>,
    pub wait: Option<Arc<Wait>>,
    pub gil: Option<Gil>,
    pub fatal_signal: Option<i32>,
    pub tests: Option<Arc<str>>,
    pub caught_signals: Option<u64>,
    pub has_missed_threads: bool,
    pub dead_children: Option<Arc<[DeadChild]>>,
    pub losses: Option<Arc<Losses>>,
    pub connections: Option<Arc<[Connection]>>,
    pub lock_file: Option<Arc<LockFile>>,
    pub prospect: Option<Prospect>,
    pub rank_call: Option<Arc<RankCall>>,
    pub rendezvous: Option<Arc<Rendezvous>>,
    pub actor_call: Option<Arc<ActorCall>>,
    pub python: Option<Arc<PythonState>>,
    pub variables: Option<Arc<[FrameVariables]>>,
}

impl ProbedFacts {
    /// A wait for one of Python's objects, with what only the interpreter knows of it.
    pub fn python_wait(&self) -> Option<(&Wait, &PythonWait)> {
        (self.wait.as_deref()).zip(self.python.as_ref()?.wait.as_ref())
    }
}

impl Deref for Observation {
    type Target = ProbedFacts;

    fn deref(&self) -> &ProbedFacts {
        &self.facts
    }
}

impl Observation {
    pub(crate) fn new(
        time: Option<Duration>,
        sample: ThreadSample,
        share: impl FnOnce(ProbedFacts) -> Arc<ProbedFacts>,
    ) -> Self {
        let ThreadSample {
            thread: _,
            stack,
            scheduler,
            counters,
            asleep_before,
            evidence,
            call,
            wait,
            gil,
            fatal_signal,
            tests,
            caught_signals,
            has_missed_threads,
            dead_children,
            losses,
            connections,
            lock_file,
            prospect,
            rank_call,
            rendezvous,
            actor_call,
            python,
            variables,
        } = sample;
        Self {
            since: time.map(Nanos::from),
            until: time.map(Nanos::from),
            samples: 1,
            stack,
            scheduler,
            has_counters: counters.is_some(),
            counters: counters.unwrap_or_default(),
            asleep_before: asleep_before.map(Nanos::from),
            proof: evidence.map(|evidence| evidence.proof),
            stayed_since: evidence.map(|evidence| evidence.since.into()),
            looks: evidence.map_or(0, |evidence| evidence.looks),
            facts: share(ProbedFacts {
                call,
                wait,
                gil,
                fatal_signal,
                tests,
                caught_signals,
                has_missed_threads,
                dead_children,
                losses,
                connections,
                lock_file,
                prospect,
                rank_call,
                rendezvous,
                actor_call,
                python,
                variables,
            }),
        }
    }

    /// The sample that it was made of.
    pub fn to_sample(&self, thread: ThreadId) -> ThreadSample {
        let facts = ProbedFacts::clone(self);
        ThreadSample {
            thread,
            stack: self.stack,
            scheduler: self.scheduler,
            counters: self.counters(),
            asleep_before: self.asleep_before(),
            evidence: self.evidence(),
            call: facts.call,
            wait: facts.wait,
            gil: facts.gil,
            fatal_signal: facts.fatal_signal,
            tests: facts.tests,
            caught_signals: facts.caught_signals,
            has_missed_threads: facts.has_missed_threads,
            dead_children: facts.dead_children,
            losses: facts.losses,
            connections: facts.connections,
            lock_file: facts.lock_file,
            prospect: facts.prospect,
            rank_call: facts.rank_call,
            rendezvous: facts.rendezvous,
            actor_call: facts.actor_call,
            python: facts.python,
            variables: facts.variables,
        }
    }

    /// When the thread was first seen exactly so.
    pub fn since(&self) -> Option<Duration> {
        self.since.map(Duration::from)
    }

    /// When it was last seen so.
    pub fn until(&self) -> Option<Duration> {
        self.until.map(Duration::from)
    }

    /// Including earlier, different samples that were merged into this one.
    pub fn samples(&self) -> u64 {
        self.samples.into()
    }

    pub fn counters(&self) -> Option<Counters> {
        self.has_counters.then_some(self.counters)
    }

    /// See [`ThreadSample::asleep_before`].
    pub fn asleep_before(&self) -> Option<Duration> {
        self.asleep_before.map(Duration::from)
    }

    pub fn evidence(&self) -> Option<Evidence> {
        Some(Evidence {
            proof: self.proof?,
            since: self.stayed_since?.into(),
            looks: self.looks,
        })
    }

    /// What the counters have gained.
    pub fn used_since(&self, earlier: &Self) -> Option<Counters> {
        let (before, after) = (earlier.counters()?, self.counters()?);
        Some(Counters {
            runs: after.runs.saturating_sub(before.runs),
            sleeps: after.sleeps.saturating_sub(before.sleeps),
            cpu_nanos: after.cpu_nanos.saturating_sub(before.cpu_nanos),
            queued_nanos: after.queued_nanos.saturating_sub(before.queued_nanos),
            bytes_read: after.bytes_read.saturating_sub(before.bytes_read),
            bytes_written: after.bytes_written.saturating_sub(before.bytes_written),
        })
    }

    /// Whether the two were made of equal samples.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let numbers = |it: &Self| (it.counters(), it.asleep_before, it.evidence());
        (self.stack, self.scheduler) == (other.stack, other.scheduler)
            && numbers(self) == numbers(other)
            && self.facts == other.facts
    }

    /// Takes in a later one that is like it.
    pub(crate) fn extend(&mut self, later: &Self) {
        self.until = later.until;
        self.count_in(later);
    }

    pub(crate) fn count_in(&mut self, other: &Self) {
        self.samples = self.samples.saturating_add(other.samples);
    }
}
