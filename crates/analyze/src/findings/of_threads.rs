//! Findings about threads: each is the end of some chains of waits, with the threads that are like it.

use std::cmp::Reverse;

use hangprobe_model::{
    Activity, Basis, CrashCause, Finding, FindingKind, Liveness, OpenFile, Owner, ProcessId,
    Resource, Role, ThreadId, ThreadSummary, Verdict, WaitKind,
};
use rustc_hash::FxHashMap;

use super::by_details;
use crate::analysis::Analysis;
use crate::decision::Decision;

/// The stacks show the rest.
const MAX_FINDINGS: usize = 12;
/// Findings about threads that are not shown to be stuck.
const MAX_ASIDES: usize = 5;

/// Equal for threads of which the same would be said.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ActivityKey<'a> {
    activity: Activity,
    crash: Option<CrashCause>,
    wait: Option<&'a str>,
    owned: Option<WaitKind>,
    call: Option<(&'a str, Option<&'a OpenFile>)>,
    awaits_gil: bool,
}

impl<'a> ActivityKey<'a> {
    pub fn of(summary: &'a ThreadSummary) -> Self {
        let is_in_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
        let names_call = match summary.activity {
            Activity::Waits(Resource::Kernel) => true,
            Activity::Waits(_) => !is_in_runtime,
            _ => false,
        };
        let names_wait = is_in_runtime || matches!(summary.activity, Activity::Waits(_));
        Self {
            activity: summary.activity,
            crash: summary.crash.map(|crash| crash.cause),
            wait: summary
                .wait
                .as_ref()
                .filter(|_| names_wait)
                .map(|wait| &*wait.name),
            owned: summary.owned.as_ref().map(|wait| wait.kind),
            call: summary
                .call
                .as_ref()
                .filter(|_| names_call)
                .map(|call| (&*call.name, call.file.as_ref())),
            awaits_gil: summary.awaits_gil && names_call,
        }
    }
}

#[derive(Default)]
struct Gathered {
    subjects: Vec<ThreadId>,
    waiters: Vec<ThreadId>,
    is_cause: bool,
}

pub(super) fn findings(analysis: &Analysis, decision: &Decision) -> Vec<Finding> {
    let mut gathered: Vec<Gathered> = gather(analysis, decision);
    gathered.sort_by_cached_key(
        |Gathered {
             subjects,
             waiters,
             is_cause,
         }| {
            let any =
                |is_one: &dyn Fn(ThreadId) -> bool| subjects.iter().any(|&thread| is_one(thread));
            let (rank, is_main) = subjects
                .iter()
                .map(|&thread| analysis.importance(thread))
                .max()
                .unwrap_or_default();
            let is_fatal =
                any(&|thread| analysis.has_crashed(thread) || analysis.is_deadlocked(thread));
            let is_most = subjects.len() > 1
                && 3 * subjects.len() > analysis.recording.threads.len()
                && umbrella(analysis, subjects[0]).is_some();
            let explains = match decision.verdict {
                Verdict::Progressing => {
                    any(&|thread| analysis.liveness(thread) >= Liveness::Advancing)
                }
                _ => *is_cause || is_most,
            };
            // Work is handed down, so of two that wait alike the lower one is nearer to the cause.
            let is_lower = any(&|thread| {
                matches!(analysis.role(thread), Role::Task(_))
                    || analysis.is_below_needed(analysis.process_of(thread))
            });
            // Of ranks that wait in different places, the fewest are the likeliest to be in the wrong one.
            let fewness = (analysis.activity(subjects[0]) == Activity::Waits(Resource::Ranks))
                .then_some(Reverse(subjects.len()));
            Reverse((
                is_fatal.then_some(rank),
                explains,
                *is_cause,
                !waiters.is_empty(),
                rank,
                fewness,
                is_lower,
                is_main,
                subjects.len(),
            ))
        },
    );
    let mut asides = 0;
    gathered.retain(|found| {
        asides += usize::from(!found.is_cause);
        found.is_cause || asides <= MAX_ASIDES
    });
    gathered
        .into_iter()
        .take(MAX_FINDINGS)
        .map(|found| finding(analysis, found))
        .collect()
}

fn gather(analysis: &Analysis, decision: &Decision) -> Vec<Gathered> {
    let most_telling = |process: ProcessId| {
        analysis.recording[process]
            .live_threads
            .iter()
            .copied()
            .max_by_key(|&thread| analysis.importance(thread))
    };
    let leads = analysis.map_processes(most_telling);
    let is_lead = |thread| leads[analysis.process_of(thread).index()] == Some(thread);
    let (mut by_key, mut gathered) = (FxHashMap::default(), Vec::<Gathered>::new());
    let mut is_listed = vec![false; analysis.recording.threads.len()];
    for thread in analysis
        .threads()
        .filter(|&thread| is_notable(analysis, decision, thread, is_lead(thread)))
    {
        let is_guess = analysis
            .node(thread)
            .next
            .is_some_and(|(_, basis)| basis == Basis::Suspected);
        let stands_alone = analysis.has_crashed(thread) || is_guess && !analysis.is_timed(thread);
        let root = if stands_alone {
            thread
        } else {
            analysis.root(thread)
        };
        let Some(summary) = analysis.summary(root) else {
            continue;
        };
        let umbrella = umbrella(analysis, root);
        // The line of a thread that works says little, and would keep equal workers apart.
        let has_site = summary.activity != Activity::Works && umbrella.is_none();
        let site = summary
            .focus
            .filter(|_| has_site)
            .map(|focus| analysis.recording.catalog[summary.stack].frames[focus]);
        let activity = ActivityKey::of(summary);
        // A finding says of all its threads that their wait has a timeout.
        let has_timeout = activity.call.is_some() && summary.has_timeout();
        let key = (activity, has_timeout, kind(analysis, root), site, umbrella);
        let place = *by_key.entry(key).or_insert(gathered.len());
        gathered.resize_with(gathered.len().max(place + 1), Gathered::default);
        let found = &mut gathered[place];
        found.is_cause |= analysis.has_crashed(thread)
            || analysis.is_stuck(thread)
            || analysis.is_deadlocked(thread);
        if !std::mem::replace(&mut is_listed[root.index()], true) {
            found.subjects.push(root);
        }
        if root != thread {
            found.waiters.push(thread);
        }
    }
    gathered
}

/// Stacks of no thread in particular, such as valgrind's, are told by the outermost function that has a name.
fn umbrella<'a>(analysis: &Analysis<'a>, thread: ThreadId) -> Option<&'a str> {
    let summary = analysis
        .summary(thread)
        .filter(|summary| summary.activity == Activity::Unclear && summary.wait.is_none())?;
    let is_anonymous = analysis.recording[thread].info.tid.is_none() && summary.crash.is_none();
    analysis
        .recording
        .catalog
        .frames_of(summary.stack)
        .rev()
        .find_map(|frame| frame.function.as_deref())
        .filter(|_| is_anonymous)
}

fn is_notable(analysis: &Analysis, decision: &Decision, thread: ThreadId, is_lead: bool) -> bool {
    let (process, role) = (analysis.process_of(thread), analysis.role(thread));
    if analysis.is_outside_job(process) {
        return false;
    }
    if analysis.has_crashed(thread)
        || analysis.is_deadlocked(thread)
        || analysis.is_stuck(thread)
        || analysis.works(thread)
    {
        return true;
    }
    if role.background().is_some() || analysis.window.has_ended(&analysis.recording[process]) {
        return false;
    }
    let is_frameless =
        (analysis.summary(thread)).is_some_and(|it| analysis.reader.is_empty(it.stack));
    let is_process_stuck = matches!(
        decision.processes[process.index()],
        Verdict::Hung | Verdict::Stalled
    );
    match analysis.activity(thread) {
        Activity::Exited => false,
        // A dump of Python's frames lists the threads that have none too.
        Activity::Unclear if is_frameless && !analysis.is_timed(thread) => *role == Role::Main,
        Activity::Unclear | Activity::Spins | Activity::LoopsForever => true,
        Activity::Waits(Resource::Clients | Resource::Input | Resource::Unknown) => {
            *role == Role::Main
        }
        Activity::Waits(_) if !analysis.is_timed(thread) || is_process_stuck => true,
        // A rank's helper that merely waits matters only where the rank waits for it.
        _ if analysis.is_timed(thread) => {
            let rank = analysis.recording[process].info.rank.as_ref();
            role.is_needed() && rank.is_none_or(|rank| !rank.helper)
        }
        _ => role.is_needed() || is_lead,
    }
}

fn finding(
    analysis: &Analysis,
    Gathered {
        mut subjects,
        waiters,
        is_cause,
    }: Gathered,
) -> Finding {
    subjects.sort_by_cached_key(|&thread| (Reverse(analysis.importance(thread)), thread));
    let (first, kind) = (subjects[0], kind(analysis, subjects[0]));
    let own_waiters = waiters
        .iter()
        .copied()
        .filter(|&waiter| analysis.root(waiter) == first && !analysis.node(waiter).in_cycle);
    let start = own_waiters.min_by_key(|&waiter| {
        (
            *analysis.role(waiter) != Role::Main,
            !analysis.role(waiter).is_needed(),
        )
    });
    let chain = if kind == FindingKind::Crash {
        vec![first]
    } else {
        analysis.chain(start.unwrap_or(first))
    };
    let hops = chain
        .iter()
        .filter_map(|&thread| analysis.node(thread).next)
        .map(|(_, basis)| basis);
    let basis = match kind {
        FindingKind::Crash
            if analysis
                .summary(first)
                .and_then(|summary| summary.crash)
                .is_some_and(|crash| crash.cause == CrashCause::WildJump) =>
        {
            Basis::Suspected
        }
        FindingKind::DeadChild | FindingKind::StaleLock => Basis::Suspected,
        FindingKind::OwnerInParent
            if analysis
                .summary(first)
                .is_some_and(|summary| summary.owned.is_none()) =>
        {
            Basis::Suspected
        }
        FindingKind::Crash
        | FindingKind::LockCycle
        | FindingKind::OwnerExited
        | FindingKind::OwnerInParent => Basis::Proven,
        _ if is_cause && analysis.is_stuck(first) => {
            hops.min().unwrap_or(Basis::Observed).max(Basis::Observed)
        }
        _ if is_cause => hops.min().unwrap_or(Basis::Observed),
        _ => Basis::Observed,
    };
    let lasted = analysis
        .quiet_for(first)
        .filter(|time| is_cause && !time.is_zero());
    Finding {
        kind,
        basis,
        subjects: subjects.len(),
        threads: subjects.into_iter().chain(waiters).collect(),
        chain,
        is_cause,
        observed: lasted.or(analysis.recording.process_of(first).observed()),
        ranks: None,
    }
}

/// Of a thread that ends a chain.
pub(crate) fn kind(analysis: &Analysis, thread: ThreadId) -> FindingKind {
    let (node, summary) = (analysis.node(thread), analysis.summary(thread));
    let owners = summary
        .and_then(|summary| summary.owned.as_ref())
        .map_or(&[][..], |wait| &wait.owners);
    let by_activity = match (analysis.activity(thread), owners.first()) {
        _ if analysis.has_crashed(thread) => FindingKind::Crash,
        _ if node.in_cycle => FindingKind::LockCycle,
        (_, Some(Owner::Exited { .. })) => FindingKind::OwnerExited,
        (_, Some(Owner::LeftInParent { .. })) => FindingKind::OwnerInParent,
        (Activity::Waits(_), _) if node.liveness == Liveness::Unknown && node.leaves_sight => {
            FindingKind::UnsampledProcess
        }
        (Activity::Works | Activity::Advances | Activity::Unclear, _)
            if node.liveness == Liveness::Pending =>
        {
            FindingKind::PollingLoop
        }
        (Activity::Works | Activity::Advances, _) => FindingKind::Work,
        (Activity::Unclear | Activity::Exited | Activity::Waits(Resource::Unknown), _) => {
            FindingKind::Unclear
        }
        (Activity::Stopped, _) => FindingKind::Stopped,
        (Activity::Sleeps, _) => FindingKind::Sleep,
        (Activity::Polls | Activity::Spins, _) => FindingKind::PollingLoop,
        (Activity::LoopsForever, _) => FindingKind::EndlessLoop,
        (Activity::Waits(Resource::Gpu), _) => FindingKind::GpuWait,
        (Activity::Waits(Resource::Kernel), _) => FindingKind::KernelWait,
        (Activity::Waits(Resource::Ranks), _) => FindingKind::RankWait,
        (Activity::Waits(Resource::Clients | Resource::Input), _) => FindingKind::Input,
        (Activity::Waits(_), _) if node.liveness <= Liveness::Dead && analysis.is_timed(thread) => {
            FindingKind::NoWaker
        }
        (Activity::Waits(Resource::Peer | Resource::OtherNodes), _) => FindingKind::SilentPeer,
        (Activity::Waits(_), _) => FindingKind::UnknownWaker,
    };
    let names_no_cause = matches!(
        by_activity,
        FindingKind::Input
            | FindingKind::NoWaker
            | FindingKind::SilentPeer
            | FindingKind::UnknownWaker
    );
    let by_details = names_no_cause.then(|| by_details::kind(analysis, thread));
    by_details.flatten().unwrap_or(by_activity)
}
