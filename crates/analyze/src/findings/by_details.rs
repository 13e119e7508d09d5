//! The kinds of finding that come of what lies behind a wait.

use hangprobe_model::{Activity, FindingKind, Liveness, Resource, ThreadId, WaitKind};

use crate::analysis::Analysis;

/// Of a thread that ends a chain. `None` where its details say no more than its activity.
pub(super) fn kind(analysis: &Analysis, thread: ThreadId) -> Option<FindingKind> {
    let summary = analysis.summary(thread)?;
    let details = &summary.details;
    if analysis.liveness(thread) > Liveness::Pending || !analysis.is_timed(thread) {
        return None;
    }
    let is_stale = details
        .lock_file
        .as_ref()
        .is_some_and(|lock| lock.is_marker && lock.holders.as_ref().is_some_and(Vec::is_empty));
    let awaits_lock_or_team = matches!(
        summary.activity,
        Activity::Waits(Resource::Lock | Resource::Team)
    ) || analysis.recording[thread]
        .latest()
        .and_then(|sample| sample.wait.as_ref())
        .is_some_and(|wait| wait.kind == WaitKind::PythonLock);
    if is_stale {
        Some(FindingKind::StaleLock)
    } else if details.death.is_some() {
        Some(FindingKind::DeadChild)
    } else if details.is_alone_after_fork && awaits_lock_or_team {
        Some(FindingKind::OwnerInParent)
    } else {
        details.is_unacknowledged.then_some(FindingKind::SilentPeer)
    }
}
