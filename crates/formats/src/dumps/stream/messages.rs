//! The lines of a log that tell of a failure, and are no part of a trace.

use std::mem;

use hangprobe_model::{Failure, FailureKind, RankSet};

use crate::dumps::MAX_STACKS;
use crate::dumps::file::Shared;
use crate::dumps::line::{Facts, Line, Message};
use crate::dumps::prefix::LineOrigin;
use crate::dumps::snapshot::{Snapshot, Teller};

/// A launcher's lines about one process are close together.
const MAX_DISTANCE: usize = 12;

#[derive(Default)]
pub struct Messages {
    snapshots: Vec<Snapshot>,
    /// Whom the launcher is telling of, and the line that last said so.
    named: (Facts, usize),
}

impl Messages {
    /// Gives back any other line.
    pub fn take(&mut self, line: Line, source: &LineOrigin, shared: &mut Shared) -> Option<Line> {
        match line {
            Line::Says(rank, message) => {
                let rank = source.rank.filter(|_| source.is_global).or(rank);
                shared.speaker = rank.map(|rank| (shared.line, rank));
                let mut snapshot = Snapshot::new(Facts::of_rank(rank));
                (snapshot.source, snapshot.message_line) = (source.clone(), Some(shared.line));
                match message {
                    Message::Failure(kind) => snapshot.failure = Some(failure(kind, false, shared)),
                    Message::Counts(counts) => snapshot.counts = Some(counts),
                }
                self.add(snapshot, shared);
            }
            Line::Names(mut who) => {
                who.learn(self.take_named(shared));
                self.named = (who, shared.line);
            }
            Line::Ended(mut who, kind) => {
                who.learn(self.take_named(shared));
                if who.rank.or(who.pid).is_some() {
                    self.add_end(Teller::Launcher, who, kind, source, shared);
                }
            }
            Line::TasksEnded(_, tasks, _)
                if tasks.iter().cloned().flatten().nth(MAX_STACKS).is_some() =>
            {
                shared.stacks += MAX_STACKS + 1
            }
            Line::TasksEnded(host, tasks, kind) => {
                for task in tasks.into_iter().flatten() {
                    let who = Facts {
                        host: host.clone(),
                        ..Facts::of_rank(Some(task))
                    };
                    self.add_end(Teller::Srun, who, kind.clone(), source, shared);
                }
            }
            Line::JobEnded(reason) => {
                shared.job.add_end(reason, shared.place());
                shared.runs.add_job_end(reason, shared.place());
            }
            Line::JobSize(size) => {
                shared.job.size = shared.job.size.max(Some(size.min(RankSet::MAX_SIZE)))
            }
            other => return Some(other),
        }
        None
    }

    pub fn into_snapshots(self) -> Vec<Snapshot> {
        self.snapshots
    }

    fn take_named(&mut self, shared: &Shared) -> Facts {
        match mem::take(&mut self.named) {
            (who, line) if shared.line <= line + MAX_DISTANCE => who,
            _ => Facts::default(),
        }
    }

    fn add_end(
        &mut self,
        teller: Teller,
        who: Facts,
        kind: FailureKind,
        source: &LineOrigin,
        shared: &mut Shared,
    ) {
        if kind != FailureKind::Status(0) {
            shared.runs.add_end(teller, &who, source, shared.line);
            let mut snapshot = Snapshot::new(who);
            (snapshot.teller, snapshot.failure) = (teller, Some(failure(kind, true, shared)));
            self.add(snapshot, shared);
        }
    }

    fn add(&mut self, snapshot: Snapshot, shared: &mut Shared) {
        shared.stacks += 1;
        self.snapshots.push(snapshot);
    }
}

fn failure(kind: FailureKind, by_launcher: bool, shared: &Shared) -> Failure {
    Failure {
        kind,
        place: shared.place(),
        by_launcher,
        thread: None,
    }
}
