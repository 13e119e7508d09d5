//! Follows the lines of one source, and gathers them into threads and processes.

use std::mem;
use std::sync::Arc;

use hangprobe_model::{Catalog, FrameKind};

use super::line::{self, Entry, Facts, Header, Line, Tool};
use super::prefix::{self, LineOrigin, Peeled};
use super::snapshot::Snapshot;
use super::trace::OpenTrace;
use super::{elfutils, gdb, python, valgrind};

/// A frame whose arguments never close stops taking lines here.
const MAX_FRAME_LINES: usize = 200;
/// faulthandler's own limit.
const MAX_FAULTHANDLER_THREADS: usize = 100;

/// What the streams of one file share.
pub struct Shared<'a> {
    pub catalog: &'a mut Catalog,
    /// The number of the line being read.
    pub line: usize,
    /// How many lines looked like frames but did not parse, and the first one's number.
    pub unread: Option<(usize, usize)>,
    pub stacks: usize,
    pub repeats_left: usize,
    /// valgrind's heading for the stack that comes next.
    pub valgrind_thread: Option<Header>,
}

#[derive(Default)]
pub struct Stream {
    source: LineOrigin,
    done: Vec<Snapshot>,
    snapshot: Snapshot,
    trace: Option<OpenTrace>,
    wrapped: Option<WrappedFrame>,
    /// The part of a line that came before a pager's prompt, and whether that line had no prefix.
    fragment: Option<(String, bool)>,
    /// The thread of a stack that has no heading.
    selected: Header,
    /// valgrind's last line, which names the stack after it.
    message: Option<Arc<str>>,
    /// Words of no known form that stood before an earlier line, as a logger's do.
    unknown_prefix: Option<String>,
    /// The next traceback goes with the last one.
    is_chained: bool,
}

/// A gdb frame that may go on in the next line.
struct WrappedFrame {
    number: u32,
    text: String,
    first_line: usize,
    lines: usize,
}

impl Stream {
    pub fn new(source: LineOrigin) -> Self {
        Self {
            source,
            ..Self::default()
        }
    }

    pub fn read(&mut self, whole: &str, peeled: &Peeled, shared: &mut Shared) {
        let mut body = peeled.body;
        if peeled.by_valgrind {
            return self.read_valgrind(body.trim(), shared);
        }
        let joined;
        if let Some((start, was_bare)) = self.fragment.take_if(|_| !whole.trim().is_empty()) {
            let is_whole =
                body.trim() == "Quit" || peeled.after_prompt || line::starts_something(body.trim());
            if is_whole {
                self.read_text(start.trim(), shared);
            } else {
                joined = start + if was_bare { whole } else { body };
                body = &joined;
            }
        }
        if peeled.after_prompt {
            self.close_trace(shared);
            self.snapshot.facts.has_messages = true;
            if gdb::resumes(body) {
                self.apply(Line::Resumed, shared);
            }
        }
        match gdb::around_pager(body) {
            Some(("", "")) => {}
            Some((before, "")) => {
                self.fragment = Some((before.to_owned(), whole.len() == peeled.body.len()))
            }
            Some((before, after)) => self.read_text([before, after].concat().trim(), shared),
            None => self.read_text(body.trim(), shared),
        }
    }

    pub fn finish(mut self, shared: &mut Shared) -> Vec<Snapshot> {
        if let Some((start, _)) = self.fragment.take() {
            self.read_text(start.trim(), shared);
        }
        self.close_snapshot(shared);
        self.done
    }

    fn read_valgrind(&mut self, text: &str, shared: &mut Shared) {
        if let Some(header) = shared.valgrind_thread.take() {
            self.apply(Line::Thread(Tool::Valgrind, header), shared);
        }
        match valgrind::parse(text).or_else(|| valgrind::message(text)) {
            Some(Line::Signalled(signal, header)) => {
                self.snapshot.fatal = signal.map(|signal| (signal, header));
                (self.selected.is_current, self.message) = (true, Some(text.into()));
            }
            Some(line) => self.apply(line, shared),
            None if line::looks_like_frame(text) => self.apply(Line::Unread, shared),
            None => self.message = (!text.is_empty()).then(|| text.into()),
        }
    }

    fn read_text(&mut self, text: &str, shared: &mut Shared) {
        let bare = self
            .unknown_prefix
            .as_ref()
            .and_then(|model| prefix::strip_like(model, text));
        let text = bare.map_or(text, str::trim_start);
        if text.is_empty() || self.read_start(text, shared) {
            return;
        }
        if let Some(start) = line::late_start(text) {
            self.unknown_prefix = Some(text[..start].to_owned());
            let peeled = prefix::peel(&text[start..], false);
            if peeled.by_valgrind {
                return self.read_valgrind(peeled.body.trim(), shared);
            }
            if self.read_start(&text[start..], shared) {
                return;
            }
        }
        if let Some(frame) = &mut self.wrapped {
            if frame.lines < MAX_FRAME_LINES && gdb::continues(&frame.text, text) {
                frame.text.extend([" ", text]);
                frame.lines += 1;
            }
        } else if self
            .trace
            .as_ref()
            .is_some_and(|trace| trace.tool == Tool::Traceback)
            && let Some(exception) = python::exception(text)
        {
            self.trace
                .iter_mut()
                .for_each(|trace| trace.header.python_name = Some(exception.into()));
            // A name alone may also be a line of source, with more frames to come.
            if exception != text || !exception.contains('.') {
                self.close_trace(shared);
            }
        }
    }

    /// Reads a line that is a frame or says something by itself. False for any other.
    fn read_start(&mut self, text: &str, shared: &mut Shared) -> bool {
        let context = self.trace.as_ref().map(|trace| trace.tool);
        if let Some((number, rest)) = line::numbered(text) {
            self.close_frame(shared);
            match elfutils::frame(rest).filter(|_| context != Some(Tool::Gdb) || number == 0) {
                Some(entry) => self.push(
                    Tool::EuStack,
                    Entry {
                        number: Some(number),
                        ..entry
                    },
                    shared,
                ),
                None => {
                    let text = rest.to_owned();
                    self.wrapped = Some(WrappedFrame {
                        number,
                        text,
                        first_line: shared.line,
                        lines: 1,
                    });
                }
            }
            return true;
        }
        if let Some(header) = valgrind::thread(text) {
            shared.valgrind_thread = Some(header);
            return true;
        }
        line::parse(text, context)
            .map(|line| self.apply(line, shared))
            .is_some()
    }

    fn apply(&mut self, line: Line, shared: &mut Shared) {
        self.close_frame(shared);
        let last = self
            .trace
            .as_mut()
            .and_then(|trace| trace.entries.last_mut());
        match line {
            Line::Begin(facts) => {
                self.close_snapshot(shared);
                self.selected = Header::default();
                self.snapshot.continues = false;
                self.snapshot.facts.learn(facts);
            }
            Line::About(facts) => self.snapshot.facts.learn(facts),
            Line::End(facts) => {
                self.close_trace(shared);
                self.snapshot.facts.learn(facts);
                self.close_snapshot(shared);
                (self.snapshot, self.selected) = Default::default();
            }
            Line::Resumed => self.resume(shared),
            Line::Signalled(signal, thread) => {
                self.resume(shared);
                self.snapshot.facts.has_messages |= thread.number.is_some();
                self.snapshot.fatal = signal.map(|signal| (signal, thread.clone()));
                self.selected = thread;
            }
            Line::Selected(thread) => {
                self.close_trace(shared);
                if let Some((_, faulted)) =
                    self.snapshot.fatal.as_mut().filter(|_| thread.is_current)
                {
                    *faulted = thread.clone();
                }
                self.selected = thread;
            }
            Line::Thread(tool, header) => self.open(OpenTrace::new(tool, header, true), shared),
            Line::Traceback(order) => {
                // gdb's `thread apply all py-bt` puts one under each thread's heading.
                if self
                    .trace
                    .as_ref()
                    .is_none_or(|trace| !trace.entries.is_empty())
                {
                    self.open_plain(Tool::Traceback, shared);
                }
                self.trace
                    .iter_mut()
                    .for_each(|trace| trace.order = Some(order));
            }
            Line::Chained => {
                self.close_trace(shared);
                self.is_chained = self.snapshot.tool() == Some(Tool::Traceback);
            }
            Line::NativeOfCurrent => {
                self.open_plain(Tool::Faulthandler, shared);
                self.trace
                    .iter_mut()
                    .for_each(|trace| trace.completes_current = true);
            }
            Line::Frame(tool, entry) => self.push(tool, entry, shared),
            Line::Place(file, line) => {
                if let Some(entry) = last {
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
                self.trace
                    .iter_mut()
                    .for_each(|trace| trace.repeat_last(times, &mut shared.repeats_left));
            }
            Line::Cut(end) => self
                .trace
                .iter_mut()
                .for_each(|trace| trace.cut = Some(end)),
            Line::Unread => shared.count_unread(shared.line),
        }
    }

    fn push(&mut self, tool: Tool, entry: Entry, shared: &mut Shared) {
        let belongs = match &self.trace {
            None => false,
            Some(trace) if trace.entries.is_empty() => true,
            Some(trace) if trace.tool != tool || entry.number == Some(0) => false,
            Some(trace)
                if entry
                    .number
                    .is_none_or(|number| number >= trace.next_number()) =>
            {
                true
            }
            Some(trace) if trace.repeats(&entry) => return,
            Some(_) => false,
        };
        if !belongs {
            self.open_plain(tool, shared);
        }
        if let Some(trace) = &mut self.trace {
            trace.tool = tool;
            trace.push(entry);
        }
    }

    fn open_plain(&mut self, tool: Tool, shared: &mut Shared) {
        let header = match tool {
            Tool::Valgrind => Header {
                name: self.message.take(),
                ..mem::take(&mut self.selected)
            },
            _ => self.selected.clone(),
        };
        self.open(OpenTrace::new(tool, header, false), shared);
    }

    fn open(&mut self, trace: OpenTrace, shared: &mut Shared) {
        self.close_trace(shared);
        self.trace = Some(trace);
    }

    fn close_frame(&mut self, shared: &mut Shared) {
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
            (Some(entry), _) => self.push(Tool::Gdb, numbered(entry), shared),
            (None, Some(trace)) if trace.tool == Tool::Gdb && trace.next_number() == number => {
                trace.push(numbered(Entry::new(FrameKind::Native)));
                shared.count_unread(first_line);
            }
            (None, _) if text.starts_with("0x") => shared.count_unread(first_line),
            (None, _) => {}
        }
    }

    fn close_trace(&mut self, shared: &mut Shared) {
        self.close_frame(shared);
        let Some(open) = self
            .trace
            .take()
            .filter(|open| open.listed || !open.entries.is_empty())
        else {
            return;
        };
        let completes_current = open.completes_current;
        let mut trace = open.close(shared.catalog);
        trace.is_chained = mem::take(&mut self.is_chained) && trace.tool == Tool::Traceback;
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
        if self.snapshot.ends_before(&trace) {
            let Facts {
                is_core,
                has_messages,
                ..
            } = self.snapshot.facts;
            self.replace_snapshot(
                Facts {
                    is_core,
                    has_messages,
                    ..Facts::default()
                },
                shared,
            );
        }
        shared.stacks += 1;
        self.snapshot.push(trace);
    }

    /// One that has no stack yet stays open, since a tool may say several things before its first.
    fn close_snapshot(&mut self, shared: &mut Shared) {
        self.close_trace(shared);
        if !self.snapshot.traces.is_empty() {
            self.replace_snapshot(Facts::default(), shared);
        }
    }

    fn resume(&mut self, shared: &mut Shared) {
        self.close_trace(shared);
        if let Some(tool) = self.snapshot.tool() {
            let is_session = tool == Tool::Gdb && self.snapshot.facts.has_messages;
            self.replace_snapshot(
                if is_session {
                    self.snapshot.facts.clone()
                } else {
                    Facts::default()
                },
                shared,
            );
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

impl Shared<'_> {
    fn count_unread(&mut self, line: usize) {
        let (count, _) = self.unread.get_or_insert((0, line));
        *count += 1;
    }
}
