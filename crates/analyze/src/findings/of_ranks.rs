//! Findings that come of comparing the ranks of a job.

use hangprobe_model::{
    Basis, Finding, FindingKind, RankComparison, RankSubject, Standing, ThreadId,
};
use rustc_hash::FxHashSet;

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
    if comparison.blames_lost {
        findings.push(finding(FindingKind::MissingRank, Basis::Observed, None));
    }
    for &group in suspects.iter().take(MAX_SUSPECTS) {
        let (kind, basis) = match groups[group].standing {
            Standing::Crashed => (FindingKind::Crash, Basis::Proven),
            Standing::Deadlocked => (FindingKind::AbsentRank, Basis::Proven),
            Standing::Working => (FindingKind::Straggler, Basis::Observed),
            Standing::Waiting => (FindingKind::MismatchedCall, Basis::Suspected),
            _ => (FindingKind::AbsentRank, Basis::Observed),
        };
        findings.push(finding(kind, basis, Some(group)));
    }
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
        first.threads.extend(crowd.threads());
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
