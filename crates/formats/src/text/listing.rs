//! Every thread's stack at one instant, with no verdict.

use std::io::{self, Write};

use anstyle::Style;
use hangprobe_model::{
    Diagnosis, FrameVariables, Gil, Observation, Recording, SchedulerState, ThreadGroup, ThreadId,
};

use super::page::{BOLD, DIM, PLACE, Page, WARNING, padding, width};
use super::stack::{emphasis, lead, marks, write_end, write_whole_call};
use super::variables::write_frame;
use crate::Options;
use crate::calls::{Call, calls, trim};
use crate::labels::{self, Labels, gather};
use crate::origin::{home, is_own};
use crate::words::in_call;

/// A longer name pushes its place to the right.
const MAX_NAME_COLUMNS: usize = 48;

pub fn write_stacks(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (labels, mut page) = (Labels::new(recording), Page::new(options.screen));
    page.wrapped("", &labels.job(report), BOLD);
    let listing = Listing {
        recording,
        report,
        all: options.all,
    };
    for threads in listing.groups() {
        page.gap();
        let who = labels.threads(&threads, usize::MAX);
        page.titled(&who, BOLD, &listing.state(&threads), Style::new());
        listing.write_stack(&mut page, threads[0]);
    }
    page.gap();
    for caveat in labels.caveats() {
        page.titled("note:", WARNING, &caveat, Style::new());
    }
    page.write(out)
}

struct Listing<'a> {
    recording: &'a Recording,
    report: &'a Diagnosis,
    all: bool,
}

impl<'a> Listing<'a> {
    fn sample(&self, thread: ThreadId) -> &'a Observation {
        (self.recording[thread].latest()).expect("only threads that have a sample are listed")
    }

    /// Threads whose listings would be the same. Main threads come first.
    fn groups(&self) -> Vec<Vec<ThreadId>> {
        let (recording, catalog) = (self.recording, &self.recording.catalog);
        let mut threads: Vec<_> = (recording.processes.iter())
            .flat_map(|process| process.threads.iter().copied())
            .filter(|&thread| recording[thread].latest().is_some())
            .collect();
        threads.sort_by_key(|&thread| {
            let rank = recording.process_of(thread).info.rank.as_ref();
            (
                !recording[thread].info.is_main,
                rank.map(|it| (it.helper, it.number)),
            )
        });
        let key = |&thread: &ThreadId| {
            let (sample, is_main) = (self.sample(thread), recording[thread].info.is_main);
            let stack = &catalog[sample.stack];
            let frames = catalog
                .frames_of(sample.stack)
                .filter(|frame| !frame.plumbing);
            // Variables are tied to their frames by number.
            let needs_same_stack = self.all || sample.variables.is_some();
            (
                (is_main, sample.scheduler, sample.gil, &sample.variables),
                (
                    frames.map(|frame| frame.location()).collect::<Vec<_>>(),
                    stack.end,
                    &stack.unplaced_python,
                ),
                needs_same_stack.then_some(sample.stack),
            )
        };
        let keys: Vec<_> = threads.iter().map(key).collect();
        gather(keys.iter().zip(threads))
            .map(|(_, threads)| threads)
            .collect()
    }

    /// Such as `asleep in futex`, or `running, holding the GIL`.
    fn state(&self, threads: &[ThreadId]) -> String {
        let first = self.sample(threads[0]);
        let state = match first.scheduler {
            SchedulerState::Running => "running",
            SchedulerState::Sleeping => "asleep",
            SchedulerState::Uninterruptible => "in an uninterruptible sleep",
            SchedulerState::Stopped => "stopped",
            SchedulerState::Traced => "stopped by a debugger",
            SchedulerState::Unknown => "state unknown",
        };
        let mut calls = threads
            .iter()
            .map(|&it| self.sample(it).call.as_deref().map(in_call));
        let call = calls
            .next()
            .flatten()
            .filter(|first| calls.all(|it| it.as_ref() == Some(first)));
        let gil = first.gil.map(|gil| match gil {
            Gil::Holds => "holding the GIL",
            Gil::Waits => "waiting for the GIL",
        });
        let state = match call {
            Some(call) if call.starts_with("in ") => format!("{state} {call}"),
            Some(call) => format!("{state}, {call}"),
            None => state.to_owned(),
        };
        let parts = [Some(&*state), gil];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn write_stack(&self, page: &mut Page, thread: ThreadId) {
        let (catalog, sample) = (&self.recording.catalog, self.sample(thread));
        let (stack, judged) = (&catalog[sample.stack], &self.report[thread]);
        let summary = judged
            .summary
            .as_ref()
            .filter(|it| it.stack == sample.stack);
        let group = summary.map(|summary| ThreadGroup::of_one(thread, judged.state, summary));
        let variables = sample.variables.as_deref().unwrap_or_default();
        let mut placed = calls(catalog, &stack.frames, group.as_ref());
        if !self.all {
            trim(catalog, &mut placed, !stack.end.is_cut());
        }
        self.write_calls(page, &placed, variables, 0);
        write_end(page, stack);
        let unplaced = calls(catalog, &stack.unplaced_python, None);
        self.write_calls(page, &unplaced, variables, stack.frames.len());
    }

    /// `first` is the number that the variables give to the first of these frames.
    fn write_calls(
        &self,
        page: &mut Page,
        calls: &[Call],
        variables: &[FrameVariables],
        first: usize,
    ) {
        let catalog = &self.recording.catalog;
        let names: Vec<_> = calls
            .iter()
            .map(|call| labels::name(catalog, call.frame))
            .collect();
        let columns = names
            .iter()
            .map(|name| width(name))
            .filter(|&it| it <= MAX_NAME_COLUMNS)
            .max();
        for (call, name) in calls.iter().zip(&names) {
            if self.all {
                write_whole_call(page, catalog, call);
            } else {
                let source = labels::short_source(self.report, call.frame);
                let library = call.frame.module.filter(|_| !is_own(catalog, call.frame));
                let module = library
                    .and(home(catalog, call.frame))
                    .map(|it| format!("({it})"));
                page.line(&[
                    (lead(call), BOLD),
                    (name, emphasis(call, Style::new())),
                    (&padding(name, columns.unwrap_or(0)), Style::new()),
                    (
                        &source.map(|it| format!("  {it}")).unwrap_or_default(),
                        emphasis(call, PLACE),
                    ),
                    (&module.map(|it| format!("  {it}")).unwrap_or_default(), DIM),
                    (&marks(call), WARNING),
                ]);
            }
            let is_its = |it: &&FrameVariables| {
                (it.frame.checked_sub(first)).is_some_and(|index| call.indexes.contains(&index))
            };
            for (repeat, read) in variables.iter().filter(is_its).enumerate() {
                if repeat > 0 {
                    page.line(&[("      and one call further out:", DIM)]);
                }
                write_frame(page, "        ", read);
            }
        }
    }
}
