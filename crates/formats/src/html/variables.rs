//! The variables of threads, as markup.

use hangprobe_model::Diagnosis;

use crate::labels::{Labels, count};
use crate::words::{Words, assignment};

/// A job may have thousands of threads. The JSON report has them all.
const MAX_THREADS: usize = 128;
/// Of the threads that do the same thing.
const MAX_ALIKE: usize = 16;

pub struct Thread {
    pub who: String,
    pub frames: Vec<Frame>,
}

pub struct Frame {
    pub place: String,
    pub is_own: bool,
    pub variables: Vec<String>,
}

/// The most important first. Also says what was left out.
pub fn threads(labels: &Labels, words: Words, report: &Diagnosis) -> (Vec<Thread>, Option<String>) {
    let shown = report.groups.iter().flat_map(|group| {
        let shown = (group.threads.iter()).filter_map(|&it| report.variables.shown_of(it));
        shown.take(MAX_ALIKE)
    });
    let threads = shown.take(MAX_THREADS).map(|shown| Thread {
        who: labels.thread_in_job(shown.thread),
        frames: (words.frame_variables(shown).into_iter())
            .map(|frame| Frame {
                place: frame.place,
                is_own: frame.is_own,
                variables: frame.read.variables.iter().map(assignment).collect(),
            })
            .collect(),
    });
    let threads: Vec<_> = threads.collect();
    let rest = report.variables.shown.len().saturating_sub(threads.len());
    let note = (rest > 0).then(|| {
        format!(
            "The JSON report has those of {}.",
            count(rest, "more thread")
        )
    });
    (threads, note)
}
