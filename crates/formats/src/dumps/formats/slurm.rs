//! What `srun` says of its tasks' ends, and `slurmstepd` of the job's.

use hangprobe_model::{EndReason, FailureKind};

use super::Format;
use crate::dumps::failure;
use crate::dumps::line::Line;
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::Tool;

pub const FORMAT: Format = Format {
    claims: |text, _| text.starts_with("srun: error: "),
    start: Some("srun: error: "),
    ..Format::new(parse)
};

static TASKS: Pattern = Pattern::new(r"^srun: error: (\S+): tasks? ([0-9,-]+): (.*)");
static CANCELLED: Pattern = Pattern::new(r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?CANCELLED AT (.*)");
static OUT_OF_MEMORY: Pattern = Pattern::new(r"^Detected [0-9]+ oom[-_]kill event");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if let Some(found) = TASKS.captures(text) {
        let kind = match found[3].strip_prefix("Exited with exit code ") {
            Some(status) => failure::of_status(status.parse().ok()?),
            None if &found[3] == "Out Of Memory" => FailureKind::OutOfMemory,
            None => FailureKind::Signal(failure::signal(&found[3])?),
        };
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let tasks = found[2].split(',').map(range).collect::<Option<_>>()?;
        // Several hosts do not tell which has which task.
        let host = (!found[1].contains([',', '['])).then(|| found[1].into());
        return Some(Line::TasksEnded(host, tasks, kind));
    }
    if OUT_OF_MEMORY.is_match(text) {
        return Some(Line::JobEnded(EndReason::OutOfMemory));
    }
    Some(Line::JobEnded(match &CANCELLED.captures(text)?[1] {
        rest if rest.contains("TIME LIMIT") => EndReason::TimeLimit,
        rest if rest.contains("PREEMPTION") => EndReason::Preemption,
        rest if rest.contains("NODE FAILURE") => EndReason::NodeFailure,
        _ => EndReason::Cancellation,
    }))
}
