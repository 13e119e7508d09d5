//! The finding that comes of a job's log.

use hangprobe_model::{Cause, Finding, FindingKind, Part, PostMortem, ThreadId};
use rustc_hash::FxHashSet;

use crate::analysis::Analysis;

/// Where the log has the cause, stacks that were printed at different times are not compared as if they were of one.
pub(crate) fn add(analysis: &Analysis, post_mortem: &PostMortem, findings: &mut Vec<Finding>) {
    let recording = analysis.recording;
    let (kind, subject) = match post_mortem.cause {
        Cause::Failure => (FindingKind::FirstFailure, Some(Part::First)),
        Cause::Blocked => (FindingKind::BlockedTask, Some(Part::Blocked)),
        Cause::Ended => (FindingKind::JobEnded, None),
        _ => (FindingKind::FailedWait, None),
    };
    let threads_of = |is_subject: bool| -> Vec<ThreadId> {
        let groups =
            (post_mortem.groups.iter()).filter(|it| (Some(it.part) == subject) == is_subject);
        (groups
            .flat_map(|group| &group.members)
            .filter_map(|id| id.thread(recording)))
        .collect()
    };
    let subjects = threads_of(true);
    let finding = Finding {
        kind,
        basis: post_mortem.basis,
        subjects: subjects.len(),
        chain: Vec::from_iter(subjects.first().copied()),
        threads: [subjects, threads_of(false)].concat(),
        is_cause: kind != FindingKind::JobEnded,
        observed: None,
        ranks: None,
    };
    if kind == FindingKind::JobEnded {
        return findings.push(finding);
    }
    let told: FxHashSet<_> = finding.threads.iter().copied().collect();
    let adds_something = |other: &Finding| {
        let Some(&thread) = other.threads.first().filter(|_| other.ranks.is_none()) else {
            return false;
        };
        let process = analysis.process_of(thread);
        let is_suspect =
            (analysis.rank_of(process)).is_some_and(|it| post_mortem.suspects.contains(it));
        let has_failed = !recording[process].log.failures.is_empty();
        !told.contains(&thread) && !has_failed && (other.is_cause || is_suspect)
    };
    findings.retain(adds_something);
    findings.insert(0, finding);
}
