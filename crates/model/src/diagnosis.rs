//! What analysis concludes from a recording. Its ids refer to that recording, and it holds no sentences.

use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::{
    FrameId, PostMortem, RankComparison, RankSet, StackId, ThreadDiagnosis, ThreadId, ThreadState,
    ThreadSummary, VariableDiagnosis,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub observed: Option<Duration>,
    /// How long the hang, stall, deadlock or crash was seen to last. `None` for other verdicts, and for a pasted dump.
    pub stuck_for: Option<Duration>,
    /// Most important first.
    pub findings: Vec<Finding>,
    pub suspect_ranks: RankSet,
    /// The waits may lead to ranks or processes that were not sampled, and those may only be slow.
    pub partial: bool,
    /// One for each process of the recording, in its order.
    pub process_verdicts: Vec<Verdict>,
    /// One for each thread of the recording, in its order.
    pub threads: Vec<ThreadDiagnosis>,
    /// Threads that do the same thing, most important first.
    pub groups: Vec<ThreadGroup>,
    /// One for each job that has ranks.
    pub comparisons: Vec<RankComparison>,
    /// The roots of the ranks' merged stacks. Empty unless several ranks were sampled.
    pub rank_tree: Vec<RankNode>,
    pub variables: VariableDiagnosis,
    /// The folders of the Python scripts that the job runs, each with its last slash.
    pub script_folders: Vec<Arc<str>>,
    /// What a log says of the job's end.
    pub post_mortem: Option<PostMortem>,
}

impl Index<ThreadId> for Diagnosis {
    type Output = ThreadDiagnosis;

    fn index(&self, id: ThreadId) -> &ThreadDiagnosis {
        &self.threads[id.index()]
    }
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

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    pub basis: Basis,
    /// First those that the finding is about, the most telling of them in front. Then those that wait for them.
    pub threads: Vec<ThreadId>,
    /// How many of `threads` it is about.
    pub subjects: usize,
    /// Each of these waits for the next. It starts at a thread that the job needs, and ends in the cause or a cycle.
    pub chain: Vec<ThreadId>,
    /// It is a reason for the verdict, or is stuck beside work.
    pub is_cause: bool,
    pub observed: Option<Duration>,
    /// For a finding that comes of comparing ranks.
    pub ranks: Option<RankSubject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankSubject {
    /// An index into [`Diagnosis::comparisons`].
    pub comparison: usize,
    /// The index there of the group that is suspected.
    pub group: Option<usize>,
}

/// What is at the end of a chain of waits. docs/verdicts.md describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Crash,
    LockCycle,
    OwnerExited,
    OwnerInParent,
    TaskCycle,
    StuckTask,
    GpuWait,
    KernelWait,
    RankWait,
    Stopped,
    EndlessLoop,
    NoWaker,
    UnknownWaker,
    PollingLoop,
    Sleep,
    SilentPeer,
    StaleLock,
    DeadChild,
    Input,
    Work,
    UnsampledProcess,
    Unclear,
    MissingRank,
    AbsentRank,
    MismatchedCall,
    RankCycle,
    StuckTransfer,
    BehindRank,
    GpuError,
    Straggler,
    UnsampledRanks,
    AllRanksWait,
    DuplicateRanks,
    UnreachedNode,
    ProgressFile,
    FirstFailure,
    FailedWait,
    BlockedTask,
    JobEnded,
}

/// What a finding rests on, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// An inference, such as that the minority of the ranks is to blame.
    Suspected,
    /// It was seen not to move, or to move.
    Observed,
    /// Owners or peers were read.
    Proven,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ThreadGroup {
    /// One that a finding blames comes first.
    pub threads: Vec<ThreadId>,
    pub state: ThreadState,
    /// One member's stack. The next three fields say how much of it holds for all.
    pub stack: StackId,
    /// How many of its innermost frames were not the same in every sample of every member.
    pub varying_frames: usize,
    /// How many of those some member was never seen in.
    pub unshared_frames: usize,
    /// Whether all members also have its frames of the Python interpreter's plumbing.
    pub shares_plumbing: bool,
    /// The index of the frame to look at first: where the user's code made the call.
    pub focus: Option<usize>,
    /// The index of the frame of the wait that the threads are in.
    pub wait_frame: Option<usize>,
    /// What one of these idle threads or helpers is, such as `OpenMP worker`. Such a group is counted, not shown.
    pub pool: Option<Arc<str>>,
    /// All of them only wait for processes that they started, beside ranks that say more.
    pub are_launchers: bool,
}

impl ThreadGroup {
    pub fn of_one(thread: ThreadId, state: ThreadState, summary: &ThreadSummary) -> Self {
        Self {
            threads: vec![thread],
            state,
            stack: summary.stack,
            varying_frames: summary.varying_frames as usize,
            unshared_frames: 0,
            shares_plumbing: true,
            focus: summary.focus,
            wait_frame: summary.wait.as_ref().and_then(|wait| wait.frame),
            pool: None,
            are_launchers: false,
        }
    }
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
