//! Sums up what one thread did in the window that is judged.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{
    Activity, CrashCause, DeadChild, Evidence, Gil, HistoryWindow, Observation, ProcessRecord,
    Proof, Resource, Role, SchedulerState, StackId, SystemCall, ThreadRecord, ThreadSummary,
    WaitDetails, WaitKind,
};
use rustc_hash::FxHashMap;

use crate::activity;
use crate::crash::find_crash;
use crate::pace::{Pace, is_interrupted, only_dozes, readable, shows_stay, steps};
use crate::ranks::lasting_call;
use crate::rules::Reader;
use crate::sharing::Sharing;
use crate::tasks;
use crate::window::Window;

pub(crate) fn summarize(
    process: &ProcessRecord,
    thread: &ThreadRecord,
    window: Window,
    reader: &Reader,
) -> Option<ThreadSummary> {
    let history = readable(thread, reader);
    let latest = history.last()?;
    let first_readable = history[0]
        .since()
        .filter(|_| history.len() < thread.history.len());
    // Without a start, the latest sample is all that counts.
    let start = window
        .start_for(process)
        .map(|start| start.max(first_readable.unwrap_or(start)));
    let judged = HistoryWindow::new(thread, thread.history.len() - history.len(), start);
    let recent = judged.recent(thread);
    let steps = steps(thread, process, reader);
    let has = |pace| {
        steps
            .iter()
            .rev()
            .take_while(|step| Some(step.until) > start)
            .any(|step| step.pace == pace)
    };
    let since_last = |is_wanted: fn(Pace) -> bool| {
        let time = steps
            .iter()
            .rfind(|step| is_wanted(step.pace))
            .map(|step| step.until)
            .or(history[0].since());
        Some(process.last_time?.saturating_sub(start.and(time)?).into())
    };

    let evidence = latest.evidence().filter(|&Evidence { proof, since, .. }| {
        proof != Proof::Pending && Some(since) <= start || proof == Proof::SameVariables
    });
    // A thread that is back in its wait is not judged by what interrupted it.
    let is_back = evidence.is_some() && !is_interrupted(latest);
    let counts = |seen: &Observation| !(is_back && is_interrupted(seen));
    let sample = typical(recent, counts, reader);
    let count = |is_wanted: fn(&Observation) -> bool| {
        recent
            .iter()
            .filter(|seen| counts(seen) && is_wanted(seen))
            .map(|seen| seen.samples())
            .sum::<u64>()
    };
    let mostly_runs = 2 * count(|seen| seen.scheduler == SchedulerState::Running) > count(|_| true);
    let used = start.and(judged.used(thread));
    let details = WaitDetails {
        dead_child: lasting_dead_child(recent),
        ..WaitDetails::default()
    };
    let mut summary = ThreadSummary {
        activity: Activity::Unclear,
        window: judged,
        stack: sample.stack,
        varying_frames: 0,
        key_frames: reader.key_frames(sample.stack),
        owned: None,
        details: details.into(),
        rank_call: None,
        scheduler: sample.scheduler,
        call: sample.call.clone(),
        awaits_gil: sample.gil == Some(Gil::Waits),
        tasks: None,
        proof: evidence.map(|evidence| evidence.proof),
        has_counters: used.is_some(),
        woke: has(Pace::Ticks) || has(Pace::Stays),
        is_on_cpu: mostly_runs && !used.is_some_and(only_dozes),
        moves_data: has(Pace::MovesData),
        quiet_for: since_last(|pace| {
            pace.is_work() || matches!(pace, Pace::Advances | Pace::Unsure)
        }),
        still_for: since_last(|pace| pace != Pace::Still),
    };
    if let Some(test) = &latest.tests {
        take_for_test(&mut summary, test, thread, reader);
    }
    summary.activity = if has(Pace::Computes) || summary.moves_data {
        Activity::Works
    } else if thread.exited || window.has_ended(process) {
        Activity::Exited
    } else if Window::is_barely_seen(process) {
        Activity::Unclear
    } else if has(Pace::Advances) || window.is_new(process) {
        Activity::Advances
    } else if latest.scheduler.is_stopped() {
        summary.scheduler = latest.scheduler;
        Activity::Stopped
    } else if has(Pace::Unsure)
        || thread.info.is_main && reader.is_empty(sample.stack) && sample.call.is_none()
    {
        Activity::Unclear
    } else {
        let sleeps = used.map_or(0, |used| used.sleeps);
        activity::of_waiter(&summary, sleeps, reader.read(summary.stack))
    };

    let may_have_owner = matches!(summary.activity, Activity::Waits(_) | Activity::Unclear);
    if may_have_owner && !Window::is_barely_seen(process) {
        let mut same = recent
            .iter()
            .rev()
            .filter(|seen| seen.stack == sample.stack)
            .take_while(|seen| !is_open_python_wait(seen));
        summary.owned =
            same.find_map(|seen| seen.wait.clone().filter(|wait| !wait.owners.is_empty()));
    }
    let born = thread.history[0]
        .since()
        .filter(|&born| Some(born) > process.first_time);
    if let Some((arrival, end)) = start
        .and(arrival(&summary, evidence, history, born, reader))
        .zip(process.last_time)
    {
        summary.quiet_for = summary
            .quiet_for
            .min(Some(end.saturating_sub(arrival).into()));
        if Some(arrival) > start {
            (summary.activity, summary.owned) = (Activity::Advances, None);
        }
    }
    if summary.activity == Activity::Waits(Resource::Ranks) {
        summary.rank_call = lasting_call(recent);
    }
    if summary.activity != Activity::Exited {
        choose_stack(&mut summary, thread, reader);
    }
    if let Some(crash) = find_crash(&summary, sample.fatal_signal, reader) {
        let faulted = crash.frame + usize::from(crash.cause == CrashCause::WildJump);
        let frames = Arc::make_mut(&mut summary.key_frames);
        (frames.crash, frames.focus) = (Some(crash), reader.user_frame(summary.stack, faulted));
    }
    let runs_task = matches!(reader.read(summary.stack).role, Some(Role::Task(_)));
    let (span, is_needed) = (
        start.zip(process.last_time),
        thread.info.is_main || runs_task,
    );
    summary.tasks = tasks::judge(latest, &summary, span, is_needed, reader.rules).map(Box::new);
    Some(summary)
}

/// A loop of `join(timeout)` looks after threads, and one of `acquire(timeout)` backs off. Neither hangs on the owner.
/// Nor does a wait for a lock that has been found to have no sure holder, whatever was read before.
fn is_open_python_wait(sample: &Observation) -> bool {
    let is_pythons = sample
        .python
        .as_ref()
        .is_some_and(|python| python.wait.is_some());
    let is_timed = sample
        .call
        .as_ref()
        .is_none_or(|call| call.timed != Some(false));
    is_pythons
        && (is_timed
            || sample
                .wait
                .as_ref()
                .is_some_and(|wait| wait.owners.is_empty()))
}

/// The latest full sample of the commonest stack among those with the commonest callers. Only samples that
/// `counts` accepts are weighed.
fn typical<'a>(
    recent: &'a [Observation],
    counts: impl Fn(&Observation) -> bool,
    reader: &Reader,
) -> &'a Observation {
    if let [only] = recent {
        return only;
    }
    let (mut by_callers, mut by_stack) = (
        FxHashMap::<_, u64>::default(),
        FxHashMap::<_, u64>::default(),
    );
    let counted = || recent.iter().filter(|seen| counts(seen));
    counted().for_each(|seen| *by_stack.entry(seen.stack).or_default() += seen.samples());
    by_stack
        .iter()
        .for_each(|(&stack, count)| *by_callers.entry(reader.callers(stack)).or_default() += count);
    let weights: FxHashMap<_, _> = (by_stack.into_iter())
        .map(|(stack, count)| {
            (
                stack,
                (
                    !reader.is_empty(stack),
                    by_callers[reader.callers(stack)],
                    count,
                ),
            )
        })
        .collect();
    // The files of a call are left out of a sample if the thread woke before they were read.
    let has_files = |call: &SystemCall| call.file.is_some() || call.watched.is_some();
    let weight = |seen: &&Observation| (weights[&seen.stack], seen.call.as_deref().map(has_files));
    counted().max_by_key(weight).unwrap_or(&recent[0])
}

/// One that was there throughout, and one that died violently if there is any.
fn lasting_dead_child(recent: &[Observation]) -> Option<DeadChild> {
    // The first sample of all does not look for them.
    let first = recent
        .iter()
        .find(|seen| seen.dead_children.is_some() || seen.until() > recent[0].since())?;
    let (first, last) = (
        first.dead_children.as_deref()?,
        recent.last()?.dead_children.as_deref()?,
    );
    last.iter()
        .filter(|child| first.contains(child))
        .max_by_key(|child| child.end.is_violent())
        .cloned()
}

/// The commonest of the thread's stacks that is wanted.
fn commonest(thread: &ThreadRecord, is_wanted: impl Fn(StackId) -> bool) -> Option<StackId> {
    let wanted = thread.stacks.iter().filter(|&(&stack, _)| is_wanted(stack));
    wanted
        .max_by_key(|(_, count)| count.samples)
        .map(|(&stack, _)| stack)
}

/// A loop around a known test is that wait, though it may be caught in the call in few samples or none.
fn take_for_test(summary: &mut ThreadSummary, test: &str, thread: &ThreadRecord, reader: &Reader) {
    let outer_callers = |stack| reader.user_callers(stack).map(|callers| &callers[1..]);
    let is_in_test = |stack| {
        reader.read(stack).known.test.is_some()
            && outer_callers(stack) == outer_callers(summary.stack)
    };
    if let Some(stack) = commonest(thread, is_in_test) {
        (summary.stack, summary.key_frames) = (stack, reader.key_frames(stack));
    } else if let Some(wait) = reader.rules.test_named(test) {
        Arc::make_mut(&mut summary.key_frames).wait = Some(wait);
    }
}

/// When a thread came to its wait, if it was not yet born, or elsewhere, or behind another owner before.
fn arrival(
    summary: &ThreadSummary,
    evidence: Option<Evidence>,
    history: &[Observation],
    born: Option<Duration>,
    reader: &Reader,
) -> Option<Duration> {
    let is_stuck = matches!(
        summary.activity,
        Activity::Waits(_) | Activity::Spins | Activity::LoopsForever
    );
    if !is_stuck && summary.owned.is_none() {
        return None;
    }
    match evidence {
        Some(evidence) if shows_stay(evidence.proof) && summary.owned.is_none() => {
            return born.max(Some(evidence.since).filter(|_| summary.is_on_cpu));
        }
        // A loop with several timed waits is elsewhere all the time, and its variables tell whether it gets on.
        Some(evidence) if evidence.proof == Proof::SameVariables && evidence.looks > 1 => {
            return born;
        }
        _ => {}
    }
    let is_elsewhere = |sample: &Observation| {
        let is_asleep = sample.call.is_some() && sample.gil != Some(Gil::Waits);
        let callers = reader
            .user_callers(sample.stack)
            .zip(reader.user_callers(summary.stack));
        is_asleep && callers.is_some_and(|(one, other)| one != other)
    };
    // On a starved machine, threads that take turns at a lock use too little CPU time to count as working.
    let had_its_turn = |sample: &Observation| {
        let other = sample.wait.as_ref().filter(|wait| !wait.owners.is_empty());
        summary.owned.as_ref().is_some_and(|owned| {
            other.is_some_and(|other| other != owned)
                || owned.kind == WaitKind::Gil && sample.gil == Some(Gil::Holds)
        })
    };
    let Some(last) = history
        .iter()
        .rposition(|seen| is_elsewhere(seen) || had_its_turn(seen))
    else {
        return born;
    };
    history
        .get(last + 1)
        .map_or(history[last].until(), |next| next.since())
}

/// Prefers a stack that reaches the transport, and counts the frames that were not always the same.
fn choose_stack(summary: &mut ThreadSummary, thread: &ThreadRecord, reader: &Reader) {
    let callers = reader.callers(summary.stack);
    let lacks_transport = summary
        .wait
        .as_ref()
        .is_some_and(|wait| wait.transport.is_none() && wait.resource == Some(Resource::Ranks));
    let reaches = |stack| {
        reader
            .read(stack)
            .wait
            .as_ref()
            .is_some_and(|wait| wait.transport.is_some())
            && reader.callers(stack) == callers
    };
    if lacks_transport && let Some(stack) = commonest(thread, reaches) {
        (summary.stack, summary.key_frames) = (stack, reader.key_frames(stack));
    }

    let seen = summary.window.with_baseline(thread).iter();
    let sharings = seen.filter_map(|seen| Sharing::of(reader.catalog, summary.stack, seen.stack));
    summary.varying_frames = sharings.map(|it| it.other_lines).max().unwrap_or(0) as u32;
}
