//! The stacks of one process at one time, or a message about it.

use hangprobe_model::{Catalog, Failure, FailureKind, FrameId, FrameKind, LogPlace, WorkCounts};
use rustc_hash::FxHashSet;

use super::formats::gdb::GDB;
use super::formats::valgrind::VALGRIND;
use super::line::{Entry, Facts, Header};
use super::prefix::LineOrigin;
use super::tool::Tool;
use super::trace::Trace;

/// A session at gdb's prompt has a few plain backtraces. Comparing many with each other would take too long.
const MAX_COMPARED: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub source: LineOrigin,
    pub facts: Facts,
    pub traces: Vec<Trace>,
    /// The snapshot before this one is of the same process.
    pub continues: bool,
    /// The signal that killed the process, and the thread that took it.
    pub fatal: Option<(i32, Header, LogPlace)>,
    /// Threads of which only the innermost frame was shown. Those that have no whole stack become traces.
    pub rows: Vec<Trace>,
    pub teller: Teller,
    /// It is this one line, which is no part of a trace.
    pub message_line: Option<usize>,
    /// It is the second half of a traceback or a message, and so no process by itself.
    pub is_sequel: bool,
    /// One that came with no frames.
    pub failure: Option<Failure>,
    pub counts: Option<WorkCounts>,
    listed: FxHashSet<(Option<u32>, Option<u64>, Option<u32>)>,
    has_listed_main: bool,
    /// The index of the last trace that is not chained to another.
    first_cause: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Teller {
    /// Or a tool that looked at it.
    #[default]
    Itself,
    Launcher,
    /// It numbers tasks, which need not be ranks.
    Srun,
}

impl Snapshot {
    pub fn new(facts: Facts) -> Self {
        Self {
            facts,
            ..Self::default()
        }
    }

    pub fn tool(&self) -> Option<Tool> {
        self.traces
            .first()
            .or(self.rows.first())
            .map(|trace| trace.tool)
    }

    /// Where each of its parts begins.
    pub fn lines(&self) -> impl Iterator<Item = usize> {
        let of_failure = self.failure.as_ref().map(|failure| failure.place.line);
        let of_traces = self.traces.iter().map(|trace| trace.first_line);
        of_traces.chain(self.message_line.or(of_failure))
    }

    /// It is no look at the whole process.
    pub fn is_report(&self) -> bool {
        self.tool().is_none_or(|tool| tool.is_report)
    }

    pub fn is_stray(&self) -> bool {
        self.is_sequel && self.facts.rank.is_none() && !self.source.is_global
    }

    /// Whether `next` starts another snapshot, though nothing in the text says so.
    pub fn ends_before(&self, next: &Trace) -> bool {
        let Some(first) = self.traces.first() else {
            return false;
        };
        // Without a prefix, what follows a launcher's traceback is another process's.
        if first.tool != next.tool || first.tool.is_report && first.is_bystander && !next.is_chained
        {
            return true;
        }
        let last_listed = next
            .listed
            .then(|| self.traces.iter().rfind(|trace| trace.listed));
        let Some(last) = last_listed.flatten() else {
            return false;
        };
        let Header {
            tid,
            handle,
            number,
            inferior,
            ..
        } = next.header;
        // These list the newest thread first.
        let ends_listing = if next.tool == GDB {
            last.header.inferior != inferior
                || last.header.number == Some(1) && self.listed.len() > 1
        } else {
            next.tool.ends_with_main && last.is_main
        };
        ends_listing
            || next.is_main && self.has_listed_main
            || self.listed.contains(&(tid, handle, number))
    }

    pub fn push(&mut self, mut trace: Trace) {
        // The first exception of a chain stands for the thread, though its traceback stops where it was caught.
        match self
            .traces
            .get_mut(self.first_cause)
            .filter(|_| trace.is_chained)
        {
            Some(cause) => {
                cause.is_main |= std::mem::take(&mut trace.is_main);
                cause.is_bystander |= trace.is_bystander;
            }
            None => self.first_cause = self.traces.len(),
        }
        if trace.is_chained {
            trace.failure = None;
        }
        if trace.listed {
            self.has_listed_main |= trace.is_main;
            self.listed
                .insert((trace.header.tid, trace.header.handle, trace.header.number));
        }
        self.traces.push(trace);
    }

    /// Settles what the text left open. Stacks without headings may turn out to be of several processes.
    pub fn finish(mut self, catalog: &Catalog, snapshots: &mut Vec<Self>) {
        self.add_rows();
        if self.traces.iter().all(|trace| trace.frames.is_empty()) {
            return;
        }
        self.listed = FxHashSet::default();
        if self.tool() == Some(GDB) {
            self.drop_repeats(catalog);
        }
        let has_many_mains = self
            .traces
            .iter()
            .filter(|trace| trace.is_main)
            .nth(1)
            .is_some();
        if !has_many_mains || self.facts.has_messages || self.tool() == Some(VALGRIND) {
            return snapshots.push(self.settled());
        }
        // gstack prints no heading for a process of one thread, and nor does a traceback.
        let stands_alone = |trace: &Trace| trace.is_main && !trace.listed;
        let traces = std::mem::take(&mut self.traces);
        for part in traces.chunk_by(|earlier, later| {
            later.is_chained || !stands_alone(earlier) && !stands_alone(later)
        }) {
            snapshots.push(
                Self {
                    traces: part.to_vec(),
                    ..self.clone()
                }
                .settled(),
            );
            self = Self {
                source: self.source,
                ..Self::default()
            };
        }
    }

    fn add_rows(&mut self) {
        let rows = std::mem::take(&mut self.rows);
        // A plain backtrace is of the thread that the table marks.
        if let Some(row) = rows.iter().rfind(|row| row.header.is_current) {
            let is_unnamed = |trace: &&mut Trace| {
                trace.header.is_same_thread(&row.header).is_none() && trace.header.name.is_none()
            };
            for trace in self.traces.iter_mut().filter(is_unnamed) {
                trace.header = row.header.clone();
            }
        }
        let keys = |Header {
                        tid,
                        number,
                        inferior,
                        ..
                    }: &Header| {
            [
                tid.map(|tid| (None, tid)),
                number.map(|number| (Some(*inferior), number)),
            ]
        };
        let mut shown: FxHashSet<_> = (self.traces.iter().filter(|_| !rows.is_empty()))
            .flat_map(|trace| keys(&trace.header))
            .flatten()
            .collect();
        for row in rows {
            let keys = keys(&row.header).into_iter().flatten();
            if keys.filter(|&key| !shown.insert(key)).count() == 0 {
                self.traces.push(row);
            }
        }
    }

    /// Takes out the plain backtraces and single frames that another stack shows again.
    fn drop_repeats(&mut self, catalog: &Catalog) {
        let plain: Vec<_> = (0..self.traces.len())
            .filter(|&index| !self.traces[index].listed)
            .collect();
        for &index in plain.iter().rev().take(MAX_COMPARED) {
            let trace = &self.traces[index];
            let shows_it = |(place, other): (usize, &Trace)| {
                let may_be_same = trace.header.is_same_thread(&other.header) != Some(false);
                // With no word from gdb, two equal whole stacks are two processes, and half of one is a cut paste.
                let is_own = !self.facts.has_messages
                    && (trace.is_main && !other.listed || trace.missing > 0);
                place != index && may_be_same && !is_own && is_part_of(trace, other, catalog)
            };
            if self.traces.iter().enumerate().any(shows_it) {
                self.traces.remove(index);
            }
        }
    }

    fn settled(mut self) -> Self {
        // An exception that has come to the root of the main thread has ended the program.
        for trace in self.traces.iter_mut().filter(|trace| trace.is_main) {
            if let Some(FailureKind::Exception { is_uncaught, .. }) =
                trace.failure.as_mut().map(|it| &mut it.kind)
            {
                *is_uncaught = true;
            }
        }
        let main = self.main_thread();
        for (index, trace) in self.traces.iter_mut().enumerate() {
            trace.is_main = main == Some(index);
        }
        // Some tools give every thread of a core the signal, and list the one that took it first.
        let signalled = self
            .traces
            .iter_mut()
            .filter(|it| it.listed && it.header.fatal_signal.is_some());
        signalled
            .skip(1)
            .for_each(|trace| trace.header.fatal_signal = None);
        let main = main.map(|index| &self.traces[index].header);
        self.facts.learn(Facts {
            pid: self.source.pid.or(main.and_then(|header| header.tid)),
            program: (main.and_then(|header| header.name.clone())).filter(|_| !self.is_sequel),
            ..Facts::default()
        });
        if let Some((signal, thread, place)) = &self.fatal {
            let took_it = |trace: &&mut Trace| {
                thread
                    .is_same_thread(&trace.header)
                    .unwrap_or(trace.header.is_current)
            };
            if let Some(trace) = self.traces.iter_mut().find(took_it) {
                trace.set_failure(Failure {
                    kind: FailureKind::Signal(*signal),
                    place: place.clone(),
                    by_launcher: false,
                    thread: None,
                });
            }
        }
        self
    }

    fn main_thread(&self) -> Option<usize> {
        let find = |test: &dyn Fn(&Trace) -> bool| self.traces.iter().position(test);
        let pid = self.facts.pid;
        // valgrind's reports are not threads. In a core, gdb's first thread is the one that crashed.
        let is_thread = |trace: &Trace| trace.listed || trace.tool != VALGRIND;
        find(&|trace| pid.is_some() && trace.header.tid == pid)
            .or_else(|| find(&|trace| trace.is_main && is_thread(trace)))
            .or_else(|| find(&|trace| trace.header.number == Some(1) && !self.facts.is_core))
    }
}

/// Whether every frame of `part` is in `whole`, in order, but for those that stand in for missing ones.
fn is_part_of(part: &Trace, whole: &Trace, catalog: &Catalog) -> bool {
    let gap = Entry::new(FrameKind::Native).frame;
    // Whether a frame is inlined shows only in its caller, which `part` may lack.
    let place = |id: &FrameId| {
        (
            &catalog[*id].function,
            catalog[*id].line,
            catalog[*id].module,
            catalog[*id].offset,
        )
    };
    let mut rest = whole.frames.iter().map(place);
    part.frames
        .iter()
        .filter(|&&id| catalog[id] != gap)
        .all(|id| rest.any(|other| other == place(id)))
}
