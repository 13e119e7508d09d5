//! Finds the ranks that the others were waiting for when they timed out or lost a peer.

use std::cmp::Reverse;

use hangprobe_model::{
    Activity, Basis, Cause, FailureGroup, FailureId, FailureKind, Operation, OperationKind, Part,
    RankSet, Resource, WorkCounts,
};
use rustc_hash::FxHashMap;

use crate::analysis::Analysis;

/// A rank that timed out in a collective, and the process group that this was of.
struct Waiter<'a> {
    rank: u32,
    operation: &'a Operation,
    sequence: u64,
    /// `None` where the log does not say.
    group: Option<Option<&'a str>>,
}

/// As far as the log shows how many there are.
pub(super) fn all_ranks(analysis: &Analysis) -> RankSet {
    let highest = analysis
        .processes()
        .filter_map(|it| analysis.rank_of(it))
        .max();
    let size = highest
        .map(|it| it.saturating_add(1))
        .max(analysis.recording.log.size);
    RankSet::below(size.unwrap_or(0).min(RankSet::MAX_SIZE))
}

/// `None` if no rank waited.
pub(super) fn blame(
    analysis: &Analysis,
    groups: &[FailureGroup],
) -> Option<(Cause, Basis, RankSet)> {
    let recording = analysis.recording;
    let waited = (groups.iter()).filter(|it| matches!(it.part, Part::TimedOut | Part::LostPeer));
    let waited: Vec<_> = waited.flat_map(|group| &group.members).copied().collect();
    waited.first()?;
    let waiters: Vec<_> = waited
        .iter()
        .filter_map(|&id| waiter(analysis, id))
        .collect();
    let waiting: RankSet = waited.iter().filter_map(|id| id.rank(recording)).collect();

    // In each process group, the earliest collective that timed out.
    let mut awaited = FxHashMap::<_, u64>::default();
    for waiter in &waiters {
        if let Some(group) = waiter.group {
            let sequence = awaited.entry(group).or_insert(waiter.sequence);
            *sequence = waiter.sequence.min(*sequence);
        }
    }
    let has_arrived =
        |counts: &WorkCounts| Some(counts.enqueued >= *awaited.get(&counts.group.as_deref())?);
    let (mut behind, mut present) = (Vec::new(), Vec::from_iter(waiting.iter()));
    for process in analysis.processes() {
        let Some(rank) = analysis
            .rank_of(process)
            .filter(|&it| !waiting.contains(it))
        else {
            continue;
        };
        let record = &recording[process];
        let arrivals = || record.log.counts.iter().filter_map(has_arrived);
        let waits = |&thread| analysis.activity(thread) == Activity::Waits(Resource::Ranks);
        if arrivals().any(|is_there| is_there) {
            present.push(rank);
        } else if arrivals().next().is_some() {
            behind.push(rank);
        } else if record.live_threads.iter().any(waits) {
            present.push(rank);
        }
    }
    if !behind.is_empty() {
        return Some((Cause::Behind, Basis::Observed, behind.into_iter().collect()));
    }
    if let Some(odd) = odd_ones(&waiters) {
        return Some((Cause::Mismatch, Basis::Suspected, odd));
    }
    let present: RankSet = present.into_iter().collect();
    let silent: RankSet = all_ranks(analysis)
        .iter()
        .filter(|&it| !present.contains(it))
        .collect();
    // The first rank to time out has the job ended, often before most of the others can.
    let is_named = waited.iter().all(|id| id.rank(recording).is_some());
    Some(if is_named && (1..=present.len()).contains(&silent.len()) {
        (Cause::Silent, Basis::Suspected, silent)
    } else {
        let silent = if is_named { silent } else { RankSet::default() };
        (Cause::Unclear(silent), Basis::Observed, RankSet::default())
    })
}

/// Sends and receives are numbered by each rank for itself.
fn waiter<'a>(analysis: &Analysis<'a>, id: FailureId) -> Option<Waiter<'a>> {
    let recording = analysis.recording;
    let FailureKind::Timeout(operation, _) = &id.get(recording).kind else {
        return None;
    };
    let is_collective =
        matches!(&operation.kind, OperationKind::Collective { name, .. } if &**name != "COALESCED");
    let mut counts = recording[id.process].log.counts.iter();
    Some(Waiter {
        rank: id.rank(recording)?,
        operation,
        sequence: operation.sequence.filter(|_| is_collective)?,
        group: (counts.find(|it| it.failed == operation.sequence)).map(|it| it.group.as_deref()),
    })
}

/// The fewest ranks that wait in another operation than the rest of their process group.
fn odd_ones(waiters: &[Waiter]) -> Option<RankSet> {
    let mut by_group = FxHashMap::<_, FxHashMap<_, Vec<u32>>>::default();
    for waiter in waiters {
        let operations = by_group.entry(waiter.group).or_default();
        operations
            .entry(waiter.operation)
            .or_default()
            .push(waiter.rank);
    }
    // Ranks that are in different groups may rightly be at different operations.
    let sides = by_group.into_iter().filter_map(|(group, operations)| {
        let mut sides: Vec<_> = operations.into_iter().collect();
        sides.sort_by_key(|(_, ranks)| Reverse(ranks.len()));
        let ((most, crowd), others) = sides.split_first()?;
        let is_comparable = |(operation, _): &&(&Operation, _)| {
            group.is_some() || operation.sequence == most.sequence
        };
        let odd: Vec<_> = others
            .iter()
            .filter(is_comparable)
            .flat_map(|it| &it.1)
            .copied()
            .collect();
        (odd.len() < crowd.len()).then_some(odd)
    });
    Some(sides.flatten().collect::<RankSet>()).filter(|odd| !odd.is_empty())
}
