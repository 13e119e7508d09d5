//! Findings that come of comparing the ranks of a job.

use hangprobe_model::{
    Basis, Blame, Finding, FindingKind, RankComparison, RankGroup, RankSubject, Standing, ThreadId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Analysis;

/// Of groups of suspects. The tree and `suspect_ranks` have them all.
const MAX_SUSPECTS: usize = 6;

/// Most important first. They take the place of those in `of_threads` that would say the same again.
pub(super) fn findings(
    analysis: &Analysis,
    index: usize,
    comparison: &RankComparison,
    of_threads: &mut Vec<Finding>,
) -> Vec<Finding> {
    let RankComparison {
        job,
        groups,
        suspects,
        ..
    } = comparison;
    let crowd = comparison.crowd.map(|crowd| &groups[crowd]);
    let finding = |kind, basis, group: Option<usize>| {
        let threads: Vec<_> = group
            .into_iter()
            .flat_map(|group| groups[group].threads())
            .collect();
        let waiter = crowd.and_then(|crowd| crowd.threads().next());
        let beyond = threads
            .first()
            .map(|&suspect| chain_of_rank(analysis, suspect))
            .unwrap_or_default();
        Finding {
            kind,
            basis,
            subjects: threads.len(),
            threads,
            chain: waiter.into_iter().chain(beyond).collect(),
            is_cause: true,
            observed: analysis.recording[job.ranks[0].1].observed(),
            ranks: Some(RankSubject {
                comparison: index,
                group,
            }),
        }
    };
    if job.has_repeats {
        return vec![finding(FindingKind::DuplicateRanks, Basis::Observed, None)];
    }
    let Some(crowd) = crowd else {
        return Vec::new();
    };

    let mut findings = Vec::new();
    let (blame, basis) = (comparison.blame, comparison.basis);
    // One finding tells of all suspects that wait, and of those that were not sampled.
    let waiting = || {
        comparison
            .suspect_groups()
            .filter(|it| it.standing == Standing::Waiting)
    };
    let is_seen_elsewhere = |rank| {
        let mut others = comparison
            .suspect_groups()
            .filter(|it| it.standing != Standing::Waiting);
        others.any(|group| {
            group
                .members
                .binary_search_by_key(&rank, |it| it.number)
                .is_ok()
        })
    };
    let of_all = match blame {
        Blame::Cycle => Some(FindingKind::RankCycle),
        Blame::Mismatch => Some(FindingKind::MismatchedCall),
        Blame::Transfer => Some(FindingKind::StuckTransfer),
        Blame::Counts if !comparison.suspect_ranks().all(is_seen_elsewhere) => {
            Some(FindingKind::BehindRank)
        }
        _ => None,
    };
    if let Some(kind) = of_all {
        let threads: Vec<_> = waiting().flat_map(RankGroup::threads).collect();
        let mut found = finding(kind, basis, None);
        found.chain.extend(threads.first());
        if matches!(blame, Blame::Cycle | Blame::Mismatch) {
            found.chain = round_of_cycle(comparison);
        }
        (found.subjects, found.threads) = (threads.len(), threads);
        findings.push(found);
    }
    if comparison.blames_lost {
        findings.push(finding(FindingKind::MissingRank, Basis::Observed, None));
    }
    let apart = (suspects.iter().copied())
        .filter(|&group| of_all.is_none() || groups[group].standing != Standing::Waiting);
    for group in apart.take(MAX_SUSPECTS) {
        let (kind, basis) = match groups[group].standing {
            Standing::Crashed => (FindingKind::Crash, Basis::Proven),
            Standing::Deadlocked => (FindingKind::AbsentRank, Basis::Proven),
            Standing::Stopped => (FindingKind::AbsentRank, Basis::Observed),
            Standing::Working => (FindingKind::Straggler, basis),
            Standing::Waiting => (FindingKind::MismatchedCall, basis),
            _ => (FindingKind::AbsentRank, basis),
        };
        findings.push(finding(kind, basis, Some(group)));
    }
    findings.sort_by_key(|finding| finding.kind != FindingKind::Crash);
    if findings.is_empty() && comparison.count(Standing::Working) == 0 {
        let is_timed = crowd.threads().any(|thread| analysis.is_timed(thread));
        let may_be_unsampled = !job.unsampled.is_empty() || is_timed && !job.is_whole;
        findings.push(finding(
            if may_be_unsampled {
                FindingKind::UnsampledRanks
            } else {
                FindingKind::AllRanksWait
            },
            Basis::Observed,
            None,
        ));
    }

    // A cycle keeps its own finding, which says more than one about ranks can.
    let told = comparison
        .suspect_groups()
        .take(MAX_SUSPECTS)
        .filter(|group| group.standing != Standing::Deadlocked);
    let mut told: FxHashSet<_> = told.flat_map(|group| group.threads()).collect();
    if let Some(first) = findings.first_mut().filter(|_| job.ranks.len() > 1) {
        let subjects: FxHashSet<_> = first.threads.iter().copied().collect();
        (first.threads).extend(crowd.threads().filter(|thread| !subjects.contains(thread)));
        told.extend(
            groups
                .iter()
                .filter(|group| group.standing == Standing::Waiting)
                .flat_map(|group| group.threads()),
        );
    }
    of_threads.retain(|finding| !told.contains(&finding.threads[0]));
    findings
}

/// The threads of one round through the first cycle.
fn round_of_cycle(comparison: &RankComparison) -> Vec<ThreadId> {
    let mut members = FxHashMap::default();
    for wait in &comparison.waits {
        let waiters = wait.waiters.iter();
        let in_cycle = waiters.filter(|it| wait.in_cycle.binary_search(&it.number).is_ok());
        members.extend(in_cycle.map(|waiter| (waiter.number, (waiter, wait))));
    }
    let mut at = comparison
        .waits
        .first()
        .and_then(|wait| wait.in_cycle.first().copied());
    let (mut round, mut places) = (Vec::new(), FxHashMap::default());
    while let Some((waiter, wait)) = at.and_then(|number| members.get(&number)) {
        if let Some(start) = places.insert(waiter.number, round.len()) {
            return round.split_off(start);
        }
        round.extend(waiter.thread);
        let mut onwards = wait
            .awaited
            .iter()
            .filter(|rank| members.contains_key(rank));
        at = onwards.find(|&rank| rank != waiter.number).or(at);
    }
    round
}

/// From the rank's main thread, if its waits lead through `shown`.
fn chain_of_rank(analysis: &Analysis, shown: ThreadId) -> Vec<ThreadId> {
    let process = analysis.process_of(shown);
    let rank = std::iter::once(process)
        .chain(analysis.ancestors(process))
        .find(|&process| analysis.rank_of(process).is_some());
    let from_main = rank
        .and_then(|rank| analysis.main_thread(rank))
        .map(|main| analysis.chain(main));
    from_main
        .filter(|chain| chain.contains(&shown))
        .unwrap_or_else(|| analysis.chain(shown))
}
