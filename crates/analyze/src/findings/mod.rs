//! Says what is at the end of each chain of waits, most important first.

mod by_details;
mod of_gpus;
pub(crate) mod of_logs;
mod of_ranks;
mod of_tasks;
mod of_threads;

use hangprobe_model::{Basis, Blame, Finding, FindingKind, RankComparison};

use crate::analysis::Analysis;
use crate::decision::Decision;
pub(crate) use of_threads::{ActivityKey, kind};

pub(crate) fn findings(
    analysis: &Analysis,
    comparisons: &[RankComparison],
    decision: &Decision,
) -> Vec<Finding> {
    let mut of_threads = of_threads::findings(analysis, decision);
    of_tasks::refine(analysis, &mut of_threads);
    let (mut findings, mut trailing) = (Vec::new(), Vec::new());
    for (index, comparison) in comparisons.iter().enumerate() {
        let found = of_ranks::findings(analysis, index, comparison, &mut of_threads);
        // One rank has nothing to be compared with, so what it does itself comes first.
        let is_news = comparison.job.ranks.len() > 1
            || comparison.blames_lost
            || matches!(comparison.blame, Blame::Cycle | Blame::Counts);
        if is_news {
            &mut findings
        } else {
            &mut trailing
        }
        .extend(found);
    }
    let (own_errors, device_errors) = of_gpus::findings(analysis);
    findings.splice(0..0, own_errors);
    if !analysis.recording.unreached.is_empty() {
        findings.push(about_no_thread(FindingKind::UnreachedNode));
    }
    if decision.is_by_progress_file {
        findings.insert(0, about_no_thread(FindingKind::ProgressFile));
    }
    // Such an error may be days old, and have nothing to do with the hang.
    let place = findings.len().max(1);
    findings.extend(of_threads.into_iter().chain(trailing));
    let place = place.min(findings.len());
    findings.splice(place..place, device_errors);
    findings
}

fn about_no_thread(kind: FindingKind) -> Finding {
    Finding {
        kind,
        basis: Basis::Observed,
        threads: Vec::new(),
        subjects: 0,
        chain: Vec::new(),
        is_cause: true,
        observed: None,
        ranks: None,
    }
}
