//! What stands out among the variables, and the variables under a stack.

use anstyle::Style;
use hangprobe_model::{Diagnosis, FrameVariables, ThreadGroup};

use super::page::{BOLD, DIM, PLACE, Page, cut_end};
use crate::labels::Labels;
use crate::words::{VariableText, Words, assignment};

/// Of a variable on the first screen, in columns.
const MAX_WIDTH: usize = 60;
const LINES_PER_FRAME: usize = 2;
const LINES_PER_FINDING: usize = 3;

pub fn write_findings(page: &mut Page, findings: &[VariableText], limit: usize, all: bool) {
    if !findings.is_empty() {
        page.gap();
        page.wrapped("", "Variables", BOLD);
    }
    for VariableText { summary, place } in findings.iter().take(limit) {
        let room = if all {
            usize::MAX
        } else {
            (page.columns - 4) * LINES_PER_FINDING
        };
        page.hanging(
            "  ",
            &format!("{}, in {place}", cut_end(summary, room)),
            Style::new(),
        );
    }
}

/// The user's innermost `limit` frames, of the first thread of the group.
pub fn write_brief(
    page: &mut Page,
    words: Words,
    report: &Diagnosis,
    labels: &Labels,
    group: &ThreadGroup,
    limit: usize,
) {
    let Some(shown) = (group.threads.first()).and_then(|&it| report.variables.shown_of(it)) else {
        return;
    };
    let whose = match group.threads.len() {
        1 => String::new(),
        _ => format!(" of {}", labels.thread_in_job(shown.thread)),
    };
    let frames = words.frame_variables(shown).into_iter();
    for frame in frames.filter(|frame| frame.is_own).take(limit) {
        let parts = frame.read.variables.iter();
        let parts: Vec<_> = parts
            .map(|it| cut_end(&assignment(it), MAX_WIDTH))
            .collect();
        let line = format!("in {}{whose}: {}", frame.place, parts.join(", "));
        page.hanging(
            "    ",
            &cut_end(&line, (page.columns - 16) * LINES_PER_FRAME),
            DIM,
        );
    }
}

pub fn write_whole(
    page: &mut Page,
    words: Words,
    report: &Diagnosis,
    labels: &Labels,
    group: &ThreadGroup,
) {
    for shown in (group.threads.iter()).filter_map(|&it| report.variables.shown_of(it)) {
        let title = format!("Variables of {}", labels.thread_in_job(shown.thread));
        page.wrapped("  ", &title, BOLD);
        for frame in words.frame_variables(shown) {
            page.line(&[("    ", DIM), (&frame.place, PLACE)]);
            write_frame(page, "      ", frame.read);
        }
    }
}

/// A line for each variable.
pub fn write_frame(page: &mut Page, indent: &str, read: &FrameVariables) {
    for variable in &read.variables {
        page.line(&[(indent, DIM), (&assignment(variable), Style::new())]);
    }
    if read.omitted > 0 {
        page.line(&[(&format!("{indent}… {} more", read.omitted), DIM)]);
    }
}
