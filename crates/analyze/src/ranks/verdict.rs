//! The ranks decide the job's verdict. A launcher may relay output while they hang, or wait while they rest.

use std::time::Duration;

use hangprobe_model::{Diagnosis, ProcessRecord, RankSet, Recording, ThreadId, Verdict, WaitKind};
use rustc_hash::FxHashMap;

use super::blame::Comparison;
use super::phrases::label;
use super::position::Standing;
use crate::graph::Liveness;
use crate::judge::Analysis;

pub fn revise(case: &Analysis, comparison: &Comparison, report: &mut Diagnosis) {
    if let Some((verdict, stuck_for)) = verdict(case, comparison, report.verdict)
        && verdict != report.verdict
    {
        (report.verdict, report.stuck_for) = (verdict, stuck_for);
        report.headline = crate::headline(case, verdict, stuck_for);
    }
    let late = comparison
        .suspects()
        .filter(|suspect| suspect.standing == Standing::Working);
    let late: RankSet = late.map(|straggler| straggler.number).collect();
    if report.verdict == Verdict::Progressing && !late.is_empty() {
        report.headline = format!("the others wait for {}, still at work", label(&late));
    }
}

/// `None` where the ranks give no reason to doubt the verdict of all processes together.
fn verdict(
    case: &Analysis,
    comparison: &Comparison,
    of_all: Verdict,
) -> Option<(Verdict, Option<Duration>)> {
    let has = |standing| {
        comparison
            .groups
            .iter()
            .any(|group| group.standing == standing)
    };
    let ranks = || {
        comparison
            .job
            .ranks
            .iter()
            .map(|&(_, process)| &case.processes[process.index()])
    };
    let any_rank = |verdict| ranks().any(|rank| rank.verdict == verdict);
    let launchers = launchers(case.recording);
    let any_but_launchers = |verdict, is_wanted: fn(&ProcessRecord) -> bool| {
        let mut processes = case
            .recording
            .processes
            .iter()
            .zip(&case.processes)
            .zip(&launchers);
        processes.any(|((record, judged), &launches)| {
            !launches && !record.exited && judged.verdict == verdict && is_wanted(record)
        })
    };

    match of_all {
        Verdict::Crashed | Verdict::Deadlock => None,
        _ if has(Standing::Working) => Some((Verdict::Progressing, None)),
        Verdict::Hung if all_suspects_wait_outside(case, comparison) => {
            Some((Verdict::Unknown, None))
        }
        Verdict::Hung | Verdict::Unknown if !any_but_launchers(Verdict::Hung, |_| true) => {
            let order = [
                Verdict::Progressing,
                Verdict::Stopped,
                Verdict::Unknown,
                Verdict::Idle,
            ];
            order
                .into_iter()
                .find(|&verdict| any_but_launchers(verdict, |_| true))
                .map(|verdict| (verdict, None))
        }
        _ if any_rank(Verdict::Unknown) || any_rank(Verdict::Progressing) => None,
        // It may be a server that this rank waits for.
        _ if has(Standing::Elsewhere)
            && any_but_launchers(Verdict::Progressing, |it| it.info.rank.is_none()) =>
        {
            None
        }
        _ => {
            let stuck_for = ranks().filter_map(|rank| rank.stuck_for).min()?;
            Some((
                Verdict::Hung,
                Some(stuck_for.min(since_work(case, comparison).unwrap_or(stuck_for))),
            ))
        }
    }
}

/// Then every chain of waits ends in a process that was not sampled, and that may well be at work.
fn all_suspects_wait_outside(case: &Analysis, comparison: &Comparison) -> bool {
    let waits_outside =
        |thread| case.outlook(thread) == Liveness::Outside && last_wait(case, thread).is_some();
    !comparison.blames_lost
        && !comparison.suspects.is_empty()
        && comparison
            .suspects()
            .all(|suspect| suspect.thread.is_some_and(waits_outside))
}

/// Whether a rank waits for a process that was not sampled, or for its output.
pub fn any_awaits_stranger(case: &Analysis, comparison: &Comparison) -> bool {
    let awaits_stranger = |thread| {
        let end = (case.outlook(thread), last_wait(case, thread));
        matches!(
            end,
            (Liveness::Outside, Some(_)) | (Liveness::Input, Some(WaitKind::PipeRead))
        )
    };
    let absent = comparison
        .groups
        .iter()
        .filter(|group| group.standing == Standing::Elsewhere);
    absent
        .flat_map(|group| &group.members)
        .filter_map(|rank| rank.thread)
        .any(awaits_stranger)
}

/// The wait that ends the thread's chain, if its owner is known. A socket's may well be another stuck rank.
fn last_wait(case: &Analysis, thread: ThreadId) -> Option<WaitKind> {
    Some(case.conduct(case.root(thread))?.owned?.kind)
}

fn since_work(case: &Analysis, comparison: &Comparison) -> Option<Duration> {
    let records = || {
        comparison
            .job
            .ranks
            .iter()
            .map(|&(_, process)| &case.recording[process])
    };
    let last_work =
        case.last_work(records().flat_map(|process| process.threads.iter().copied()))?;
    Some(
        records()
            .filter_map(|process| process.last_time)
            .max()?
            .saturating_sub(last_work),
    )
}

/// For each process, whether it is without a rank and above one. srun's ranks are slurmd's children, not its own.
fn launchers(recording: &Recording) -> Vec<bool> {
    let infos = || recording.processes.iter().map(|process| &process.info);
    let mut unranked: FxHashMap<_, _> = infos()
        .enumerate()
        .filter(|(_, info)| info.rank.is_none())
        .map(|(index, info)| ((&info.host, info.pid), index))
        .collect();
    let mut launchers = vec![false; recording.processes.len()];
    for info in
        infos().filter(|info| info.rank.is_some() || info.program.as_deref() == Some("srun"))
    {
        let mut next = if info.rank.is_some() {
            info.parent_pid
        } else {
            info.pid
        };
        while let Some(index) = next.and_then(|pid| unranked.remove(&(&info.host, Some(pid)))) {
            launchers[index] = true;
            next = recording.processes[index].info.parent_pid;
        }
    }
    launchers
}
