//! Which processes `--kill` is to end. A pattern or a list of pids may take in healthy jobs, or an editor.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use hangprobe_analyze::jobs;
use hangprobe_model::{ProcessInfo, Verdict};

use crate::{Incident, ProcessKey};

/// The ranks and helpers of each job that is stuck, and the stuck processes that belong to no job, in order.
///
/// `is_overdue` means that the progress file, which speaks for all that is watched, has not changed in time.
pub(crate) fn kill_list<'a>(incident: &'a Incident, is_overdue: bool) -> Vec<ProcessKey> {
    let (recording, report) = (&incident.recording, &incident.diagnosis);
    let jobs = jobs(recording);
    let verdict = |index: usize| report.process_verdicts[index];
    let is_proven = |verdict| matches!(verdict, Verdict::Deadlock | Verdict::Crashed);
    let is_overdue = is_overdue && !is_proven(report.verdict);
    let is_all_idle =
        (recording.processes.iter().zip(&report.process_verdicts)).all(|(process, &verdict)| {
            process.exited || process.info.is_outside_job() || verdict == Verdict::Idle
        });
    // A straggler works, so only the finding names it.
    let named: BTreeSet<_> = (report.findings.first().into_iter())
        .filter(|_| report.verdict == Verdict::Stalled)
        .flat_map(|finding| &finding.threads)
        .map(|&thread| recording[thread].info.process.index())
        .collect();
    let is_culprit = |index| match verdict(index) {
        // An idle process may be an editor that matched the pattern.
        verdict if is_overdue => verdict != Verdict::Idle || is_all_idle,
        // Beside a deadlock or a crash others may work, and then to wait for them is no fault.
        Verdict::Hung => !is_proven(report.verdict),
        Verdict::Stalled => report.verdict == Verdict::Stalled,
        verdict => is_proven(verdict) || named.contains(&index),
    };
    // The verdict on several jobs together does not allow for a slow rank in one of them.
    let may_move = |job: usize| {
        let is_slow = |index| {
            matches!(verdict(index), Verdict::Progressing | Verdict::Unknown) && !is_culprit(index)
        };
        jobs.len() > 1
            && !is_proven(report.verdict)
            && jobs[job].iter().any(|rank| is_slow(rank.index()))
    };

    let live = || {
        recording
            .processes
            .iter()
            .enumerate()
            // A process that a wait led to is only looked at.
            .filter(|(_, it)| !it.exited && !it.info.is_outside_job())
            .map(|(at, it)| (at, &it.info))
    };
    let by_pid: BTreeMap<_, _> = live()
        .map(|(_, info)| ((&info.host, info.pid), info))
        .collect();
    let (mut job_by_pid, mut job_by_rank) = (BTreeMap::new(), BTreeMap::new());
    let rank_of = |info: &'a ProcessInfo| {
        info.rank
            .as_ref()
            .map(|rank| (&rank.job, rank.size, rank.number))
    };
    for (job, ranks) in jobs.iter().enumerate() {
        for info in ranks.iter().map(|&rank| &recording[rank].info) {
            job_by_pid.insert((&info.host, info.pid), job);
            job_by_rank
                .entry(rank_of(info))
                .and_modify(|sole| *sole = None)
                .or_insert(Some(job));
        }
    }
    let job_of = |info: &'a ProcessInfo| {
        let line = successors(Some(info), |&child| {
            by_pid.get(&(&child.host, child.parent_pid)).copied()
        });
        let above = line
            .take(by_pid.len())
            .find_map(|it| job_by_pid.get(&(&it.host, it.pid)).copied());
        above.or_else(|| *job_by_rank.get(&rank_of(info))?)
    };

    let mut stuck: BTreeSet<_> = live()
        .filter(|&(at, _)| is_culprit(at))
        .filter_map(|(_, it)| job_of(it))
        .collect();
    stuck.retain(|&job| !may_move(job));
    let is_to_be_killed = |&(index, info): &(usize, &'a ProcessInfo)| match job_of(info) {
        Some(job) => stuck.contains(&job),
        // A launcher looks hung whenever its ranks are quiet.
        None => is_culprit(index) && (jobs.is_empty() || is_proven(verdict(index))),
    };
    let mut list: Vec<_> = live()
        .filter(is_to_be_killed)
        .filter_map(|(_, info)| ProcessKey::of(info))
        .collect();
    list.sort();
    list
}
