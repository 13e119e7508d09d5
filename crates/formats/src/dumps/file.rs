//! Reads one file: hands each line to the stream of its source, and keeps what concerns them all.

use std::io::Read;
use std::sync::Arc;

use hangprobe_model::{Catalog, JobLog, LogPlace};
use rustc_hash::FxHashMap;

use super::input::Blocks;
use super::line::Header;
use super::prefix::LineOrigin;
use super::runs::Runs;
use super::snapshot::Snapshot;
use super::stream::Stream;
use super::tags::Tags;
use super::{DumpError, MAX_STACKS, failure, formats, html, paste, prefix};
use crate::labels::some_of;

/// For all of a file's `[Previous line repeated N more times]` together.
const MAX_REPEATED_FRAMES: usize = 1_000_000;
/// Of the lines that a note is about.
const MAX_NAMED_LINES: usize = 8;

/// What the streams of one file share.
pub struct Shared<'a> {
    pub catalog: &'a mut Catalog,
    pub job: JobLog,
    pub runs: Runs,
    pub name: Arc<str>,
    /// The number of the line being read.
    pub line: usize,
    /// Where its timestamp would be, which is read only for the few lines that need it.
    pub line_start: String,
    /// They looked like frames, but did not parse.
    pub unread: Lines,
    /// They stood between the frames of a stack.
    pub strays: Lines,
    /// There, a trace went on as another process's would.
    pub mixed: Lines,
    /// There, a trace started that its source had printed before.
    pub repeats: Lines,
    pub stacks: usize,
    pub repeats_left: usize,
    /// valgrind's heading for the stack that comes next.
    pub valgrind_thread: Option<Header>,
    /// How many frames are still to come whose numbers and prefixes were written apart from them.
    pub parted: usize,
    /// The number of the last line in which a rank said something, and that rank.
    pub speaker: Option<(usize, u32)>,
}

#[derive(Default)]
pub struct Lines {
    count: usize,
    first: Vec<usize>,
}

impl Lines {
    pub fn add(&mut self, line: usize) {
        self.count += 1;
        if self.first.len() < MAX_NAMED_LINES {
            self.first.push(line);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.count += other.count - other.first.len();
        other.first.into_iter().for_each(|line| self.add(line));
    }

    /// Such as `lines 3, 7, 9`.
    fn label(&self) -> Option<String> {
        let mut first = self.first.clone();
        first.sort_unstable();
        let more = (self.count > first.len()).then(|| format!("{} more", self.count - first.len()));
        let numbers = some_of(first.iter().map(usize::to_string).chain(more), usize::MAX);
        match self.count {
            0 => None,
            1 => Some(format!("line {numbers}")),
            _ => Some(format!("lines {numbers}")),
        }
    }
}

pub struct Contents {
    pub snapshots: Vec<Snapshot>,
    pub job: JobLog,
    pub notes: Vec<String>,
}

pub fn read(name: &str, input: impl Read, catalog: &mut Catalog) -> Result<Contents, DumpError> {
    let mut reader = Reader {
        streams: FxHashMap::default(),
        numbered_lines: false,
        shared: Shared {
            catalog,
            job: JobLog::default(),
            runs: Runs::default(),
            name: name.into(),
            line: 0,
            line_start: String::new(),
            unread: Lines::default(),
            strays: Lines::default(),
            mixed: Lines::default(),
            repeats: Lines::default(),
            stacks: 0,
            repeats_left: MAX_REPEATED_FRAMES,
            valgrind_thread: None,
            parted: 0,
            speaker: None,
        },
    };
    let (mut blocks, mut tags) = (Blocks::new(input), Tags::default());
    let (mut lines_before, mut is_empty, mut is_first) = (0, true, true);
    let unreadable = |error: std::io::Error| DumpError::Unreadable(error.to_string());
    while let Some(mut text) = blocks.next_block().map_err(unreadable)? {
        is_empty &= text.trim().is_empty();
        // These repairs go by the whole text, and nobody copies more than a block from a screen or a web page.
        let mut width = None;
        if std::mem::take(&mut is_first) && blocks.has_ended {
            // Beside line feeds, a carriage return is a progress bar's, and editors count no line for it.
            if !text.contains('\n') {
                text = text.replace('\r', "\n");
            }
            text = paste::unpadded(&html::unescape(&text)).into_owned();
            (width, reader.numbered_lines) =
                (paste::wrap_width(&text), prefix::numbers_lines(&text));
        }
        for (number, line) in paste::lines(&text, width) {
            reader.shared.line = lines_before + number;
            prefix::messages(&tags.mend(line)).try_for_each(|line| reader.read(line))?;
        }
        lines_before += memchr::memchr_iter(b'\n', text.as_bytes()).count();
    }
    if is_empty {
        return Err(DumpError::Empty);
    }
    tags.into_unfinished()
        .try_for_each(|line| reader.read(&line))?;
    reader.finish()
}

struct Reader<'a> {
    streams: FxHashMap<LineOrigin, Stream>,
    numbered_lines: bool,
    shared: Shared<'a>,
}

impl Reader<'_> {
    fn read(&mut self, line: &str) -> Result<(), DumpError> {
        let Self {
            streams, shared, ..
        } = self;
        let context = |source: &LineOrigin| streams.get(source).and_then(Stream::context);
        let peeled = prefix::peel_in(line, self.numbered_lines, context);
        if let Some(stream) = streams.get_mut(&peeled.source) {
            stream.read(line, &peeled, shared);
        } else if peeled.by_valgrind
            || peeled.after_prompt
            || formats::may_matter(peeled.body.trim())
        {
            let mut stream = Stream::new(peeled.source.clone());
            stream.read(line, &peeled, shared);
            streams.insert(peeled.source, stream);
        }
        match shared.stacks.max(streams.len()) {
            ..=MAX_STACKS => Ok(()),
            _ => Err(DumpError::TooManyStacks),
        }
    }

    fn finish(self) -> Result<Contents, DumpError> {
        let mut shared = self.shared;
        let mut streams: Vec<_> = self.streams.into_iter().collect();
        streams.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let finish = |(_, stream): (_, Stream)| stream.finish(&mut shared);
        let mut snapshots: Vec<_> = streams.into_iter().flat_map(finish).collect();
        if snapshots.is_empty() && shared.job.ends.is_empty() {
            let unread = shared.unread.first.iter().min().copied();
            return Err(DumpError::NoStack { unread });
        }
        let mut notes = shared.notes();
        let start = shared.runs.keep_last(&mut snapshots, &mut shared.job);
        notes.extend(start.map(|start| {
            format!(
                "{}: the log holds several runs, and only the last is judged, from line {start}; \
                 for the one before, pipe in `head -n {}`",
                shared.name,
                start - 1
            )
        }));
        Ok(Contents {
            snapshots,
            notes,
            job: shared.job,
        })
    }
}

impl Shared<'_> {
    pub fn place(&self) -> LogPlace {
        LogPlace {
            file: self.name.clone(),
            line: self.line,
            time: failure::time(&self.line_start),
        }
    }

    fn notes(&self) -> Vec<String> {
        let unread = self.unread.label().map(|lines| match self.unread.count {
            1 => format!("{lines} looks like a frame, but could not be read"),
            count => format!("{count} lines look like frames, but could not be read: {lines}"),
        });
        let strays = (self.strays.label()).map(|lines| {
            format!("text inside a stack was not understood, and may hide a frame: {lines}")
        });
        let mixed = self.mixed.label().map(|lines| {
            format!(
                "several processes seem to write at once at {lines}, so a stack there may mix their frames; \
                 `srun --label` or `mpirun --tag-output` keeps them apart"
            )
        });
        let repeats = (self.repeats.label()).map(|lines| {
            format!("traces that only repeat many earlier ones were left out: {lines}")
        });
        let notes = [unread, strays, mixed, repeats].into_iter().flatten();
        notes.map(|note| format!("{}: {note}", self.name)).collect()
    }
}
