//! Where the ranks of one job are, and which of them the others wait for.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{
    Basis, FrameId, JobHandle, NcclComparison, ProcessId, RankSet, RankWait, Scope, ThreadId,
};

#[derive(Clone, Debug, PartialEq)]
pub struct RankComparison {
    pub job: Job,
    /// By standing, and the largest first.
    pub groups: Vec<RankGroup>,
    /// The index of the group that most of the waiting ranks are in.
    pub crowd: Option<usize>,
    /// The indexes of the groups that the others wait for.
    pub suspects: Vec<usize>,
    /// The others wait for ranks that have no process.
    pub blames_lost: bool,
    pub blame: Blame,
    pub basis: Basis,
    /// Of the ranks whose calls' arguments were read, the most telling first.
    pub waits: Vec<RankWait>,
    pub nccl: Option<NcclComparison>,
    /// Ranks that are known not to have come to the rendezvous at which the others wait.
    pub not_joined: RankSet,
}

/// What the suspects, or the lack of any, follow from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Ranks wait for each other's messages.
    Cycle,
    /// Ranks wait for each other in collectives that do not match.
    Mismatch,
    /// NCCL's counts.
    Counts,
    /// The peers of the waits lead to ranks that do not wait.
    Peers,
    /// The calls match, and still do not end.
    Transfer,
    /// Not all peers could be read, so the ranks' places in the program were compared.
    Places,
}

/// Which ranks a job has in the recording, and what became of the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub name: Option<Arc<str>>,
    pub handle: Option<JobHandle>,
    pub size: Option<u32>,
    /// The live ranks, by number.
    pub ranks: Vec<(u32, ProcessId)>,
    /// Live ranks share a number, so these are really several jobs that cannot be told apart.
    pub has_repeats: bool,
    /// Ranks that ended while they were sampled.
    pub exited: Vec<(u32, ProcessId)>,
    /// Ranks that are known to have no process.
    pub gone: RankSet,
    /// Ranks that may be anywhere, doing anything.
    pub unsampled: RankSet,
    /// How many of `unsampled` are known to have no process, on each host that lost any.
    pub lost: BTreeMap<Option<Arc<str>>, u32>,
    /// Every rank that lives was sampled.
    pub is_whole: bool,
}

/// Ranks that do the same thing at the same place.
#[derive(Clone, Debug, PartialEq)]
pub struct RankGroup {
    pub standing: Standing,
    pub site: Option<RankSite>,
    /// By number.
    pub members: Vec<RankPosition>,
}

/// In the order in which a reader wants to hear of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Standing {
    Crashed,
    Deadlocked,
    Stopped,
    /// Not working, and not in a call that waits for other ranks.
    Elsewhere,
    Working,
    /// In a call that waits for other ranks, or for a GPU, where NCCL's kernels do so.
    Waiting,
    /// It waits for a lock or a pipe that another rank has, and that rank is not waiting.
    HeldUp,
    /// Its stack could not be read.
    Unseen,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RankSite {
    /// The wait that is called here, if any.
    pub call: Option<Arc<str>>,
    pub scope: Scope,
    /// Where the user's code is.
    pub place: Option<FrameId>,
    /// Where the crowd is in the same call at the same place: the caller that differs.
    pub by_way_of: Option<FrameId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankPosition {
    pub number: u32,
    pub process: ProcessId,
    /// The thread that shows it. It is another process's where the rank waits while that one works.
    pub thread: Option<ThreadId>,
}

impl Job {
    /// Of a live rank that was sampled.
    pub fn index_of(&self, number: u32) -> Option<usize> {
        self.ranks.binary_search_by_key(&number, |rank| rank.0).ok()
    }
}

impl RankGroup {
    pub fn ranks(&self) -> RankSet {
        self.members.iter().map(|member| member.number).collect()
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        self.members.iter().filter_map(|member| member.thread)
    }

    pub fn scope(&self) -> Scope {
        self.site.as_ref().map_or(Scope::Any, |site| site.scope)
    }
}

impl RankComparison {
    pub fn count(&self, standing: Standing) -> usize {
        let groups = self
            .groups
            .iter()
            .filter(|group| group.standing == standing);
        groups.map(|group| group.members.len()).sum()
    }

    pub fn crowd_group(&self) -> Option<&RankGroup> {
        Some(&self.groups[self.crowd?])
    }

    pub fn suspect_groups(&self) -> impl Iterator<Item = &RankGroup> {
        self.suspects.iter().map(|&group| &self.groups[group])
    }

    pub fn suspect_ranks(&self) -> impl Iterator<Item = u32> {
        let live = self
            .suspect_groups()
            .flat_map(|group| &group.members)
            .map(|suspect| suspect.number);
        let lost = self
            .job
            .exited
            .iter()
            .map(|&(number, _)| number)
            .chain(self.job.gone.iter());
        let by_counts = self.nccl.iter().filter(|_| self.blame == Blame::Counts);
        live.chain(lost.filter(|_| self.blames_lost))
            .chain(by_counts.flat_map(|nccl| nccl.suspects.iter()))
            .chain(self.not_joined.iter())
    }

    /// The ranks that work while the others wait for them.
    pub fn stragglers(&self) -> RankSet {
        let late = self
            .suspect_groups()
            .filter(|group| group.standing == Standing::Working);
        late.flat_map(|group| &group.members)
            .map(|member| member.number)
            .collect()
    }
}
