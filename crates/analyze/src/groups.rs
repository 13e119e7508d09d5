//! Gathers the threads that do the same thing, across processes.

use std::cmp::Reverse;
use std::sync::Arc;

use hangprobe_model::{Activity, Finding, Frame, ModuleId, ThreadGroup, ThreadState};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Analysis;
use crate::findings::ActivityKey;
use crate::states::causes;

/// A frame without the address inside its function, which in a running thread is never twice the same.
#[derive(PartialEq, Eq, Hash)]
struct Function<'a>(Option<&'a str>, Option<ModuleId>, Option<u64>);

impl<'a> Function<'a> {
    fn of(frame: &'a Frame) -> Self {
        Self(
            frame.function.as_deref(),
            frame.module,
            frame
                .function_offset
                .or(frame.offset)
                .filter(|_| frame.function.is_none()),
        )
    }
}

/// Most important first. `states` has an entry for each thread.
pub(crate) fn groups<T>(
    analysis: &Analysis,
    states: &[(ThreadState, T)],
    findings: &[Finding],
) -> Vec<ThreadGroup> {
    let (catalog, causes) = (&analysis.recording.catalog, causes(findings));
    let finished: Arc<str> = "finished thread".into();
    let mut by_key = FxHashMap::default();
    let mut groups: Vec<ThreadGroup> = Vec::new();
    for (thread, &(state, _)) in analysis.threads().zip(states) {
        let Some(summary) = analysis.summary(thread) else {
            continue;
        };
        let is_cause = causes.contains(&thread);
        let is_shown_anyway = is_cause
            || matches!(state, ThreadState::Blocked | ThreadState::Stopped)
                && summary.activity != Activity::Stopped;
        let pool = match summary.activity {
            Activity::Exited => Some(&finished),
            _ => analysis
                .role(thread)
                .background()
                .filter(|_| !is_shown_anyway),
        };
        let frames = &catalog[summary.stack].frames;
        let wait_frame = summary.wait.as_ref().and_then(|wait| wait.frame);
        let runs = !matches!(
            state,
            ThreadState::Blocked | ThreadState::Idle | ThreadState::Stopped
        );
        let (function, callers) = if pool.is_some() {
            (None, &[][..])
        } else if runs && !frames.is_empty() {
            let inner = wait_frame.unwrap_or(summary.varying_frames.max(1) - 1);
            (
                Some(Function::of(&catalog[frames[inner]])),
                &frames[inner + 1..],
            )
        } else {
            (None, &frames[..])
        };
        let activity = pool.ok_or_else(|| ActivityKey::of(summary));
        let place = *by_key
            .entry((state, activity, function, callers, is_cause))
            .or_insert(groups.len());
        let alone = ThreadGroup {
            threads: vec![thread],
            state,
            stack: summary.stack,
            varying_frames: summary.varying_frames,
            focus: summary.focus,
            wait_frame,
            pool: pool.cloned(),
        };
        let Some(group) = groups.get_mut(place) else {
            groups.push(alone);
            continue;
        };
        let has_transport = |stack| {
            analysis
                .reader
                .read(stack)
                .wait
                .as_ref()
                .is_some_and(|wait| wait.transport.is_some())
        };
        if has_transport(alone.stack) && !has_transport(group.stack) {
            *group = ThreadGroup {
                threads: std::mem::take(&mut group.threads),
                ..alone
            };
        }
        group.threads.push(thread);
    }
    let subjects = |finding: &'_ Finding| finding.threads[..finding.subjects].to_vec();
    let suspects: FxHashSet<_> = findings
        .iter()
        .filter(|finding| finding.ranks.is_some())
        .flat_map(subjects)
        .collect();
    let ends: FxHashSet<_> = findings
        .iter()
        .filter(|finding| finding.is_cause)
        .flat_map(subjects)
        .collect();
    groups.sort_by_cached_key(|group| {
        let threads = || group.threads.iter().copied();
        Reverse((
            threads().any(|thread| suspects.contains(&thread)),
            group.pool.is_none(),
            threads().any(|thread| ends.contains(&thread) || analysis.node(thread).in_cycle),
            threads().any(|thread| analysis.is_stuck(thread)),
            group.state != ThreadState::Idle,
            threads().map(|thread| analysis.importance(thread)).max(),
            group.threads.len(),
        ))
    });
    groups
}
