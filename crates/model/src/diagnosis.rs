//! What analysis concludes from a recording. Its ids refer to that recording.

use std::time::Duration;

use serde::Serialize;

use crate::{FrameId, RankSet, StackId, ThreadId};

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub verdict: Verdict,
    /// What follows the verdict and the job's name on the first line, such as `no progress in 10 s`.
    pub headline: String,
    pub observed: Option<Duration>,
    /// How long the hang, stall, deadlock or crash was seen to last. `None` for other verdicts, and for a pasted dump.
    pub stuck_for: Option<Duration>,
    /// Most important first.
    pub findings: Vec<Finding>,
    pub suspect_ranks: RankSet,
    /// The sampled ranks wait for ranks that were not sampled, and those may only be slow.
    pub partial: bool,
    /// One for each process of the recording, in its order.
    pub process_verdicts: Vec<Verdict>,
    /// One for each thread of the recording, in its order.
    pub threads: Vec<ThreadReport>,
    /// Threads that do the same thing, most important first.
    pub groups: Vec<ThreadGroup>,
    pub waits: Vec<WaitEdge>,
    /// The roots of the ranks' merged stacks. Empty unless several ranks were sampled.
    pub rank_tree: Vec<RankNode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Deadlock,
    Crashed,
    Hung,
    /// It waits for something that is alive and has not delivered.
    Stalled,
    Progressing,
    Idle,
    Stopped,
    Unknown,
}

impl Verdict {
    /// Whether the job will not finish by itself.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Deadlock | Self::Crashed | Self::Hung)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Crashed => "crashed",
            Self::Hung => "hung",
            Self::Stalled => "stalled",
            Self::Progressing => "progressing",
            Self::Idle => "idle",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    Progressing,
    Blocked,
    Spinning,
    Polling,
    Idle,
    Stopped,
    Unknown,
}

impl ThreadState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Progressing => "progressing",
            Self::Blocked => "blocked",
            Self::Spinning => "spinning",
            Self::Polling => "polling",
            Self::Idle => "idle",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// One sentence.
    pub summary: String,
    pub evidence: Vec<String>,
    /// What to check next.
    pub hint: Option<String>,
    pub observed: Option<Duration>,
    pub threads: Vec<ThreadId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ThreadReport {
    pub state: ThreadState,
    /// When each state began, oldest first.
    pub timeline: Vec<(Duration, ThreadState)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ThreadGroup {
    pub threads: Vec<ThreadId>,
    pub state: ThreadState,
    /// Such as `spinning in MPI_Allreduce`, or `blocked on a futex, last ran about 47 min ago`.
    pub activity: String,
    /// The stack that tells the most about the group.
    pub stack: StackId,
    /// How many of its innermost frames were not the same in every sample.
    pub varying_frames: usize,
    /// The index of the frame to look at first: where the user's code made the call.
    pub focus: Option<usize>,
    /// The index of the frame of the wait that `activity` names.
    pub wait_frame: Option<usize>,
    /// What one of these idle threads is, such as `OpenMP worker`. Such a group is counted, not shown.
    pub pool: Option<String>,
}

/// One thread waits for something that another thread or process has.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitEdge {
    pub waiter: ThreadId,
    /// Such as `mutex 0x55d0c0de0040`.
    pub object: String,
    /// `None` where the owner is gone or was not sampled.
    pub owner: Option<ThreadId>,
    /// Such as `thread 24453`, or `gzip (pid 4242), which was not sampled`.
    pub owner_label: String,
    pub in_cycle: bool,
}

/// A call that some ranks are in, and the calls that they make from it.
#[derive(Clone, Debug, PartialEq)]
pub struct RankNode {
    pub frame: FrameId,
    pub ranks: RankSet,
    pub children: Vec<RankNode>,
}

impl RankNode {
    /// Every node with its depth, each before its children.
    pub fn walk(roots: &[Self]) -> impl Iterator<Item = (usize, &Self)> {
        let mut pending: Vec<_> = roots.iter().rev().map(|root| (0, root)).collect();
        std::iter::from_fn(move || {
            let (depth, node) = pending.pop()?;
            pending.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
            Some((depth, node))
        })
    }
}
