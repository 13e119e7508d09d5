//! Gathers the threads that do the same thing, across processes.

use std::cmp::Reverse;
use std::sync::Arc;

use hangprobe_model::{
    Activity, Catalog, CodeLocation, Finding, FindingKind, FrameId, FunctionKey, Role, StackEnd,
    StackId, ThreadGroup, ThreadId, ThreadState,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Analysis;
use crate::findings::ActivityKey;
use crate::roles::acts_as_launcher;
use crate::sharing::Sharing;
use crate::states::causes;

/// The part of a stack that the members of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Path<'a> {
    /// Of a thread that runs: the innermost function that it stays in.
    function: Option<FunctionKey<'a>>,
    callers: Vec<CodeLocation<'a>>,
    end: StackEnd,
    unplaced_python: &'a [FrameId],
}

/// Numbers the paths, and reads each stack only once.
#[derive(Default)]
struct Paths<'a> {
    by_stack: FxHashMap<(StackId, Option<usize>), usize>,
    numbers: FxHashMap<Path<'a>, usize>,
}

impl<'a> Paths<'a> {
    /// `inner` is the index of the function that a running thread stays in.
    fn number(&mut self, catalog: &'a Catalog, id: StackId, inner: Option<usize>) -> usize {
        *self.by_stack.entry((id, inner)).or_insert_with(|| {
            let stack = &catalog[id];
            let frames = catalog.frames_of(id).skip(inner.unwrap_or(0));
            let mut calls = frames.filter(|it| !it.plumbing).map(|it| it.location());
            let path = Path {
                function: inner.and_then(|_| calls.next()).map(|it| it.function),
                callers: calls.collect(),
                end: stack.end,
                unplaced_python: &stack.unplaced_python,
            };
            let next = self.numbers.len();
            *self.numbers.entry(path).or_insert(next)
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Doing<'a> {
    Finished,
    Background(&'a Role),
    Own(ActivityKey<'a>),
}

/// Most important first. `states` has an entry for each thread.
pub(crate) fn groups<T>(
    analysis: &Analysis,
    states: &[(ThreadState, T)],
    findings: &[Finding],
    has_ranks: bool,
) -> Vec<ThreadGroup> {
    let (catalog, causes) = (&analysis.recording.catalog, causes(findings));
    let finished: Arc<str> = "finished thread".into();
    let (mut paths, mut by_key) = (Paths::default(), FxHashMap::default());
    let mut groups: Vec<ThreadGroup> = Vec::new();
    for (thread, &(state, _)) in analysis.threads().zip(states) {
        let Some(summary) = analysis.summary(thread) else {
            continue;
        };
        let is_shown_anyway = causes.contains(&thread)
            || matches!(state, ThreadState::Blocked | ThreadState::Stopped)
                && summary.activity != Activity::Stopped;
        let role = analysis.role(thread);
        let (doing, pool) = match role.background() {
            _ if summary.activity == Activity::Exited => (Doing::Finished, Some(&finished)),
            Some(pool) if !is_shown_anyway => (Doing::Background(role), Some(pool)),
            _ => (Doing::Own(ActivityKey::of(summary)), None),
        };
        let alone = || ThreadGroup {
            pool: pool.cloned(),
            ..ThreadGroup::of_one(thread, state, summary)
        };
        let runs = !matches!(
            state,
            ThreadState::Blocked | ThreadState::Idle | ThreadState::Stopped
        );
        let wait_frame = summary.wait.as_ref().and_then(|wait| wait.frame);
        let inner = runs.then(|| wait_frame.unwrap_or(summary.varying_frames.max(1) as usize - 1));
        let key = (state, doing, paths.number(catalog, summary.stack, inner));
        let place = *by_key.entry(key).or_insert(groups.len());
        let Some(group) = groups.get_mut(place) else {
            groups.push(alone());
            continue;
        };
        let has_transport = |stack| {
            let wait = analysis.reader.read(stack).wait.as_ref();
            wait.is_some_and(|wait| wait.transport.is_some())
        };
        if has_transport(summary.stack) && !has_transport(group.stack) {
            *group = ThreadGroup {
                threads: std::mem::take(&mut group.threads),
                ..alone()
            };
        }
        group.threads.push(thread);
    }
    for group in groups.iter_mut().filter(|group| group.threads.len() > 1) {
        measure_sharing(analysis, group);
        group.threads.sort_by_key(|thread| !causes.contains(thread));
    }
    for group in &mut groups {
        let launches = |&thread: &ThreadId| acts_as_launcher(analysis, thread, has_ranks);
        group.are_launchers = group.threads.iter().all(launches);
    }
    sort(analysis, &mut groups, findings);
    groups
}

/// Finds how much of the group's stack holds for every member.
fn measure_sharing(analysis: &Analysis, group: &mut ThreadGroup) {
    let mut known = FxHashMap::default();
    for &thread in &group.threads {
        let mut sharing = |stack| {
            let compare = || Sharing::of(&analysis.recording.catalog, group.stack, stack);
            *known.entry(stack).or_insert_with(compare)
        };
        let Some(summary) = analysis.summary(thread) else {
            continue;
        };
        let seen = summary.window.with_baseline(&analysis.recording[thread]);
        let stacks = seen.iter().map(|seen| seen.stack);
        let mut closest = None;
        for seen in stacks.chain([summary.stack]).filter_map(&mut sharing) {
            group.varying_frames = group.varying_frames.max(seen.other_lines);
            closest = Some(closest.map_or(seen, |best: Sharing| best.min(seen)));
        }
        let depth = analysis.recording.catalog[group.stack].frames.len();
        let unshared = closest.map_or(depth, |it| it.other_functions);
        group.unshared_frames = group.unshared_frames.max(unshared);
        group.varying_frames = group.varying_frames.max(unshared);
        group.shares_plumbing &= closest.is_none_or(|it| !it.has_other_plumbing);
    }
}

fn sort(analysis: &Analysis, groups: &mut [ThreadGroup], findings: &[Finding]) {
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
    let first_subject = findings.first().and_then(|it| match it.kind {
        FindingKind::RankCycle => it.chain.first(),
        _ => it.threads[..it.subjects].first(),
    });
    groups.sort_by_cached_key(|group| {
        let threads = || group.threads.iter().copied();
        Reverse((
            threads().any(|thread| suspects.contains(&thread)),
            group.pool.is_none(),
            threads().any(|thread| Some(&thread) == first_subject),
            threads().any(|thread| ends.contains(&thread) || analysis.node(thread).in_cycle),
            threads().any(|thread| analysis.is_stuck(thread)),
            group.state != ThreadState::Idle,
            threads().map(|thread| analysis.importance(thread)).max(),
            group.threads.len(),
        ))
    });
}
