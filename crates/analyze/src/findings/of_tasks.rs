//! Findings about asyncio's tasks. Each stands for the thread that runs their loop.

use hangprobe_model::{Basis, Finding, FindingKind, LoopDiagnosis, TaskWaitKind, ThreadId};

use crate::analysis::Analysis;

const MAX_FINDINGS: usize = 4;

/// That a thread waits in its event loop says nothing. So such a finding gives way to what its tasks wait for.
pub(super) fn refine(analysis: &Analysis, findings: &mut Vec<Finding>) {
    use FindingKind::*;
    let loops =
        (analysis.threads()).filter_map(|it| Some((it, analysis.summary(it)?.tasks.as_deref()?)));
    let mut loops: Vec<_> = loops
        .filter(|(_, it)| it.cycle.is_some() || it.has_stuck_tasks())
        .collect();
    loops.sort_by_key(|(_, judged)| judged.is_deadlocked());
    for &(thread, judged) in &loops[loops.len().saturating_sub(MAX_FINDINGS)..] {
        let is_cause = analysis.is_stuck(thread) || judged.is_deadlocked();
        let own = findings
            .iter()
            .position(|it| it.ranks.is_none() && it.threads.first() == Some(&thread));
        let says_more = |index: &usize| match findings[*index].kind {
            Input | UnknownWaker | NoWaker | PollingLoop | Sleep => false,
            SilentPeer => awaits_peer(judged),
            _ => true,
        };
        let (kept, replaced) = (own.filter(says_more), own.filter(|index| !says_more(index)));
        // A request that is late beside work is only listed with the other tasks.
        if judged.cycle.is_none() && (kept.is_some() || !is_cause) {
            continue;
        }
        let earlier = replaced.map(|index| findings.remove(index));
        let place = match judged.cycle {
            Some(_) if is_cause => (findings.iter())
                .take_while(|it| matches!(it.kind, Crash | LockCycle))
                .count(),
            _ => replaced.unwrap_or(findings.len()),
        };
        findings.insert(place, finding(thread, judged, is_cause, earlier));
    }
}

fn awaits_peer(judged: &LoopDiagnosis) -> bool {
    let stuck = judged
        .tasks
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is_stuck);
    let mut ends = stuck.filter_map(|(index, _)| judged.chain(index).pop());
    ends.any(|end| {
        matches!(
            judged.event_loop.groups[end].kind,
            TaskWaitKind::Socket | TaskWaitKind::Pipe
        )
    })
}

fn finding(
    thread: ThreadId,
    judged: &LoopDiagnosis,
    is_cause: bool,
    earlier: Option<Finding>,
) -> Finding {
    let (kind, basis) = match judged.cycle {
        Some((_, basis)) => (FindingKind::TaskCycle, basis),
        None => (FindingKind::StuckTask, Basis::Observed),
    };
    let (threads, subjects, chain) = earlier.map_or((vec![thread], 1, vec![thread]), |earlier| {
        (earlier.threads, earlier.subjects, earlier.chain)
    });
    Finding {
        kind,
        basis,
        threads,
        subjects,
        chain,
        is_cause,
        observed: judged.stuck_for(),
        ranks: None,
    }
}
