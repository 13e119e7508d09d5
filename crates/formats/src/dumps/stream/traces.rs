//! Where one trace ends and the next begins, and likewise for snapshots.

use std::mem;

use hangprobe_model::{FailureKind, FrameKind};

use super::{Stream, WrappedFrame};
use crate::dumps::file::Shared;
use crate::dumps::formats::gdb::{self, GDB};
use crate::dumps::formats::python::TRACEBACK;
use crate::dumps::formats::valgrind::VALGRIND;
use crate::dumps::line::{Entry, Facts, Header};
use crate::dumps::snapshot::Snapshot;
use crate::dumps::tool::Tool;
use crate::dumps::trace::{OpenTrace, Trace};

/// faulthandler's own limit.
const MAX_FAULTHANDLER_THREADS: usize = 100;
/// Of those that are searched for the heading of a trace.
const MAX_BARE_REPORTS: usize = 1024;

impl Stream {
    pub(super) fn push(&mut self, tool: Tool, entry: Entry, shared: &mut Shared) {
        let belongs = match (&self.trace, entry.number) {
            (None, _) => false,
            (Some(trace), _) if trace.entries.is_empty() => {
                trace.tool == tool || !trace.tool.is_report
            }
            (Some(trace), _) if trace.tool != tool => false,
            (Some(trace), None) => !(tool.is_report && trace.is_at_root()),
            (Some(_), Some(0)) => false,
            (Some(trace), Some(number)) if number >= trace.next_number() => true,
            (Some(trace), _) => {
                if tool.is_report {
                    shared.mixed.add(shared.line);
                }
                if trace.repeats(&entry) {
                    return;
                }
                false
            }
        };
        if !belongs {
            self.open_plain(tool, shared);
        }
        if let Some(trace) = &mut self.trace {
            // Where frames have numbers, those show whether one is missing.
            let strays = mem::take(&mut trace.strays);
            if entry.number.is_none() {
                shared.strays.append(strays);
            }
            (trace.tool, trace.idle_lines) = (tool, 0);
            trace.push(entry);
        }
    }

    pub(super) fn open_plain(&mut self, tool: Tool, shared: &mut Shared) {
        let header = if tool == VALGRIND {
            Header {
                name: self.message.take(),
                ..mem::take(&mut self.selected)
            }
        } else {
            self.selected.clone()
        };
        self.open(OpenTrace::new(tool, header, false), shared);
    }

    pub(super) fn open(&mut self, mut trace: OpenTrace, shared: &mut Shared) {
        self.close_trace(shared);
        trace.first_line = shared.line;
        self.trace = Some(trace);
    }

    pub(super) fn close_frame(&mut self, shared: &mut Shared) {
        let Some(WrappedFrame {
            number,
            text,
            first_line,
            ..
        }) = self.wrapped.take()
        else {
            return;
        };
        let numbered = |entry| Entry {
            number: Some(number),
            ..entry
        };
        match (gdb::frame(&text), &mut self.trace) {
            (Some(entry), _) => self.push(GDB, numbered(entry), shared),
            (None, Some(trace)) if trace.tool == GDB && trace.next_number() == number => {
                trace.push(numbered(Entry::new(FrameKind::Native)));
                shared.unread.add(first_line);
            }
            (None, trace)
                if text.starts_with("0x") || trace.as_ref().is_some_and(|it| it.tool.is_report) =>
            {
                shared.unread.add(first_line)
            }
            (None, _) => {}
        }
    }

    pub(super) fn close_trace(&mut self, shared: &mut Shared) {
        self.close_frame(shared);
        let Some(mut open) = self.trace.take() else {
            return;
        };
        // A traceback is one of a chain, but any other report stands alone.
        let stands_alone = open.tool.is_report && open.tool != TRACEBACK;
        if open.entries.is_empty() && !open.listed {
            if stands_alone {
                self.close_bare_report(open, shared);
            }
            return;
        }
        if stands_alone && open.failure.is_none() {
            self.claim_bare_report(&mut open, shared);
        }
        let completes_current = open.completes_current;
        let mut trace = open.close(shared.catalog);
        trace.is_chained = mem::take(&mut self.is_chained) && trace.tool == TRACEBACK;
        let mut listed = self
            .snapshot
            .traces
            .iter_mut()
            .rev()
            .take(MAX_FAULTHANDLER_THREADS);
        if completes_current && let Some(current) = listed.find(|trace| trace.header.is_current) {
            current.unplaced_python = mem::replace(&mut current.frames, trace.frames);
            current.end = trace.end;
            return;
        }
        if self.is_printed_again(&trace) {
            shared.repeats.add(trace.first_line);
            if stands_alone && self.snapshot.tool().is_none() {
                self.snapshot = Snapshot::default();
            }
            return;
        }
        shared.stacks += 1;
        if trace.tool.shows_stop && trace.listed && trace.frames.len() == 1 {
            return self.snapshot.rows.push(trace);
        }
        if self.snapshot.ends_before(&trace) {
            let facts = Facts {
                is_core: self.snapshot.facts.is_core,
                has_messages: self.snapshot.facts.has_messages,
                ..Facts::default()
            };
            self.replace_snapshot(facts, shared);
        }
        self.snapshot.push(trace);
        if stands_alone {
            self.replace_snapshot(Facts::default(), shared);
        }
    }

    /// A report whose frames never came still tells of a failure.
    fn close_bare_report(&mut self, open: OpenTrace, shared: &mut Shared) {
        let mut snapshot = match self.snapshot.tool() {
            None => mem::take(&mut self.snapshot),
            Some(_) => Snapshot::default(),
        };
        if let Some(failure) = open.failure {
            (snapshot.source, snapshot.failure) = (self.source.clone(), Some(*failure));
            shared.stacks += 1;
            self.bare_reports
                .push_back((open.tool, open.header, snapshot));
        }
    }

    /// Gives frames that came with no heading to a heading that came with no frames.
    fn claim_bare_report(&mut self, open: &mut OpenTrace, shared: &mut Shared) {
        let near = || {
            self.bare_reports
                .iter()
                .enumerate()
                .rev()
                .take(MAX_BARE_REPORTS)
        };
        let of_tool = || near().filter(|(_, (tool, ..))| *tool == open.tool);
        let by_thread =
            of_tool().find(|(_, (_, header, _))| header.is_same_thread(&open.header) == Some(true));
        // Headings that name no process serve only if they all say the same.
        let kind = |report: &Snapshot| report.failure.as_ref().map(|failure| failure.kind.clone());
        let nameless = of_tool().next_back().filter(|(_, (.., oldest))| {
            of_tool()
                .all(|(_, (.., report))| report.facts.pid.is_none() && kind(report) == kind(oldest))
        });
        let index = by_thread.or(nameless).map(|(index, _)| index);
        if let Some((.., report)) = index.and_then(|index| self.bare_reports.remove(index)) {
            if self.snapshot.tool().is_some() {
                self.replace_snapshot(Facts::default(), shared);
            }
            (self.snapshot.facts, open.failure) = (report.facts, report.failure.map(Box::new));
            shared.stacks -= 1;
        }
    }

    /// Only a process that goes on can print a trace twice. Equal traces of an end are of several processes.
    fn is_printed_again(&mut self, trace: &Trace) -> bool {
        // The first of a chain does not show yet whether it is an end, so a few repeats are let through.
        const KEPT_REPEATS: usize = 64;
        let kind = trace.failure.as_ref().map(|failure| failure.kind.clone());
        let goes_on = match kind {
            Some(FailureKind::Exception { is_uncaught, .. }) => {
                !is_uncaught && (!trace.is_main || self.source.rank.is_some())
            }
            Some(_) => false,
            None => trace.tool.is_report && self.source.rank.is_some() && !self.snapshot.is_sequel,
        };
        goes_on && !trace.listed && {
            let times = self
                .printed
                .entry((trace.frames.clone(), kind))
                .or_default();
            *times += 1;
            *times > KEPT_REPEATS
        }
    }

    /// One that has no stack yet stays open, since a tool may say several things before its first.
    pub(super) fn close_snapshot(&mut self, shared: &mut Shared) {
        self.close_trace(shared);
        if self.snapshot.tool().is_some() {
            self.replace_snapshot(Facts::default(), shared);
        }
    }

    pub(super) fn resume(&mut self, shared: &mut Shared) {
        self.close_trace(shared);
        if let Some(tool) = self.snapshot.tool() {
            let is_session = tool.is_debugger && self.snapshot.facts.has_messages;
            let facts = is_session.then(|| self.snapshot.facts.clone());
            self.replace_snapshot(facts.unwrap_or_default(), shared);
            self.snapshot.continues = is_session;
        }
        self.snapshot.fatal = None;
    }

    fn replace_snapshot(&mut self, facts: Facts, shared: &mut Shared) {
        let mut snapshot = mem::replace(&mut self.snapshot, Snapshot::new(facts));
        snapshot.source = self.source.clone();
        snapshot.finish(shared.catalog, &mut self.done);
    }
}
