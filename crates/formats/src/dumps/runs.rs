//! Finds where the last run begins in a log of several: after a restart, a requeue or an earlier step.
//!
//! A launcher tells of each end once. So one that is told again is of a later run.

use std::time::Duration;

use hangprobe_model::{EndReason, JobLog, LogPlace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::line::Facts;
use super::prefix::LineOrigin;
use super::snapshot::{Snapshot, Teller};

/// Slurm's messages about one end are no further apart than this.
const SHUTDOWN_TIME: Duration = Duration::from_secs(600);

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Task(u32),
    /// In torchrun's summary.
    Worker(u32),
    Launcher(LineOrigin, u32),
}

#[derive(Default)]
pub struct Runs {
    /// The line that last told of each end.
    told: FxHashMap<Subject, usize>,
    /// Agents on several nodes may have one pid, and then their workers have the same ones too.
    workers: FxHashSet<u32>,
    /// The latest for each reason.
    job_ends: Vec<(EndReason, LogPlace)>,
    /// The last line that is known to be of an earlier run, and the line that showed it.
    boundary: Option<(usize, usize)>,
}

impl Runs {
    pub fn add_end(&mut self, teller: Teller, who: &Facts, source: &LineOrigin, line: usize) {
        let is_named_again = who.has_agent && who.pid.is_some_and(|it| !self.workers.insert(it));
        let subject = match (who.launcher, who.rank) {
            _ if is_named_again && who.launcher.is_some() => return,
            (Some(launcher), _) => Subject::Launcher(source.clone(), launcher),
            (_, Some(task)) if teller == Teller::Srun => Subject::Task(task),
            (_, Some(rank)) if who.has_agent && who.pid.is_some() => Subject::Worker(rank),
            _ => return,
        };
        // A logger with two handlers writes each line twice.
        let earlier = self.told.insert(subject, line).filter(|it| it + 1 < line);
        self.boundary = self.boundary.max(earlier.map(|earlier| (earlier, line)));
    }

    pub fn add_job_end(&mut self, reason: EndReason, place: LogPlace) {
        let is_long_before = |(_, earlier): &&(_, LogPlace)| {
            (earlier.time.zip(place.time)).is_some_and(|(then, now)| then + SHUTDOWN_TIME < now)
        };
        let earlier = self.job_ends.iter().filter(is_long_before);
        let latest = earlier.map(|(_, it)| (it.line, place.line)).max();
        self.boundary = self.boundary.max(latest);
        self.job_ends.retain(|(known, _)| *known != reason);
        self.job_ends.push((reason, place));
    }

    /// Gives the first line that is kept, if there was an earlier run.
    pub fn keep_last(self, snapshots: &mut Vec<Snapshot>, job: &mut JobLog) -> Option<usize> {
        let (earlier, later) = self.boundary?;
        // The launcher may have had more to say, up to where a process speaks again.
        let own = snapshots.iter().filter(|it| it.teller == Teller::Itself);
        let start = (own.flat_map(Snapshot::lines))
            .filter(|line| (earlier + 1..later).contains(line))
            .min()
            .unwrap_or(earlier + 1);
        snapshots.retain_mut(|snapshot| {
            snapshot.traces.retain(|trace| trace.first_line >= start);
            snapshot.lines().any(|line| line >= start)
        });
        job.ends = self.job_ends;
        job.ends.retain(|(_, place)| place.line >= start);
        Some(start)
    }
}
