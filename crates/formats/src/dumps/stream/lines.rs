//! What each kind of line does to the stream.

use std::sync::Arc;

use hangprobe_model::{Failure, FailureKind};

use super::Stream;
use crate::dumps::failure;
use crate::dumps::file::Shared;
use crate::dumps::formats;
use crate::dumps::formats::python::{FAULTHANDLER, TRACEBACK};
use crate::dumps::line::{Entry, Facts, Header, Line};
use crate::dumps::tool::{Order, Tool};
use crate::dumps::trace::OpenTrace;

/// With those that other ranks write in between.
const MAX_MESSAGE_LINES: usize = 32;

impl Stream {
    pub(super) fn apply(&mut self, line: Line, shared: &mut Shared) {
        // A message may come in the middle of a trace, and leaves it as it is.
        let Some(line) = self.messages.take(line, &self.source, shared) else {
            return;
        };
        self.close_frame(shared);
        if !matches!(line, Line::Heading(_) | Line::Report(..)) {
            self.take_heading(shared);
        }
        let last = (self.trace.as_mut()).and_then(|trace| trace.entries.last_mut());
        match line {
            Line::Heading(facts) => self.heading = Some(facts),
            Line::Begin(facts) => self.begin(facts, shared),
            Line::About(facts) => self.snapshot.facts.learn(facts),
            Line::Leader(pid) => self.snapshot.facts.pid = Some(pid),
            Line::End(facts) => {
                self.close_trace(shared);
                self.snapshot.facts.learn(facts);
                self.close_snapshot(shared);
                (self.snapshot, self.selected) = Default::default();
            }
            Line::Resumed => self.resume(shared),
            Line::Signalled(signal, thread) => {
                self.resume(shared);
                self.awaits_stop_frame = thread.number.is_some();
                self.snapshot.facts.has_messages |= thread.number.is_some();
                self.snapshot.fatal = signal.map(|signal| (signal, thread.clone(), shared.place()));
                self.selected = thread;
            }
            Line::Selected(thread) => {
                self.close_trace(shared);
                if let Some((_, faulted, _)) =
                    self.snapshot.fatal.as_mut().filter(|_| thread.is_current)
                {
                    *faulted = thread.clone();
                }
                self.selected = thread;
            }
            Line::Thread(tool, header) => self.open(OpenTrace::new(tool, header, true), shared),
            Line::NextThread(header) => shared.valgrind_thread = Some(header),
            Line::Row(tool, header, entry) => {
                self.close_trace(shared);
                let mut row = OpenTrace::new(tool, header, true);
                row.first_line = shared.line;
                row.push(entry);
                shared.stacks += 1;
                self.snapshot.rows.push(row.close(shared.catalog));
            }
            Line::Report(tool, mut facts, header, cause) => {
                facts.learn(self.heading.take().unwrap_or_default());
                self.close_snapshot(shared);
                (self.snapshot, self.selected) = Default::default();
                self.snapshot.facts = facts;
                self.open(OpenTrace::new(tool, header, false), shared);
                cause
                    .into_iter()
                    .for_each(|kind| self.set_cause(kind, shared));
            }
            Line::Cause(kind) => self.set_cause(kind, shared),
            Line::Frames(tool, header) => self.start_frames(tool, header, shared),
            Line::Sequel(tool, header) => self.start_sequel(tool, header, shared),
            Line::Close => self.close_trace(shared),
            Line::Traceback(order, raises) => self.start_traceback(order, raises, shared),
            Line::Exception(class, text) => self.end_traceback(class, &text, shared),
            Line::Symptom(told) => {
                let last = self.snapshot.traces.iter_mut().rfind(|it| !it.is_chained);
                if let Some(Failure { kind, place, .. }) =
                    last.and_then(|it| it.failure.as_deref_mut())
                    && let FailureKind::Exception { symptom, .. } = kind
                    && shared.line <= place.line + MAX_MESSAGE_LINES
                {
                    symptom.get_or_insert(told);
                }
            }
            Line::Chained => {
                self.close_trace(shared);
                self.is_chained = self.snapshot.tool() == Some(TRACEBACK);
            }
            Line::NativeOfCurrent => {
                self.open_plain(FAULTHANDLER, shared);
                (self.trace.iter_mut()).for_each(|trace| trace.completes_current = true);
            }
            Line::Unlabelled(..) if shared.parted > 0 => {
                shared.parted -= 1;
                shared.unread.add(shared.line);
            }
            Line::Frame(tool, entry) | Line::Unlabelled(tool, entry) => {
                self.push(tool, entry, shared)
            }
            Line::Parted(frames) => {
                shared.parted += frames;
                shared.mixed.add(shared.line);
            }
            Line::Place(file, line) => {
                if let Some(entry) = last.filter(|_| &*file != "???") {
                    (entry.frame.file, entry.frame.line) =
                        (Some(file), Some(line).filter(|&line| line > 0));
                }
            }
            Line::Build(build_id, offset) => {
                if let Some(Entry {
                    module: Some(module),
                    frame,
                    ..
                }) = last
                {
                    (module.build_id, frame.offset) = (Some(build_id), Some(offset));
                }
            }
            Line::Repeated(times) => {
                (self.trace.iter_mut())
                    .for_each(|trace| trace.repeat_last(times, &mut shared.repeats_left));
            }
            Line::Cut(end) => self
                .trace
                .iter_mut()
                .for_each(|trace| trace.cut = Some(end)),
            Line::Unread => shared.unread.add(shared.line),
            _ => {}
        }
    }

    pub(super) fn take_heading(&mut self, shared: &mut Shared) {
        if let Some(facts) = self.heading.take() {
            self.close_snapshot(shared);
            (self.snapshot, self.selected) = Default::default();
            self.snapshot.facts = facts;
        }
    }

    fn begin(&mut self, facts: Facts, shared: &mut Shared) {
        self.close_snapshot(shared);
        self.selected = Header::default();
        self.snapshot.continues = false;
        self.snapshot.facts.learn(facts);
    }

    fn set_cause(&mut self, kind: FailureKind, shared: &Shared) {
        if let Some(trace) = &mut self.trace {
            trace.failure = Some(Box::new(Failure {
                kind,
                place: shared.place(),
                by_launcher: false,
                thread: None,
            }));
        }
    }

    fn start_frames(&mut self, tool: Tool, header: Header, shared: &mut Shared) {
        let is_announced = |trace: &&mut OpenTrace| {
            trace.tool == tool
                && trace.entries.is_empty()
                && trace.header.is_same_thread(&header) != Some(false)
        };
        match self.trace.as_mut().filter(is_announced) {
            Some(trace) => (trace.strays, trace.idle_lines) = Default::default(),
            None => self.open(OpenTrace::new(tool, header, false), shared),
        }
    }

    /// A message is written at once with the trace that it holds, but only its first line has the rank's prefix.
    fn start_sequel(&mut self, tool: Tool, header: Header, shared: &mut Shared) {
        self.close_trace(shared);
        let follows_traceback = self.snapshot.tool() == Some(TRACEBACK);
        self.close_snapshot(shared);
        match shared.speaker.filter(|(line, _)| line + 1 == shared.line) {
            Some((_, rank)) => self.snapshot.facts.rank = Some(rank),
            None => self.snapshot.continues = follows_traceback,
        }
        self.snapshot.is_sequel = true;
        self.open(OpenTrace::new(tool, header, false), shared);
    }

    fn start_traceback(&mut self, order: Order, raises: bool, shared: &mut Shared) {
        let is_unfinished = |trace: &OpenTrace| {
            trace.tool == TRACEBACK && trace.failure.is_some() && trace.header.python_name.is_none()
        };
        if self
            .trace
            .as_ref()
            .is_some_and(|trace| is_unfinished(trace) && trace.idle_lines <= 1)
        {
            shared.mixed.add(shared.line);
        }
        // gdb's `thread apply all py-bt` puts one under each thread's heading.
        if (self.trace.as_ref()).is_none_or(|trace| !trace.listed || !trace.entries.is_empty()) {
            self.open_plain(TRACEBACK, shared);
        }
        self.trace
            .iter_mut()
            .for_each(|trace| trace.order = Some(order));
        if raises {
            let kind = FailureKind::Exception {
                class: None,
                is_uncaught: false,
                symptom: None,
            };
            self.set_cause(kind, shared);
        }
    }

    fn end_traceback(&mut self, class: Arc<str>, text: &str, shared: &mut Shared) {
        let Some(trace) = &mut self.trace else {
            return;
        };
        let file = trace.entries.last().and_then(|it| it.frame.file.as_deref());
        let kind = match class.rsplit('.').next() {
            Some("KeyboardInterrupt") => FailureKind::Signal(2),
            Some("SignalException") => FailureKind::Signal(15),
            _ => FailureKind::Exception {
                symptom: failure::symptom(text, file.unwrap_or_default()),
                class: Some(class.clone()),
                is_uncaught: false,
            },
        };
        // A name alone may also be a line of source, with more frames to come.
        let is_last = *class != *text || !class.contains('.');
        trace.header.python_name = Some(class);
        self.set_cause(kind, shared);
        if is_last {
            self.close_trace(shared);
        }
        // A launcher's exception may tell of its worker.
        if let Some(line) = formats::parse(text, None) {
            self.messages.take(line, &self.source, shared);
        }
    }
}
