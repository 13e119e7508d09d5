//! Each thread's states over time. Threads of one group whose rows would look alike share a row.

use std::time::Duration;

use hangprobe_model::{Diagnosis, Recording, ThreadId, ThreadState};
use serde::Serialize;

use super::owned;
use crate::labels::{Labels, gather};
use crate::words::Words;

/// Times are rounded to this many steps, since no two processes are sampled at the very same instant.
const STEPS: f64 = 100.0;

#[derive(Serialize)]
pub struct Timeline {
    seconds: f64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    who: String,
    activity: String,
    spans: Vec<Span>,
}

/// From which step to which.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Span(u32, u32, ThreadState);

pub fn timeline(labels: &Labels, recording: &Recording, report: &Diagnosis) -> Option<Timeline> {
    let length = recording.observed().filter(|length| !length.is_zero())?;
    let mut rows = Vec::new();
    for group in &report.groups {
        let spans: Vec<_> = group
            .threads
            .iter()
            .map(|&id| spans(recording, report, id, length))
            .collect();
        rows.extend(gather(spans.iter().zip(group.threads.iter().copied())).map(
            |(spans, threads)| {
                Row {
                    who: owned(&labels.threads(&threads, 2)),
                    activity: owned(
                        group
                            .pool
                            .as_deref()
                            .unwrap_or(&Words::new(recording, report).group_activity(group)),
                    ),
                    spans: spans.clone(),
                }
            },
        ));
    }
    Some(Timeline {
        seconds: length.as_secs_f64(),
        rows,
    })
}

fn spans(recording: &Recording, report: &Diagnosis, id: ThreadId, length: Duration) -> Vec<Span> {
    let (history, assessment) = (&recording[id].history, &report.threads[id.index()]);
    let process = recording.process_of(id);
    let step = |time: Duration| {
        let share = time
            .saturating_sub(process.first_time.unwrap_or_default())
            .div_duration_f64(length);
        // Nor do any two end together.
        let is_end = Some(time) == process.last_time && !process.exited && share > 0.9;
        if is_end {
            STEPS as u32
        } else {
            (share * STEPS).round().min(STEPS) as u32
        }
    };
    let (Some(born), Some(last)) = (
        history.first().and_then(|seen| seen.since),
        history.last().and_then(|seen| seen.until),
    ) else {
        return Vec::new();
    };
    let changes = if assessment.timeline.is_empty() {
        &[(born, assessment.state)]
    } else {
        &assessment.timeline[..]
    };
    let ends = changes.iter().skip(1).map(|&(time, _)| time).chain([last]);
    let spans = changes
        .iter()
        .zip(ends)
        .map(|(&(since, state), until)| Span(step(since), step(until), state));
    spans
        .filter(|Span(from, to, _)| from < to || changes.len() == 1)
        .collect()
}
