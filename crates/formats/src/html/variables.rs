//! The variables of threads.

use hangprobe_model::ThreadId;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Report, TextId, Texts};
use crate::labels::count;
use crate::words::{FrameText, assignment};

/// A job may have a million threads. The JSON report has them all.
const MAX_THREADS: usize = 8192;
/// Of the threads that do the same thing.
const MAX_ALIKE: usize = 2048;

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct FrameVariables {
    place: TextId,
    is_own: bool,
    variables: Vec<TextId>,
}

/// Innermost frame first. Also says what was left out.
pub fn variables(
    report: &Report,
    texts: &mut Texts,
) -> (FxHashMap<ThreadId, Vec<FrameVariables>>, Option<String>) {
    let all = &report.diagnosis.variables;
    let shown = report.diagnosis.groups.iter().flat_map(|group| {
        let shown = group.threads.iter().filter_map(|&it| all.shown_of(it));
        shown.take(MAX_ALIKE)
    });
    let mut describe = |frame: FrameText| {
        let omitted = frame.read.omitted;
        let lines = frame.read.variables.iter().map(assignment);
        let lines = lines.chain((omitted > 0).then(|| format!("… {omitted} more")));
        FrameVariables {
            variables: lines.map(|line| texts.add(&line)).collect(),
            place: texts.add(&frame.place),
            is_own: frame.is_own,
        }
    };
    let threads: FxHashMap<_, _> = (shown.take(MAX_THREADS))
        .map(|shown| {
            let frames = report.words.frame_variables(shown).into_iter();
            (shown.thread, frames.map(&mut describe).collect())
        })
        .collect();
    let rest = all.shown.len().saturating_sub(threads.len());
    let note = (rest > 0).then(|| {
        let threads = count(rest, "more thread");
        format!("The JSON report has the variables of {threads}.")
    });
    (threads, note)
}
