//! Compares the ranks of a job, to find the ones that the others wait for.
//!
//! [`job`] sorts the processes into jobs, [`position`] says where each rank is, [`blame`] picks the suspects, and
//! [`verdict`], [`wording`] and [`tree`] put that into the report.

mod blame;
mod job;
mod phrases;
mod position;
mod site;
#[cfg(test)]
mod tests;
mod tree;
mod verdict;
mod wording;

use std::cmp::Reverse;

use hangprobe_model::{Diagnosis, Finding, ProcessId, Recording, Verdict};
use rustc_hash::FxHashSet;

use crate::ThreadAssessment;
use crate::judge::Analysis;
use crate::rules::Kind;
use blame::Comparison;
use job::Job;
use position::{Locator, Standing};
use wording::Narrator;

/// The live ranks of each job. Where jobs cannot be told apart, each of their ranks is given alone.
pub fn jobs(recording: &Recording) -> Vec<Vec<ProcessId>> {
    let parts = |job: Job| -> Vec<Vec<_>> {
        let size = if job.has_repeats { 1 } else { job.ranks.len() };
        job.ranks
            .chunks(size)
            .map(|part| part.iter().map(|&(_, process)| process).collect())
            .collect()
    };
    Job::all(recording).into_iter().flat_map(parts).collect()
}

/// Adds what the ranks show together to a report of what each process shows alone.
pub(crate) fn compare(case: &Analysis, threads: &[ThreadAssessment], report: &mut Diagnosis) {
    let recording = case.recording;
    let jobs = Job::all(recording);
    let mut locator = Locator::new(case, threads);
    let mut comparisons: Vec<_> = jobs
        .iter()
        .map(|job| Comparison::new(job, &mut locator))
        .collect();
    comparisons.sort_by_key(|it| {
        (
            it.suspect_ranks().next().is_none(),
            Reverse(it.job.ranks.len()),
        )
    });
    let sites = &locator.sites;

    let mut leading = Vec::new();
    for comparison in &comparisons {
        let mut findings = Narrator {
            case,
            sites,
            comparison,
        }
        .findings(&mut report.findings);
        if let Some((name, first)) = comparison
            .job
            .name
            .as_ref()
            .filter(|_| jobs.len() > 1)
            .zip(findings.first_mut())
        {
            first.summary = format!("Job {name}: {}", first.summary);
        }
        if !comparison.suspects.is_empty() {
            drop_helpers_of_waiting_ranks(case, threads, comparison, &mut report.findings);
        }
        // One rank has nothing to be compared with, so what it does itself comes first.
        let is_news = comparison.job.ranks.len() > 1 || comparison.blames_lost;
        if is_news {
            &mut leading
        } else {
            &mut report.findings
        }
        .extend(findings);
    }
    leading.extend(wording::unreached(recording));
    report.findings.splice(..0, leading);
    report.suspect_ranks = comparisons
        .iter()
        .flat_map(Comparison::suspect_ranks)
        .collect();
    let suspects: FxHashSet<_> = comparisons
        .iter()
        .flat_map(Comparison::suspects)
        .filter_map(|it| it.thread)
        .collect();
    report
        .groups
        .sort_by_cached_key(|group| !group.threads.iter().any(|thread| suspects.contains(thread)));
    if let Some(comparison) = comparisons.first() {
        report.rank_tree = tree::merge(sites, comparison);
    }

    if let [comparison] = &comparisons[..] {
        verdict::revise(case, comparison, report);
    }
    report.partial = report.verdict == Verdict::Hung
        && (!recording.unreached.is_empty()
            || comparisons
                .iter()
                .any(|comparison| comparison.may_wait_for_unsampled(recording))
            || comparisons
                .iter()
                .any(|comparison| verdict::any_awaits_stranger(case, comparison))
            || jobs.is_empty() && !recording.whole_job && locator.any_waits_for_ranks());
}

/// The thread that carries out a waiting rank's collective, as gloo's worker does, only says the same again.
fn drop_helpers_of_waiting_ranks(
    case: &Analysis,
    threads: &[ThreadAssessment],
    comparison: &Comparison,
    findings: &mut Vec<Finding>,
) {
    let waiting = comparison
        .groups
        .iter()
        .filter(|group| group.standing == Standing::Waiting);
    let waiting: FxHashSet<_> = waiting
        .flat_map(|group| &group.members)
        .map(|rank| rank.process)
        .collect();
    findings.retain(|finding| {
        !finding.threads.iter().all(|&thread| {
            waiting.contains(&case.recording[thread].info.process)
                && threads[thread.index()]
                    .wait
                    .as_ref()
                    .is_some_and(|wait| wait.kind == Kind::Ranks)
                && case.crashes[thread.index()].is_none()
        })
    });
}
