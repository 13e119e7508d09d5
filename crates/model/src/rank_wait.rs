//! For whom the ranks of a job wait, by their calls' arguments and by NCCL's counts.

use std::sync::Arc;

use crate::{NcclState, Operation, RankPosition, RankSet};

/// Ranks that wait for the same thing: one that waits for a message, or all that are in one collective.
#[derive(Clone, Debug, PartialEq)]
pub struct RankWait {
    /// By number.
    pub waiters: Vec<RankPosition>,
    /// Of those in the call, the one that tells the most.
    pub operation: Operation,
    /// Empty where that is not known, or where all have come.
    pub awaited: RankSet,
    /// The other side has made the matching call.
    pub is_matched: bool,
    /// Its data may be on the way: a message's other side may have been begun, or a collective is large enough.
    pub may_be_moving: bool,
    /// A message that is here and may be the one that was meant.
    pub near_miss: Option<Operation>,
    /// The waiters that are part of a cycle. The others only wait for it.
    pub in_cycle: Vec<u32>,
    /// Which cycle that is. Cycles that do not touch have different numbers.
    pub cycle: Option<usize>,
}

/// NCCL's account of a job, in the job's own rank numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NcclComparison {
    pub lags: Vec<NcclLag>,
    /// Ranks that do not answer, or whose communicator has failed or is gone. The gravest first.
    pub faults: Vec<NcclFault>,
    /// Those of `lags` and `faults` that the others wait for.
    pub suspects: RankSet,
    /// Each suspect is ahead somewhere else, and is only in the minority.
    pub is_by_minority: bool,
    /// How many collectives have been launched, counted once for each communicator.
    pub launched: u64,
    /// Where NCCL says that the suspects are: the number, the node's address and the pid.
    pub places: Vec<(u32, Arc<str>, u32)>,
}

/// Members of one communicator that have launched fewer of one collective than the others.
#[derive(Clone, Debug, PartialEq)]
pub struct NcclLag {
    pub communicator: Arc<str>,
    pub collective: Arc<str>,
    /// Those with the lowest count, and that count.
    pub behind: (RankSet, u64),
    /// The others, and the lowest of their counts.
    pub ahead: (RankSet, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NcclFault {
    pub state: NcclState,
    pub error: Option<u32>,
    pub ranks: RankSet,
}

impl RankWait {
    pub fn ranks(&self) -> RankSet {
        self.waiters.iter().map(|waiter| waiter.number).collect()
    }

    /// The ranks of these waits that are part of a cycle.
    pub fn ranks_in_cycle(waits: &[Self]) -> RankSet {
        (waits.iter().flat_map(|wait| &wait.in_cycle).copied()).collect()
    }
}
