//! Which of the failures in a job's log is the cause, and which only followed.

use serde::Serialize;

use crate::{Basis, Failure, ProcessId, RankSet, Recording, ThreadId};

#[derive(Clone, Debug, PartialEq)]
pub struct PostMortem {
    pub cause: Cause,
    pub basis: Basis,
    pub suspects: RankSet,
    /// By part, and then the earliest first.
    pub groups: Vec<FailureGroup>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The groups whose part is [`Part::First`]. There are several where the logs do not give their order.
    Failure,
    /// The suspects' counts show that they never reached the collective in which the others timed out.
    Behind,
    /// The suspects timed out in another operation than most.
    Mismatch,
    /// The others timed out or lost a peer, and the suspects reported neither.
    Silent,
    /// Ranks timed out or lost a peer. These, which are none or too many to be suspects, reported neither.
    Unclear(RankSet),
    Blocked,
    /// Nothing failed by itself, so only the stacks can tell what was wrong.
    Ended,
}

/// Processes that failed in the same way at the same place.
#[derive(Clone, Debug, PartialEq)]
pub struct FailureGroup {
    pub part: Part,
    /// The earliest first.
    pub members: Vec<FailureId>,
}

/// In the order in which a reader wants to hear of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    First,
    TimedOut,
    Blocked,
    /// An error of its own, which came after the cause.
    Later,
    LostPeer,
    /// An exception that the program may have handled.
    Printed,
    /// By a signal from outside, or with a status and no word of why.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailureId {
    pub process: ProcessId,
    /// Among the failures of that process.
    pub index: usize,
}

impl FailureId {
    pub fn get(self, recording: &Recording) -> &Failure {
        &recording[self.process].log.failures[self.index]
    }

    pub fn thread(self, recording: &Recording) -> Option<ThreadId> {
        let threads = &recording[self.process].threads;
        threads.get(self.get(recording).thread?).copied()
    }

    pub fn rank(self, recording: &Recording) -> Option<u32> {
        Some(recording[self.process].info.rank.as_ref()?.number)
    }
}
