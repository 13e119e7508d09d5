//! Tells a job that its hook has cured from one that the hook has only disturbed.
//!
//! Hooks often run gdb, py-spy or gcore. Those wake every thread, which analysis alone may take for the end of a wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hangprobe_model::{Frame, FrameKind, Recording, ThreadRecord, ThreadState, Verdict};

use crate::{Incident, ProcessKey};

/// A debugger's visit costs a thread less than this, and a heartbeat less than [`LEAST_SHARE`] of a processor.
const LEAST_WORK: Duration = Duration::from_millis(10);
const LEAST_SHARE: f64 = 0.01;

/// `now` is of the same segment as `reported`.
pub(crate) fn has_moved(reported: &Incident, now: &Incident) -> bool {
    let (before, was) = (&reported.recording, &reported.diagnosis);
    let (after, is) = (&now.recording, &now.diagnosis);
    let elapsed = after
        .observed()
        .unwrap_or_default()
        .saturating_sub(before.observed().unwrap_or_default());
    let least_work = LEAST_WORK.max(elapsed.mul_f64(LEAST_SHARE));
    let earlier: BTreeMap<_, _> = (before.threads.iter().zip(&was.threads))
        .map(|(thread, judged)| (key(before, thread), (thread, judged.state)))
        .collect();
    // Other threads may well work beside a deadlock or a crash.
    let culprits: Option<BTreeSet<_>> = (was.findings.first())
        .filter(|_| matches!(was.verdict, Verdict::Deadlock | Verdict::Crashed))
        .map(|finding| {
            finding
                .threads
                .iter()
                .map(|&id| key(before, &before[id]))
                .collect()
        });
    after
        .threads
        .iter()
        .zip(&is.threads)
        .any(|(thread, judged)| {
            let key = key(after, thread);
            if after[thread.info.process].info.is_outside_job()
                || culprits
                    .as_ref()
                    .is_some_and(|culprits| !culprits.contains(&key))
            {
                return false;
            }
            let earlier = earlier.get(&key);
            let cpu_before = earlier.map_or(Duration::ZERO, |(earlier, _)| cpu_time(earlier));
            let has_worked = cpu_time(thread).saturating_sub(cpu_before) > least_work;
            match earlier {
                Some((earlier, ThreadState::Blocked)) => {
                    has_worked
                        || has_ended(after, thread) != has_ended(before, earlier)
                        || place(after, thread) != place(before, earlier)
                }
                _ => has_worked && judged.state == ThreadState::Progressing,
            }
        })
}

/// Ids are of no use here: those of one node shift when the node before it has a new thread.
fn key(recording: &Recording, thread: &ThreadRecord) -> (Option<ProcessKey>, Option<u32>) {
    (
        ProcessKey::of(&recording[thread.info.process].info),
        thread.info.tid,
    )
}

fn has_ended(recording: &Recording, thread: &ThreadRecord) -> bool {
    thread.exited || recording[thread.info.process].exited
}

fn place<'a>(
    recording: &'a Recording,
    thread: &ThreadRecord,
) -> Vec<(Option<&'a str>, Option<u64>, Option<u32>)> {
    let frames =
        (thread.latest().into_iter()).flat_map(|sample| recording.catalog.frames_of(sample.stack));
    // A call that was interrupted sleeps elsewhere in the kernel.
    frames
        .filter(|frame| frame.kind != FrameKind::Kernel)
        .map(|frame: &Frame| (frame.function.as_deref(), frame.offset, frame.line))
        .collect()
}

fn cpu_time(thread: &ThreadRecord) -> Duration {
    Duration::from_nanos(
        thread
            .latest()
            .and_then(|sample| sample.counters())
            .map_or(0, |counters| counters.cpu_nanos),
    )
}
