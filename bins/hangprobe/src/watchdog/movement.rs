//! Tells a job that its hook has cured from one that the hook has only disturbed.
//!
//! Hooks often run gdb, py-spy or gcore. Those wake every thread, which analysis alone may take for the end of a wait.

use std::time::Duration;

use hangprobe_model::{
    Diagnosis, FrameKind, Recording, ThreadId, ThreadRecord, ThreadState, Verdict,
};

/// A debugger's visit costs a thread less than this, and a heartbeat less than [`LEAST_SHARE`] of a processor.
const LEAST_WORK: Duration = Duration::from_millis(10);
const LEAST_SHARE: f64 = 0.01;

/// `after` continues the recording of `before`.
pub fn has_moved(
    (before, was): (&Recording, &Diagnosis),
    (after, is): (&Recording, &Diagnosis),
) -> bool {
    let elapsed = after
        .observed()
        .unwrap_or_default()
        .saturating_sub(before.observed().unwrap_or_default());
    let least_work = LEAST_WORK.max(elapsed.mul_f64(LEAST_SHARE));
    let place = |thread: &ThreadRecord| {
        let frames = thread
            .latest()
            .into_iter()
            .flat_map(|sample| after.catalog.frames_of(sample.stack));
        // A call that was interrupted sleeps elsewhere in the kernel.
        frames
            .filter(|frame| frame.kind != FrameKind::Kernel)
            .collect::<Vec<_>>()
    };
    // Other threads may well work beside a deadlock or a crash.
    let culprits = was
        .findings
        .first()
        .filter(|_| was.verdict != Verdict::Hung)
        .map(|finding| &finding.threads);
    let counts = |index: &usize| {
        culprits.is_none_or(|threads| threads.contains(&ThreadId::from_index(*index)))
    };
    (0..after.threads.len()).filter(counts).any(|index| {
        let thread = &after.threads[index];
        let earlier = before.threads.get(index);
        let has_worked =
            cpu_time(thread).saturating_sub(earlier.map(cpu_time).unwrap_or_default()) > least_work;
        match earlier.zip(was.threads.get(index)) {
            Some((earlier, judged)) if judged.state == ThreadState::Blocked => {
                has_worked || thread.exited || place(thread) != place(earlier)
            }
            _ => has_worked && is.threads[index].state == ThreadState::Progressing,
        }
    })
}

fn cpu_time(thread: &ThreadRecord) -> Duration {
    Duration::from_nanos(
        thread
            .latest()
            .and_then(|sample| sample.counters)
            .map_or(0, |counters| counters.cpu_nanos),
    )
}
