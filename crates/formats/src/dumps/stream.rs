//! Follows the lines of one source, and gathers them into threads and processes.

mod lines;
mod messages;
mod traces;

use std::collections::VecDeque;
use std::sync::Arc;

use hangprobe_model::{FailureKind, FrameId};
use rustc_hash::FxHashMap;

use self::messages::Messages;
use super::file::Shared;
use super::formats::gdb;
use super::formats::valgrind::{self, VALGRIND};
use super::line::{self, Facts, Header, Line};
use super::prefix::{self, LineOrigin, Peeled};
use super::snapshot::Snapshot;
use super::tool::Tool;
use super::trace::OpenTrace;
use super::{formats, remark};

/// A frame whose arguments never close stops taking lines here.
const MAX_FRAME_LINES: usize = 200;
/// A later time in a line is not when it was written.
const MAX_PREFIX_BYTES: usize = 160;
/// A report is written in one go, so after this many other lines it is over.
const MAX_IDLE_LINES: usize = 100;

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
    /// It applies if the next line is a tool's.
    heading: Option<Facts>,
    /// gdb has told of a signal, and not yet where it came.
    awaits_stop_frame: bool,
    /// How often each report has come that was not of the program's end. A log may repeat one at every step.
    printed: FxHashMap<(Vec<FrameId>, Option<FailureKind>), usize>,
    messages: Messages,
    /// Reports whose frames have not come, with their tools and threads. Ranks that fail together all print their headings first.
    bare_reports: VecDeque<(Tool, Header, Snapshot)>,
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

    pub fn context(&self) -> Option<Tool> {
        self.trace.as_ref().map(|trace| trace.tool)
    }

    pub fn read(&mut self, whole: &str, peeled: &Peeled, shared: &mut Shared) {
        let mut body = peeled.body;
        shared.line_start.clear();
        (shared.line_start).push_str(&whole[..whole.floor_char_boundary(MAX_PREFIX_BYTES)]);
        if peeled.by_valgrind {
            return self.read_valgrind(body.trim(), shared);
        }
        let joined;
        if let Some((start, was_bare)) = self.fragment.take_if(|_| !whole.trim().is_empty()) {
            let is_whole = body.trim() == "Quit"
                || peeled.after_prompt
                || formats::starts_something(body.trim());
            if is_whole {
                self.read_text(start.trim(), shared);
            } else {
                joined = start + if was_bare { whole } else { body };
                body = &joined;
            }
        }
        if peeled.after_prompt {
            self.close_frame(shared);
            if !gdb::moves(body) || self.trace.as_ref().is_some_and(|trace| trace.listed) {
                self.close_trace(shared);
            }
            self.awaits_stop_frame = false;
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
            .extend(self.bare_reports.into_iter().map(|(.., report)| report));
        self.done.extend(self.messages.into_snapshots());
        self.done
    }

    fn read_valgrind(&mut self, text: &str, shared: &mut Shared) {
        if let Some(header) = shared.valgrind_thread.take() {
            self.apply(Line::Thread(VALGRIND, header), shared);
        }
        match valgrind::parse(remark::unmarked(text)).or_else(|| valgrind::message(text)) {
            Some(Line::Signalled(signal, header)) => {
                self.snapshot.fatal = signal.map(|signal| (signal, header, shared.place()));
                (self.selected.is_current, self.message) = (true, Some(text.into()));
            }
            Some(line) => self.apply(line, shared),
            None if formats::looks_like_frame(text) => self.apply(Line::Unread, shared),
            None => self.message = (!text.is_empty()).then(|| text.into()),
        }
    }

    fn read_text(&mut self, text: &str, shared: &mut Shared) {
        let bare = self
            .unknown_prefix
            .as_ref()
            .and_then(|model| prefix::strip_like(model, text));
        let text = remark::unmarked(bare.map_or(text, str::trim_start));
        if text.is_empty() || self.read_start(text, shared) {
            return;
        }
        if let Some(start) = formats::late_start(text) {
            self.unknown_prefix = Some(text[..start].to_owned());
            let peeled = prefix::peel(&text[start..], false);
            if peeled.by_valgrind {
                return self.read_valgrind(peeled.body.trim(), shared);
            }
            if self.read_start(&text[start..], shared) {
                return;
            }
        }
        self.read_other(text, shared);
    }

    /// Reads a line that is a frame or says something by itself. False for any other.
    fn read_start(&mut self, text: &str, shared: &mut Shared) -> bool {
        if let Some((number, rest)) = line::numbered(text) {
            self.close_frame(shared);
            self.take_heading(shared);
            self.awaits_stop_frame = false;
            match formats::numbered_frame(number, rest, self.context()) {
                Some((tool, entry)) => self.push(tool, entry, shared),
                None => self.wrap(number, rest, shared),
            }
            return true;
        }
        let Some(line) = formats::parse(text, self.context()) else {
            return false;
        };
        self.apply(line, shared);
        true
    }

    /// A line that no format knows as it stands.
    fn read_other(&mut self, text: &str, shared: &mut Shared) {
        // gdb's own chatter is in brackets.
        if !text.starts_with('[') {
            self.heading = None;
        }
        if self.awaits_stop_frame && gdb::is_stop_frame(text) {
            self.awaits_stop_frame = false;
            return self.wrap(0, text, shared);
        }
        let tool = self.context().filter(|_| self.wrapped.is_none());
        if let Some(frame) = tool.and_then(|tool| remark::frame_before_words(text, tool)) {
            return self.apply(frame, shared);
        }
        if formats::looks_like_frame(text) {
            return self.apply(Line::Unread, shared);
        }
        if let Some(frame) = &mut self.wrapped {
            if frame.lines < MAX_FRAME_LINES && gdb::continues(&frame.text, text) {
                frame.text.extend([" ", text]);
                frame.lines += 1;
            }
        } else if let Some(trace) = &mut self.trace {
            if !(trace.tool.fills)(text) {
                trace.strays.add(shared.line);
            }
            trace.idle_lines += 1;
            if trace.idle_lines > MAX_IDLE_LINES && trace.tool.is_report {
                self.close_trace(shared);
            }
        }
    }

    fn wrap(&mut self, number: u32, text: &str, shared: &Shared) {
        self.wrapped = Some(WrappedFrame {
            number,
            text: text.to_owned(),
            first_line: shared.line,
            lines: 1,
        });
    }
}
