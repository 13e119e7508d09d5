//! What a job's log says went wrong. A log is read again for each report, so none of this is saved in a recording.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use crate::Operation;

/// What concerns the whole job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobLog {
    /// The first message for each reason.
    pub ends: Vec<(EndReason, LogPlace)>,
    /// The size of the largest communicator that NCCL logged.
    pub size: Option<u32>,
}

impl JobLog {
    pub fn add_end(&mut self, reason: EndReason, place: LogPlace) {
        if self.ends.iter().all(|(known, _)| *known != reason) {
            self.ends.push((reason, place));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.size = self.size.max(other.size);
        for (reason, place) in other.ends {
            self.add_end(reason, place);
        }
    }
}

/// Why the scheduler ended the job, or a part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    TimeLimit,
    Preemption,
    NodeFailure,
    /// By a user, or by the launcher when a rank has failed.
    Cancellation,
    OutOfMemory,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessLog {
    pub failures: Vec<Failure>,
    pub counts: Vec<WorkCounts>,
    /// The index, among the process's threads, of one that was running the code that writes the dump.
    pub dumper: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub place: LogPlace,
    /// It is the launcher that says so, which it does only after the process has ended.
    pub by_launcher: bool,
    /// The index, among the process's threads, of the one whose stack came with it.
    pub thread: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FailureKind {
    Signal(i32),
    Status(i32),
    OutOfMemory,
    MpiAbort,
    /// Or an error that the language's runtime found. Its message may hold secrets, and is not kept.
    Exception {
        class: Option<Arc<str>>,
        /// If not, the program may have printed it and gone on.
        is_uncaught: bool,
        symptom: Option<Symptom>,
    },
    /// PyTorch's watchdog gave the operation up after so long.
    Timeout(Operation, Duration),
    /// The kernel found the thread in state D for longer than this.
    Blocked(Duration),
}

/// What an error of a communication library says of the other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symptom {
    LostPeer,
    TimedOut,
}

/// How far a rank had got in one of PyTorch's process groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkCounts {
    /// `None` for the default group, which has all ranks.
    pub group: Option<Arc<str>>,
    /// The sequence number of the work that failed.
    pub failed: Option<u64>,
    pub enqueued: u64,
    pub completed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPlace {
    pub file: Arc<str>,
    pub line: usize,
    /// From the line's timestamp. It serves only to order lines of one year.
    pub time: Option<Duration>,
}

impl LogPlace {
    /// `None` for lines of different files that have no times to tell them apart.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        let by_time = self
            .time
            .zip(other.time)
            .map(|(ours, theirs)| ours.cmp(&theirs));
        let by_line = (self.file == other.file).then(|| self.line.cmp(&other.line));
        by_time.filter(|order| order.is_ne()).or(by_line)
    }
}
