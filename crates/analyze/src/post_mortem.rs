//! Tells which of the failures in a job's log is the cause.
//!
//! What a process failed of comes before when: one that lost a peer, timed out or was told to end only followed, wherever its
//! lines are. Times and line numbers order the rest.

mod waiters;

use std::cmp::Ordering;

use hangprobe_model::{
    Basis, Cause, EndReason, Failure, FailureGroup, FailureId, FailureKind, LogPlace, Part,
    PostMortem, ProcessId, RankSet, Symptom, Verdict, fatal_signal_name,
};
use rustc_hash::FxHashMap;

use crate::analysis::Analysis;

/// How well a failure would explain the end of a job, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Fault,
    /// A launcher also kills the other ranks, and they may exit with a status when they lose one.
    Killed,
    Status,
}

const SIGKILL: i32 = 9;

/// `None` where the stacks tell all that there is to tell.
pub(crate) fn examine(analysis: &Analysis) -> Option<PostMortem> {
    let recording = analysis.recording;
    let mut failures = telling_failures(analysis);
    let is_plain = |id: &FailureId| match id.get(recording).kind {
        FailureKind::Exception { .. } if id.rank(recording).is_some() => false,
        FailureKind::Exception { .. } | FailureKind::Signal(2) => (id.thread(recording))
            .is_some_and(|thread| recording[thread].info.python_name.is_some()),
        FailureKind::Signal(number) if id.thread(recording).is_some() => {
            let has_others = recording
                .threads
                .iter()
                .any(|it| it.info.process != id.process);
            fatal_signal_name(number).is_some() && (has_others || id.rank(recording).is_none())
        }
        _ => false,
    };
    let only_printed = (failures.iter()).all(|id| part(id.get(recording)) == Part::Printed);
    let is_lone = failures.len() == 1 && is_plain(&failures[0]);
    if recording.log.ends.is_empty() && (only_printed || is_lone) {
        return None;
    }
    // A total order, which agrees with `LogPlace::order` where all have times or are of one file.
    let all_timed = failures
        .iter()
        .all(|id| id.get(recording).place.time.is_some());
    failures.sort_by_key(|id| {
        let LogPlace { file, line, time } = &id.get(recording).place;
        (time.filter(|_| all_timed), file, *line)
    });

    let mut groups = gather(analysis, &failures);
    let (cause, basis, suspects) = match mark_first(analysis, &mut groups) {
        Some(basis) => (Cause::Failure, basis, first_ranks(analysis, &groups)),
        None => waiters::blame(analysis, &groups).unwrap_or_else(|| {
            let is_blocked = groups.iter().any(|group| group.part == Part::Blocked);
            let cause = if is_blocked {
                Cause::Blocked
            } else {
                Cause::Ended
            };
            (cause, Basis::Observed, RankSet::default())
        }),
    };
    groups.sort_by_key(|group| group.part);
    Some(PostMortem {
        cause,
        basis,
        suspects,
        groups,
    })
}

/// `None` where the log leaves it to the stacks.
pub(crate) fn verdict(post_mortem: &PostMortem) -> Option<Verdict> {
    let has = |part| post_mortem.groups.iter().any(|group| group.part == part);
    match post_mortem.cause {
        Cause::Ended => None,
        Cause::Failure => Some(Verdict::Crashed),
        _ if has(Part::TimedOut) || has(Part::Blocked) => Some(Verdict::Hung),
        _ => Some(Verdict::Crashed),
    }
}

fn part(failure: &Failure) -> Part {
    match failure.kind {
        FailureKind::Signal(number) if fatal_signal_name(number).is_none() => Part::Ended,
        FailureKind::Status(_) => Part::Ended,
        FailureKind::Timeout(..) => Part::TimedOut,
        FailureKind::Blocked(_) => Part::Blocked,
        FailureKind::Exception {
            symptom,
            is_uncaught,
            ..
        } => match symptom {
            Some(Symptom::TimedOut) => Part::TimedOut,
            Some(Symptom::LostPeer) => Part::LostPeer,
            None if is_uncaught => Part::Later,
            None => Part::Printed,
        },
        FailureKind::Signal(_) | FailureKind::OutOfMemory | FailureKind::MpiAbort => Part::Later,
    }
}

fn weight(failure: &Failure) -> Option<Weight> {
    match failure.kind {
        FailureKind::Signal(SIGKILL) => Some(Weight::Killed),
        FailureKind::Status(_) => Some(Weight::Status),
        _ => (part(failure) == Part::Later).then_some(Weight::Fault),
    }
}

/// One for each process that has any.
fn telling_failures(analysis: &Analysis) -> Vec<FailureId> {
    let of_process = |process: ProcessId| {
        let failures = &analysis.recording[process].log.failures;
        let those = |is_one: &dyn Fn(&Failure) -> bool| -> Vec<usize> {
            let mut found: Vec<_> = (0..failures.len())
                .filter(|&it| is_one(&failures[it]))
                .collect();
            found.sort_by_key(|&it| (&failures[it].place.file, failures[it].place.line));
            found
        };
        // A process that raised again had caught the earlier exception after all.
        let is_uncaught = |it: &Failure| {
            matches!(
                it.kind,
                FailureKind::Exception {
                    is_uncaught: true,
                    ..
                }
            ) && it.thread.is_some()
        };
        let raised = those(&is_uncaught);
        let caught = &raised[..raised.len().saturating_sub(1)];
        let own = those(&|it| !it.by_launcher && part(it) != Part::Printed);
        let own = own.into_iter().find(|it| !caught.contains(it));
        let told = those(&|it| it.by_launcher).first().copied();
        let printed = those(&|it| part(it) == Part::Printed).last().copied();
        let told_fault = told.filter(|&it| weight(&failures[it]).is_some());
        let index = own.or(told_fault).or(printed).or(told)?;
        Some(FailureId { process, index })
    };
    analysis.processes().filter_map(of_process).collect()
}

/// In the order of their earliest members.
fn gather(analysis: &Analysis, failures: &[FailureId]) -> Vec<FailureGroup> {
    let recording = analysis.recording;
    let (mut places, mut groups) = (FxHashMap::default(), Vec::<FailureGroup>::new());
    for &id in failures {
        let site = id.thread(recording).and_then(|thread| {
            let summary = analysis.summary(thread)?;
            Some(recording.catalog[summary.stack].frames[summary.focus?])
        });
        let failure = id.get(recording);
        let place = *places.entry((&failure.kind, site)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.members.push(id),
            None => groups.push(FailureGroup {
                part: part(failure),
                members: vec![id],
            }),
        }
    }
    groups
}

/// Marks the groups that no other of their weight is known to precede.
fn mark_first(analysis: &Analysis, groups: &mut [FailureGroup]) -> Option<Basis> {
    let recording = analysis.recording;
    let earliest = |group: &FailureGroup| group.members[0].get(recording);
    let precedes = |one: &LogPlace, other: &LogPlace| one.order(other) == Some(Ordering::Less);
    // What comes after these is a part of the job's shutdown.
    let timeout = (groups.iter().find(|group| group.part == Part::TimedOut)).map(earliest);
    let candidate = |group: &FailureGroup| {
        let (failure, weight) = (earliest(group), weight(earliest(group))?);
        let explains = |(reason, place): &(EndReason, LogPlace)| match reason {
            EndReason::OutOfMemory => false,
            EndReason::Cancellation if weight == Weight::Fault => false,
            _ => precedes(place, &failure.place),
        };
        let follows_timeout = timeout.is_some_and(|it| precedes(&it.place, &failure.place));
        (!follows_timeout && !recording.log.ends.iter().any(explains)).then_some(weight)
    };
    let ranks_with = |weight| {
        let those = groups
            .iter()
            .filter(|group| candidate(group) == Some(weight));
        those.map(|group| group.members.len()).sum::<usize>()
    };
    let best = match groups.iter().filter_map(candidate).min()? {
        // It is the launcher that kills the many, once a few have exited.
        Weight::Killed if (1..ranks_with(Weight::Killed)).contains(&ranks_with(Weight::Status)) => {
            Weight::Status
        }
        best => best,
    };
    let rivals: Vec<_> = (0..groups.len())
        .filter(|&it| candidate(&groups[it]) == Some(best))
        .collect();
    let mut leaders = Vec::<usize>::new();
    for &rival in &rivals {
        let place = |index: usize| &earliest(&groups[index]).place;
        if !leaders
            .iter()
            .any(|&leader| precedes(place(leader), place(rival)))
        {
            leaders.retain(|&leader| !precedes(place(rival), place(leader)));
            leaders.push(rival);
        }
    }
    leaders
        .iter()
        .for_each(|&leader| groups[leader].part = Part::First);
    // Ranks' output is buffered, and their clocks differ.
    let is_sure = rivals.len() == 1 && best == Weight::Fault;
    Some(if is_sure {
        Basis::Observed
    } else {
        Basis::Suspected
    })
}

/// None, if all ranks failed alike.
fn first_ranks(analysis: &Analysis, groups: &[FailureGroup]) -> RankSet {
    let first = groups.iter().filter(|group| group.part == Part::First);
    let ranks: RankSet = (first.flat_map(|group| &group.members))
        .filter_map(|id| id.rank(analysis.recording))
        .collect();
    let is_everyone = ranks.len() > 1 && ranks.len() == waiters::all_ranks(analysis).len();
    if is_everyone {
        RankSet::default()
    } else {
        ranks
    }
}
