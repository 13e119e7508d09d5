//! The verdict. Start from the threads that the job needs, follow what each waits for, and judge by what is at the end.

use std::time::Duration;

use hangprobe_model::{
    Activity, Liveness, ProcessId, ProcessRecord, RankComparison, Role, ThreadId, Verdict,
};

use crate::analysis::Analysis;
use crate::window::DEFAULT_WINDOW;

pub(crate) struct Decision {
    pub verdict: Verdict,
    pub stuck_for: Option<Duration>,
    pub partial: bool,
    /// One for each process, taken alone.
    pub processes: Vec<Verdict>,
    /// The user's progress file overruled what the threads show.
    pub is_by_progress_file: bool,
}

/// `stall` is a watchdog's limit.
pub(crate) fn decide(
    analysis: &Analysis,
    comparisons: &[RankComparison],
    stall: Option<Duration>,
) -> Decision {
    let processes = analysis.map_processes(|process| of_process(analysis, process));
    let by_threads = of_job(analysis, &processes);
    let (mut verdict, mut stuck_for) = (by_threads, stuck_for(analysis, by_threads));

    // To a watchdog, ranks that wait for the whole window are stalled, however hard the straggler works.
    if let Some(waited) = straggler_wait(analysis, comparisons)
        .filter(|_| stall.is_some() && verdict == Verdict::Progressing)
    {
        (verdict, stuck_for) = (Verdict::Stalled, Some(waited));
    }
    let before_file = verdict;
    if let Some(file) = &analysis.recording.progress {
        let is_changing = file.has_changed && file.unchanged_for < analysis.window.length;
        let is_overdue = stall.is_some_and(|stall| file.unchanged_for >= stall);
        match verdict {
            Verdict::Hung | Verdict::Stalled if is_changing => {
                (verdict, stuck_for) = (Verdict::Progressing, None)
            }
            Verdict::Stalled | Verdict::Progressing | Verdict::Idle | Verdict::Unknown
                if is_overdue =>
            {
                (verdict, stuck_for) = (Verdict::Stalled, Some(file.unchanged_for));
            }
            _ => {}
        }
    }
    let is_by_progress_file = verdict != before_file;
    // A launcher's ranks may be on other nodes.
    let counts = |thread: &ThreadId| {
        analysis.role(*thread).is_needed() || analysis.recording[*thread].info.is_main
    };
    let leaves_sight = analysis
        .threads()
        .filter(counts)
        .any(|thread| analysis.node(thread).leaves_sight);
    let is_users_word = stall
        .zip(analysis.recording.progress.as_ref())
        .is_some_and(|(stall, file)| file.unchanged_for >= stall);
    let may_await_others = leaves_sight || !analysis.recording.unreached.is_empty();
    let view = analysis
        .recording
        .schedule
        .and_then(|schedule| schedule.watchdog);
    // A deadlock or a crash is proven here, whatever the rest of the job does.
    let partial = matches!(verdict, Verdict::Hung | Verdict::Stalled)
        && (may_await_others && !is_users_word || view.is_some_and(|view| !view.is_whole));
    Decision {
        verdict,
        stuck_for,
        partial,
        processes,
        is_by_progress_file,
    }
}

fn by_liveness(liveness: Liveness) -> Verdict {
    match liveness {
        Liveness::Deadlocked | Liveness::Dead => Verdict::Hung,
        Liveness::Pending => Verdict::Stalled,
        Liveness::Sleeping | Liveness::Idle => Verdict::Idle,
        Liveness::Unknown => Verdict::Unknown,
        Liveness::Advancing | Liveness::Working => Verdict::Progressing,
    }
}

/// The first of `order` that is among `verdicts`.
fn first_of(order: &[Verdict], verdicts: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    verdicts
        .filter_map(|verdict| order.iter().position(|&listed| listed == verdict))
        .min()
        .map(|place| order[place])
}

fn of_process(analysis: &Analysis, process: ProcessId) -> Verdict {
    use Verdict::*;
    let record = &analysis.recording[process];
    let (live, needed) = (
        || record.live_threads.iter().copied(),
        || analysis.needed(process),
    );
    if live().any(|thread| analysis.has_crashed(thread)) {
        return Crashed;
    }
    if live().any(|it| analysis.is_deadlocked(it) || analysis.task_deadlock(it).is_some()) {
        return Deadlock;
    }
    if live().next().is_some()
        && live().all(|thread| analysis.activity(thread) == Activity::Stopped)
    {
        return Stopped;
    }
    if !live().any(|thread| analysis.is_timed(thread)) {
        return Unknown;
    }
    // It was caught in an `exec`, or on its way out.
    if analysis.main_thread(process).is_none()
        && needed().next().is_none()
        && !record.threads.iter().any(|&thread| analysis.works(thread))
    {
        return Unknown;
    }
    let verdict_of = |thread| by_liveness(analysis.liveness(thread));
    let main = match analysis.is_outside_job(process) {
        true => analysis.main_thread(process),
        false => needed().find(|&thread| *analysis.role(thread) == Role::Main),
    };
    let verdict = match main.map_or(Idle, verdict_of) {
        // A main thread that only awaits clients or sleeps leaves the work to the others.
        Idle if record.threads.iter().any(|&thread| analysis.works(thread)) => Progressing,
        Idle if live().any(|thread| {
            *analysis.role(thread) == Role::Other && analysis.activity(thread) == Activity::Unclear
        }) =>
        {
            Unknown
        }
        Idle => first_of(
            &[Progressing, Hung, Stalled, Unknown],
            needed().map(verdict_of),
        )
        .unwrap_or(Idle),
        verdict => verdict,
    };
    // A wait that ended with the process was a hang only if it had lasted.
    let has_lasted = || {
        matches!(verdict, Hung | Stalled)
            && needed()
                .filter_map(|thread| analysis.quiet_for(thread))
                .min()
                >= Some(DEFAULT_WINDOW)
    };
    if record.exited && verdict != Progressing && !has_lasted() {
        Unknown
    } else {
        verdict
    }
}

fn of_job(analysis: &Analysis, verdicts: &[Verdict]) -> Verdict {
    use Verdict::*;
    let verdict = |process: ProcessId| verdicts[process.index()];
    let first = |order: &[Verdict], processes: &[ProcessId]| {
        first_of(order, processes.iter().copied().map(verdict))
    };
    let members = || {
        analysis
            .processes()
            .filter(|&process| !analysis.is_outside_job(process))
    };
    let live: Vec<_> = members()
        .filter(|&process| !analysis.window.has_ended(&analysis.recording[process]))
        .collect();
    if let Some(fatal) = first(&[Crashed, Deadlock], &live) {
        return fatal;
    }
    // What a process below another does counts through the waits that lead to it.
    let needed = live
        .iter()
        .filter(|&&process| analysis.needed(process).next().is_some());
    let (below, top): (Vec<_>, Vec<_>) =
        needed.partition(|&&process| analysis.is_below_needed(process));
    let ranks: Vec<_> = top
        .iter()
        .copied()
        .filter(|&process| analysis.rank_of(process).is_some())
        .collect();
    let is_unclear =
        |thread| analysis.activity(thread) == Activity::Unclear && analysis.is_timed(thread);
    let may_work = top
        .iter()
        .any(|&process| analysis.needed(process).any(is_unclear));
    // These include the short commands of a script.
    let any_works = members()
        .any(|process| verdict(process) == Progressing && !analysis.is_below_needed(process));

    const ORDER: [Verdict; 5] = [Progressing, Hung, Stalled, Stopped, Unknown];
    match (first(&ORDER, &ranks), first(&ORDER, &top)) {
        // Whatever runs beside a job's ranks, they do not wait for it.
        (Some(Hung | Stalled), _) | (_, Some(Hung)) if any_works => Stalled,
        _ if any_works => Progressing,
        (_, Some(Hung | Stalled)) if may_work => Unknown,
        (_, Some(verdict)) => verdict,
        // All on top are idle. A server may yet deal with a worker of its own that hangs.
        _ if members().any(|process| verdict(process) == Progressing) => Progressing,
        _ if first(&[Hung, Stalled], &below).is_some() => Stalled,
        _ if top.is_empty() => first(&[Stopped, Unknown, Idle], &live).unwrap_or(Unknown),
        _ => Idle,
    }
}

fn stuck_for(analysis: &Analysis, verdict: Verdict) -> Option<Duration> {
    let live = || {
        analysis
            .threads()
            .filter(|&thread| !analysis.recording[thread].exited)
            .filter(|&thread| !analysis.is_outside_job(analysis.process_of(thread)))
    };
    let longest = |is_it: &dyn Fn(ThreadId) -> bool| {
        live()
            .filter(|&thread| is_it(thread))
            .filter_map(|thread| analysis.quiet_for(thread))
            .max()
    };
    match verdict {
        // A handler that is still at work has been so for as long as it was seen.
        Verdict::Crashed => {
            let working = live().filter(|&thread| {
                analysis.has_crashed(thread) && analysis.activity(thread) == Activity::Works
            });
            longest(&|thread| analysis.has_crashed(thread)).max(
                working
                    .filter_map(|thread| {
                        let window = analysis.summary(thread)?.window;
                        Some(window.length(&analysis.recording[thread]))
                    })
                    .max(),
            )
        }
        Verdict::Deadlock => longest(&|thread| analysis.is_deadlocked(thread)).max(
            live()
                .filter_map(|thread| analysis.task_deadlock(thread)?)
                .max(),
        ),
        Verdict::Hung | Verdict::Stalled => {
            let stuck = live()
                .filter(|&thread| analysis.is_stuck(thread))
                .filter_map(|thread| analysis.quiet_for(thread));
            // Work that has stopped may be what they were waiting for. Work that goes on has been found not to be.
            let has_stopped = |thread| {
                analysis.role(thread).background().is_none()
                    && !analysis.works(thread)
                    && !analysis.is_outside_job(analysis.process_of(thread))
            };
            let since_work = analysis.map_threads(|thread| {
                if !has_stopped(thread) {
                    return None;
                }
                let last = analysis
                    .steps(thread)
                    .into_iter()
                    .rfind(|step| step.pace.is_work())?;
                Some(
                    analysis
                        .window
                        .end(analysis.recording.process_of(thread))?
                        .saturating_sub(last.until),
                )
            });
            // What a process did before a wait led to it is not known.
            let followed = analysis
                .recording
                .processes
                .iter()
                .filter(|process| process.info.followed.is_some() && !process.exited);
            stuck
                .chain(since_work.into_iter().flatten())
                .chain(followed.filter_map(ProcessRecord::observed))
                .min()
        }
        _ => None,
    }
}

/// For how long the ranks that stragglers hold up have all waited, if that is the whole window.
fn straggler_wait(analysis: &Analysis, comparisons: &[RankComparison]) -> Option<Duration> {
    let held_up = comparisons
        .iter()
        .filter(|comparison| !comparison.stragglers().is_empty());
    let waited = held_up.filter_map(|comparison| {
        let crowd = comparison.groups[comparison.crowd?].threads();
        crowd
            .map(|thread| analysis.summary(thread)?.quiet_for)
            .min()
            .flatten()
    });
    waited.max().map(Duration::from)
}
