use std::borrow::Cow;
use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::mem;

use encoding_rs::UTF_8;
use flate2::bufread::MultiGzDecoder;
use hangprobe_model::{Event, Note, ProcessId, Recording, parallel};

use super::delta::Baseline;
use super::{
    Entry, Line, MAX_LINE_BYTES, MAX_RECORDING_BYTES, MAX_STACK_FRAMES, MAX_THREAD_SAMPLES,
    VERSION, is_too_deep,
};
use crate::plain;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const HEADER: &str = r#"{"hangprobe_recording":"#;
/// So much is parsed in about half a second. A longer recording is then checked whole, which unpacks it twice.
const UNCHECKED_BYTES: u64 = 64 << 20;
/// How much of a file [`is_recording`] needs.
pub const RECORDING_SIGNATURE_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(
        "this is not a hangprobe recording (if it is a compressed dump, pipe it in through zcat)"
    )]
    NotARecording,
    #[error(
        "this recording is of version {0}, and this hangprobe reads up to version {VERSION}: use a newer hangprobe"
    )]
    NewerVersion(u64),
    #[error("the recording is over the limit of {} GiB, as stored or after decompression", MAX_RECORDING_BYTES >> 30)]
    TooLarge,
    #[error("line {0} of the recording is over the limit of {limit} MiB", limit = MAX_LINE_BYTES >> 20)]
    LineTooLong(u64),
    #[error("the recording is over the limit of {MAX_THREAD_SAMPLES} thread samples")]
    TooManySamples,
    #[error(
        "line {0} of the recording has a stack that is over the limit of {MAX_STACK_FRAMES} frames"
    )]
    StackTooDeep(u64),
    #[error("the recording is damaged: {0}")]
    Corrupt(io::Error),
    #[error("the recording is damaged at line {line}: {}", plain(.reason))]
    BadLine { line: u64, reason: String },
    #[error("the recording was cut off before its first sample")]
    CutOffEarly,
}

/// Whether input that starts with these bytes is for [`read_recording`], and no dump.
pub fn is_recording(start: &[u8]) -> bool {
    let start = &start[..start.len().min(RECORDING_SIGNATURE_BYTES)];
    start.starts_with(GZIP_MAGIC) || UTF_8.decode(start).0.trim_start().starts_with(HEADER)
}

/// An unzipped recording may have been saved by an editor, with a byte order mark and without its last line end.
pub(super) fn normalized(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.starts_with(GZIP_MAGIC) {
        return without_padding(bytes).into();
    }
    let text = UTF_8.decode(bytes).0;
    let line_end = if text.trim_end().ends_with(r#"{"end":{}}"#) {
        "\n"
    } else {
        ""
    };
    [text.trim_start(), line_end].concat().into_bytes().into()
}

fn decompressed(bytes: &[u8]) -> Box<dyn Read + '_> {
    if bytes.starts_with(GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(bytes))
    } else {
        Box::new(bytes)
    }
}

/// Reads every part of a recording, as one job. One that was cut off is read as far as it goes, and gets a note.
pub fn read_recording(bytes: &[u8]) -> Result<Recording, RecordingError> {
    let bytes = &*normalized(bytes);
    if bytes.len() as u64 > MAX_RECORDING_BYTES {
        return Err(RecordingError::TooLarge);
    }
    let mut entries = Entries::new(bytes);
    entries.next().ok_or(RecordingError::CutOffEarly)??;
    read_parts(&mut entries).or_else(|error| {
        // Damage shows in a line before the checksum comes, which says more.
        entries.check_whole()?;
        Err(error)
    })
}

fn read_parts(entries: &mut Entries) -> Result<Recording, RecordingError> {
    let (mut whole, mut part) = (None::<Recording>, Recording::default());
    let (mut ended, mut any_cut_off) = (false, false);
    loop {
        match entries.next().transpose()? {
            Some(Entry::Event(event)) => {
                ended = false;
                part.apply(&event)
                    .map_err(|error| entries.bad_line(error))?;
            }
            Some(Entry::End) => ended = true,
            boundary @ (Some(Entry::Begin) | None) => {
                if !mem::take(&mut ended) {
                    any_cut_off = true;
                    note_cut(&mut part);
                }
                match &mut whole {
                    Some(whole) => whole.append(&mut part),
                    None => whole = Some(mem::take(&mut part)),
                }
                if boundary.is_none() {
                    break;
                }
            }
        }
    }
    let has_samples = |whole: &Recording| whole.processes.iter().any(|process| process.samples > 0);
    whole
        .filter(|whole| !any_cut_off || has_samples(whole))
        .ok_or(RecordingError::CutOffEarly)
}

/// Reads several side by side, and gives each outcome to `take` in their order.
pub fn read_recordings<T: AsRef<[u8]> + Sync>(
    all: &[T],
    mut take: impl FnMut(Result<Recording, RecordingError>),
) {
    let read = |bytes: &T| read_recording(bytes.as_ref());
    let Ok(()) = parallel::in_order(all, read, |outcome| {
        take(outcome);
        Ok::<_, Infallible>(())
    });
}

/// After a crash of the machine, a file system may give zeros for the end of a file that was being written.
fn without_padding(bytes: &[u8]) -> &[u8] {
    let written = bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    // Whole gzip ends in a length, which has zeros of its own.
    if bytes.len() - written > 8 {
        &bytes[..written]
    } else {
        bytes
    }
}

/// The note goes first, where no number of others can crowd it out.
fn note_cut(part: &mut Recording) {
    let text = match part.observed() {
        Some(time) => format!(
            "the recording was cut off: its last whole sample is at {:.1} s",
            time.as_secs_f64()
        ),
        None => "the recording was cut off".to_owned(),
    };
    part.notes.insert(
        0,
        Note {
            process: (part.processes.len() == 1).then_some(ProcessId(0)),
            text,
        },
    );
}

/// The whole lines of a recording. The first is [`Entry::Begin`].
pub(super) struct Entries<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    buffer: Vec<u8>,
    line: u64,
    bytes_read: u64,
    /// The whole recording, until [`Self::check_whole`] has seen it.
    unchecked: Option<&'a [u8]>,
    baseline: Baseline,
    thread_samples: u64,
}

impl<'a> Entries<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let input = BufReader::with_capacity(1 << 16, decompressed(bytes));
        Self {
            input,
            buffer: Vec::new(),
            line: 0,
            bytes_read: 0,
            unchecked: Some(bytes),
            baseline: Baseline::default(),
            thread_samples: 0,
        }
    }

    /// Decompressing is many times quicker than parsing, so a bomb or a bad checksum is refused before most of that.
    fn check_whole(&mut self) -> Result<(), RecordingError> {
        let Some(bytes) = self.unchecked.take() else {
            return Ok(());
        };
        let mut expanded =
            BufReader::with_capacity(1 << 20, decompressed(bytes)).take(MAX_RECORDING_BYTES + 1);
        match io::copy(&mut expanded, &mut io::sink()) {
            Ok(size) if size > MAX_RECORDING_BYTES => Err(RecordingError::TooLarge),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                Err(RecordingError::Corrupt(error))
            }
            _ => Ok(()),
        }
    }

    fn bad_line(&self, reason: impl ToString) -> RecordingError {
        // The parser sees one line at a time, and may quote a string of any length.
        let reason = reason
            .to_string()
            .replace(" at line 1 column ", " at column ");
        RecordingError::BadLine {
            line: self.line,
            reason: reason.chars().take(200).collect(),
        }
    }

    fn read(&mut self) -> Result<Option<Entry>, RecordingError> {
        let outcome = loop {
            self.buffer.clear();
            self.line += 1;
            let outcome =
                (self.input.by_ref().take(MAX_LINE_BYTES)).read_until(b'\n', &mut self.buffer);
            self.bytes_read += self.buffer.len() as u64;
            if self.bytes_read > UNCHECKED_BYTES {
                self.check_whole()?;
            }
            let is_blank = self.buffer.ends_with(b"\n") && self.buffer.trim_ascii().is_empty();
            if !is_blank || self.line == 1 {
                break outcome;
            }
        };
        if self.line == 1
            && self
                .buffer
                .iter()
                .zip(HEADER.as_bytes())
                .any(|(found, expected)| found != expected)
        {
            return Err(RecordingError::NotARecording);
        }
        match outcome {
            Ok(_) if self.buffer.ends_with(b"\n") => self.parse().map(Some),
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                Err(RecordingError::LineTooLong(self.line))
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            Err(_) if self.line == 1 && self.buffer.is_empty() => {
                Err(RecordingError::NotARecording)
            }
            Err(error) => Err(RecordingError::Corrupt(error)),
            Ok(_) => Ok(None),
        }
    }

    fn parse(&mut self) -> Result<Entry, RecordingError> {
        // One check of the line is quicker than the parser's, of each string.
        let line = str::from_utf8(&self.buffer).map_err(|error| self.bad_line(error))?;
        let key = self
            .buffer
            .split(|&byte| byte == b'"')
            .nth(1)
            .unwrap_or_default();
        if !matches!(key, b"hangprobe_recording" | b"sample" | b"end") {
            let event = serde_json::from_str(line).map_err(|error| self.bad_line(error))?;
            if is_too_deep(&event) {
                return Err(RecordingError::StackTooDeep(self.line));
            }
            return Ok(Entry::Event(event));
        }
        match serde_json::from_str(line).map_err(|error| self.bad_line(error))? {
            Line::HangprobeRecording { version } if version > VERSION => {
                Err(RecordingError::NewerVersion(version))
            }
            Line::HangprobeRecording { .. } => {
                self.baseline.clear();
                Ok(Entry::Begin)
            }
            Line::Sample(delta) => {
                let sample = self.baseline.decode(delta);
                let sample = sample.ok_or_else(|| {
                    self.bad_line("a sample does not follow from those before it")
                })?;
                self.thread_samples += sample.threads.len() as u64;
                if self.thread_samples > MAX_THREAD_SAMPLES {
                    return Err(RecordingError::TooManySamples);
                }
                Ok(Entry::Event(Event::Sample(sample)))
            }
            Line::End {} => Ok(Entry::End),
        }
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry, RecordingError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
