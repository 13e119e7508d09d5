//! The one word that is shown for each thread.

use hangprobe_model::{Activity, Finding, Liveness, Resource, Role, ThreadId, ThreadState};
use rustc_hash::FxHashSet;

use crate::analysis::Analysis;
use crate::timeline::{Timeline, timeline};

/// The threads that findings blame, and those on the way to them.
pub(crate) fn causes(findings: &[Finding]) -> FxHashSet<ThreadId> {
    let causes = findings.iter().filter(|finding| finding.is_cause);
    let blamed = |finding: &Finding| {
        let chain = finding
            .chain
            .iter()
            .skip(usize::from(finding.ranks.is_some()));
        finding.threads[..finding.subjects]
            .iter()
            .chain(chain)
            .copied()
            .collect::<Vec<_>>()
    };
    causes.flat_map(blamed).collect()
}

/// One for each thread.
pub(crate) fn states(analysis: &Analysis, findings: &[Finding]) -> Vec<(ThreadState, Timeline)> {
    let causes = causes(findings);
    let of = |thread| {
        let state = state(analysis, thread, causes.contains(&thread));
        (state, timeline(analysis, thread, state))
    };
    analysis.map_threads(of)
}

fn state(analysis: &Analysis, thread: ThreadId, is_cause: bool) -> ThreadState {
    let Some(summary) = analysis.summary(thread) else {
        return ThreadState::Unknown;
    };
    let role = analysis.role(thread);
    let is_stuck = is_cause || analysis.is_stuck(thread) || summary.crash.is_some();
    let is_asleep = !summary.is_on_cpu
        && (summary.call.is_some() || analysis.reader.read(summary.stack).sleeps);
    let main = analysis.main_thread(analysis.process_of(thread));
    let is_main_stuck = main.is_some_and(|main| analysis.is_stuck(main));
    match summary.activity {
        Activity::Exited => ThreadState::Unknown,
        Activity::Stopped => ThreadState::Stopped,
        Activity::Waits(Resource::Lock | Resource::Kernel) if is_asleep && !summary.woke => {
            ThreadState::Blocked
        }
        _ if matches!(role, Role::Helper(_)) && summary.is_on_cpu => ThreadState::Spinning,
        _ if role.background().is_some() && !is_cause => ThreadState::Idle,
        Activity::Advances if is_main_stuck && !role.is_needed() => ThreadState::Polling,
        Activity::Works | Activity::Advances => ThreadState::Progressing,
        Activity::Unclear => ThreadState::Unknown,
        _ if summary.awaits_gil => ThreadState::Blocked,
        Activity::Polls => ThreadState::Polling,
        Activity::Waits(Resource::Clients | Resource::Input | Resource::Unknown) if !is_stuck => {
            ThreadState::Idle
        }
        _ if !analysis.is_timed(thread) => {
            if is_asleep {
                ThreadState::Blocked
            } else {
                ThreadState::Unknown
            }
        }
        _ if summary.is_on_cpu => ThreadState::Spinning,
        Activity::Sleeps if !is_stuck => ThreadState::Idle,
        _ if summary.woke
            && summary
                .call
                .as_ref()
                .is_some_and(|call| call.timed == Some(true)) =>
        {
            ThreadState::Polling
        }
        Activity::Waits(Resource::Condition) if *role == Role::Other && !is_main_stuck => {
            ThreadState::Idle
        }
        Activity::Waits(Resource::Condition) if analysis.liveness(thread) == Liveness::Idle => {
            ThreadState::Idle
        }
        _ => ThreadState::Blocked,
    }
}
