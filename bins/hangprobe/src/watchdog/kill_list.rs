//! Which processes `--kill` is to end. A pattern or a list of pids may take in healthy jobs, or an editor.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use hangprobe_analyze::jobs;
use hangprobe_model::{Diagnosis, ProcessInfo, Recording, Verdict};

/// The ranks and helpers of each job that is stuck, and the stuck processes that belong to no job.
pub fn kill_list<'a>(recording: &'a Recording, report: &Diagnosis) -> Vec<&'a ProcessInfo> {
    let jobs = jobs(recording);
    let verdict = |index: usize| report.process_verdicts[index];
    // Beside a deadlock or a crash others may work, and then to wait for them is no fault.
    let is_culprit = |index| match verdict(index) {
        Verdict::Hung => report.verdict == Verdict::Hung,
        verdict => verdict.is_stuck(),
    };
    // The verdict on several jobs together does not allow for a slow rank in one of them.
    let may_move = |job: usize| {
        let is_slow = |verdict| matches!(verdict, Verdict::Progressing | Verdict::Unknown);
        jobs.len() > 1
            && report.verdict == Verdict::Hung
            && jobs[job].iter().any(|rank| is_slow(verdict(rank.index())))
    };

    let live = || {
        recording
            .processes
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.exited)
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
        None => is_culprit(index) && (jobs.is_empty() || verdict(index) != Verdict::Hung),
    };
    live()
        .filter(is_to_be_killed)
        .map(|(_, info)| info)
        .collect()
}
