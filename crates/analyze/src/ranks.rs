//! Compares the ranks of a job, to find the ones that the others wait for.
//!
//! [`job`] sorts the processes into jobs, [`position`] says where each rank is, [`blame`] picks the suspects, and
//! [`wording`] and [`tree`] put that into the report.

mod blame;
mod job;
mod position;
mod site;
#[cfg(test)]
mod tests;
mod tree;
mod wording;

use std::cmp::Reverse;

use hangprobe_model::{RankSet, Report, Verdict};
use rustc_hash::FxHashSet;

use crate::ThreadAssessment;
use crate::judge::Case;
use blame::Comparison;
use job::Job;
use position::{Locator, Standing};
use wording::Narrator;

/// Adds what the ranks show together to a report of what each process shows alone.
pub(crate) fn compare(case: &Case, threads: &[ThreadAssessment], report: &mut Report) {
    let recording = case.recording;
    let jobs = Job::all(recording);
    let mut locator = Locator::new(case, threads);
    let mut comparisons: Vec<_> = jobs.iter().map(|job| Comparison::new(job, &mut locator)).collect();
    comparisons.sort_by_key(|it| (it.suspect_ranks().next().is_none(), Reverse(it.job.ranks.len())));
    let sites = &locator.sites;

    let mut leading = Vec::new();
    for comparison in &comparisons {
        let mut findings = Narrator { case, sites, comparison }.findings(&mut report.findings);
        if let Some((name, first)) = comparison.job.name.as_ref().filter(|_| jobs.len() > 1).zip(findings.first_mut()) {
            first.summary = format!("Job {name}: {}", first.summary);
        }
        // One rank has nothing to be compared with, so what it does itself comes first.
        let is_news = comparison.job.ranks.len() > 1 || comparison.blames_lost;
        if is_news { &mut leading } else { &mut report.findings }.extend(findings);
    }
    leading.extend(wording::unreached(recording));
    report.findings.splice(..0, leading);
    report.suspect_ranks = comparisons.iter().flat_map(Comparison::suspect_ranks).collect();
    let suspects: FxHashSet<_> = comparisons.iter().flat_map(Comparison::suspects).filter_map(|it| it.thread).collect();
    report.groups.sort_by_cached_key(|group| !group.threads.iter().any(|thread| suspects.contains(thread)));
    if let Some(comparison) = comparisons.first() {
        report.rank_tree = tree::merge(sites, comparison);
    }

    if let [comparison] = &comparisons[..] {
        revise_verdict(case, comparison, report);
    }
    report.partial = report.verdict == Verdict::Hung
        && (!recording.unreached.is_empty()
            || comparisons.iter().any(|comparison| comparison.may_wait_for_unsampled(recording))
            || jobs.is_empty() && !recording.whole_job && locator.any_waits_for_ranks());
}

/// The ranks decide whether a job progresses: a launcher that relays output does not, nor does a monitor.
fn revise_verdict(case: &Case, comparison: &Comparison, report: &mut Report) {
    if matches!(report.verdict, Verdict::Crashed | Verdict::Deadlock) {
        return;
    }
    let has = |standing| comparison.groups.iter().any(|group| group.standing == standing);
    let ranks = || comparison.job.ranks.iter().map(|&(_, process)| &case.processes[process.index()]);
    if has(Standing::Working) {
        if report.verdict != Verdict::Progressing {
            (report.verdict, report.stuck_for) = (Verdict::Progressing, None);
            report.headline = crate::headline(case, Verdict::Progressing, None);
        }
        let late = comparison.suspects().filter(|suspect| suspect.standing == Standing::Working);
        let late: RankSet = late.map(|straggler| straggler.number).collect();
        if !late.is_empty() {
            report.headline = format!("the others wait for {}, still at work", wording::label(&late));
        }
    } else if report.verdict != Verdict::Hung
        && ranks().all(|rank| !matches!(rank.verdict, Verdict::Unknown | Verdict::Progressing))
        && !(has(Standing::Elsewhere) && outsider_works(case))
        && let Some(stuck_for) = ranks().filter(|rank| rank.verdict == Verdict::Hung).map(|rank| rank.stuck_for).min()
    {
        let records = || comparison.job.ranks.iter().map(|&(_, process)| &case.recording[process]);
        let last_work = case.last_work(records().flat_map(|process| process.threads.iter().copied()));
        let end = records().filter_map(|process| process.last_time).max();
        let stuck_for = stuck_for.min(last_work.zip(end).map(|(work, end)| end.saturating_sub(work)).or(stuck_for));
        (report.verdict, report.stuck_for) = (Verdict::Hung, stuck_for);
        report.headline = crate::headline(case, Verdict::Hung, stuck_for);
    }
}

/// Whether a process works that is no rank, helper or launcher. It may be a server that a rank waits for.
fn outsider_works(case: &Case) -> bool {
    let infos = || case.recording.processes.iter().map(|process| &process.info);
    let parents: FxHashSet<_> = infos().map(|info| (&info.host, info.parent_pid)).collect();
    infos().zip(&case.processes).any(|(info, process)| {
        let is_launcher = || parents.contains(&(&info.host, info.pid));
        process.verdict == Verdict::Progressing && info.rank.is_none() && !is_launcher()
    })
}
