//! Each thread's states over time. Threads of one group whose rows would look alike share a row.

use std::time::Duration;

use hangprobe_model::{ThreadId, ThreadState};
use serde::Serialize;

use super::{Report, owned};
use crate::labels::gather;

/// Times are rounded to this many steps, since no two processes are sampled at the very same instant.
const STEPS: u32 = 100;
/// Nor does sampling begin and end together everywhere. Rows that differ by less than this there are one.
const EDGE_STEPS: u32 = 10;

#[derive(Serialize)]
pub struct Timeline {
    seconds: f64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    who: String,
    card: usize,
    /// The step at which each state began.
    changes: Vec<(u32, ThreadState)>,
    end: u32,
}

/// One thread's part in a row.
struct Track {
    thread: ThreadId,
    start: u32,
    end: u32,
    shape: Shape,
}

/// What the threads of a row have in common. The edges of the recording count as its very start and end.
#[derive(PartialEq, Eq, Hash)]
struct Shape(Vec<(u32, ThreadState)>, u32);

/// Also gives the row of each thread.
pub fn timeline(report: &Report) -> (Option<Timeline>, Vec<Option<usize>>) {
    let processes = || report.recording.processes.iter();
    let mut row_of = vec![None; report.recording.threads.len()];
    let first = processes().filter_map(|process| process.first_time).min();
    let last = processes().filter_map(|process| process.last_time).max();
    let Some((first, last)) = first.zip(last).filter(|(first, last)| first < last) else {
        return (None, row_of);
    };
    let step = |time: Duration| {
        let share = time.saturating_sub(first).div_duration_f64(last - first);
        (share.min(1.0) * f64::from(STEPS)).round() as u32
    };

    let mut rows = Vec::new();
    for (card, group) in report.diagnosis.groups.iter().enumerate() {
        let threads = group.threads.iter();
        let tracks: Vec<_> = threads.filter_map(|&it| track(report, it, step)).collect();
        for (shape, tracks) in gather(tracks.iter().map(|track| (&track.shape, track))) {
            let threads: Vec<_> = tracks.iter().map(|track| track.thread).collect();
            for thread in &threads {
                row_of[thread.index()] = Some(rows.len());
            }
            // The row covers the time in which all of them were seen.
            let mut changes = shape.0.clone();
            changes[0].0 = tracks.iter().map(|it| it.start).max().unwrap_or(0);
            rows.push(Row {
                who: owned(&report.labels.threads(&threads, 2)),
                card,
                changes,
                end: tracks.iter().map(|it| it.end).min().unwrap_or(STEPS),
            });
        }
    }
    let seconds = (last - first).as_secs_f64();
    (Some(Timeline { seconds, rows }), row_of)
}

fn track(report: &Report, thread: ThreadId, step: impl Fn(Duration) -> u32) -> Option<Track> {
    let record = &report.recording[thread];
    let end = step(record.history.last()?.until()?);
    let mut changes: Vec<(u32, ThreadState)> = Vec::new();
    let judged = &report.diagnosis[thread];
    let throughout = [(record.history[0].since()?, judged.state)];
    let timeline = match &judged.timeline[..] {
        [] => &throughout[..],
        changes => changes,
    };
    for &(time, state) in timeline {
        // A state that is too short to draw gives way to the next.
        let at = step(time);
        changes.pop_if(|last| last.0 == at);
        let is_new = changes.last().is_none_or(|last| last.1 != state);
        if is_new && (at < end || changes.is_empty()) {
            changes.push((at, state));
        }
    }
    let start = changes.first()?.0;
    let has_ended = record.exited || report.recording.process_of(thread).exited;
    let lasts = !has_ended && end > STEPS - EDGE_STEPS;
    if start < EDGE_STEPS {
        changes[0].0 = 0;
    }
    Some(Track {
        thread,
        start,
        end,
        shape: Shape(changes, if lasts { STEPS } else { end }),
    })
}
