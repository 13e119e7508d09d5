//! Reads the stack dumps that people paste, into a recording.
//!
//! A web page is unescaped (`html`). Each line is cleaned (`paste`), loses its prefixes (`prefix`) and is recognised
//! by one of the tools' modules (`line`).
//!
//! A `stream` for each source gathers lines into a `trace` for each thread, and traces into a `snapshot` for
//! each process. `processes` tells which snapshots are one process and which rank that is, and `record` writes them down.

mod elfutils;
mod gdb;
mod html;
mod line;
mod paste;
mod pattern;
mod prefix;
mod processes;
mod py_spy;
mod python;
mod record;
mod snapshot;
mod stream;
#[cfg(test)]
mod tests;
mod trace;
mod valgrind;

use std::io::Read;

use hangprobe_model::{Note, Recording};
use rustc_hash::FxHashMap;

use self::processes::File;
use self::stream::{Shared, Stream};

const MAX_DUMP_BYTES: u64 = 512 << 20;
const MAX_STACKS: usize = 1_000_000;
/// For all of a file's `[Previous line repeated N more times]` together.
const MAX_REPEATED_FRAMES: usize = 1_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error(
        "it holds no stack in a form that hangprobe knows{}. It reads its own recordings, and the output of gdb \
         (`thread apply all bt`), gstack, cuda-gdb, eu-stack, valgrind, py-spy dump, pystack, and Python's \
         faulthandler and tracebacks",
        .unread.map_or_else(String::new, |line| format!(", though line {line} looks like a frame"))
    )]
    NoStack { unread: Option<usize> },
    #[error(
        "it is empty, where the output of gdb, eu-stack, valgrind, py-spy, pystack or faulthandler was expected"
    )]
    Empty,
    #[error("it is larger than {} MiB, the limit for one dump", MAX_DUMP_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Unreadable(String),
    #[error("it holds more than {MAX_STACKS} stacks, the limit for one dump")]
    TooManyStacks,
    #[error("--series takes dumps of one process, but {0} is of pid {1} and {2} is of pid {3}")]
    SeriesOfSeveralProcesses(String, u32, String, u32),
    #[error("--series compares the dumps of one tool, but {0} is from {1} and {2} is from {3}")]
    SeriesOfSeveralTools(String, &'static str, String, &'static str),
}

/// The dumps of one job.
#[derive(Default)]
pub struct Dumps {
    recording: Recording,
    files: Vec<File>,
}

impl Dumps {
    /// `name` is how messages call the file. It may also tell the rank.
    pub fn add(&mut self, name: &str, input: impl Read) -> Result<(), DumpError> {
        let mut bytes = Vec::new();
        (input.take(MAX_DUMP_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| DumpError::Unreadable(error.to_string()))?;
        if bytes.len() as u64 > MAX_DUMP_BYTES {
            return Err(DumpError::TooLarge);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.trim().is_empty() {
            return Err(DumpError::Empty);
        }
        let mut shared = Shared {
            catalog: &mut self.recording.catalog,
            line: 0,
            unread: None,
            stacks: 0,
            repeats_left: MAX_REPEATED_FRAMES,
            valgrind_thread: None,
        };
        let streams = read_streams(&paste::unpadded(&html::unescape(&text)), &mut shared)?;
        let snapshots: Vec<_> = streams
            .into_iter()
            .flat_map(|stream| stream.finish(&mut shared))
            .collect();
        let unread = shared.unread;
        if snapshots.is_empty() {
            return Err(DumpError::NoStack {
                unread: unread.map(|(_, first)| first),
            });
        }
        if let Some((count, first)) = unread {
            let text = match count {
                1 => format!("{name}: line {first} looks like a frame, but could not be read"),
                _ => {
                    format!(
                        "{name}: {count} lines look like frames, but could not be read; the first is line {first}"
                    )
                }
            };
            self.recording.add_note(Note {
                process: None,
                text,
            });
        }
        self.files.push(File {
            name: name.to_owned(),
            snapshots,
        });
        Ok(())
    }

    /// Takes each file as one or more ranks of the job.
    pub fn into_job(self) -> Recording {
        let (processes, note) = processes::of_job(self.files);
        let mut recording = self.recording;
        note.into_iter().for_each(|text| {
            recording.add_note(Note {
                process: None,
                text,
            })
        });
        record::all(recording, processes)
    }

    /// Takes the files as successive samples of the same process or ranks.
    pub fn into_series(self) -> Result<Recording, DumpError> {
        Ok(record::all(
            self.recording,
            processes::of_series(self.files)?,
        ))
    }
}

/// One stream for each source, in the order of the sources.
fn read_streams(text: &str, shared: &mut Shared) -> Result<Vec<Stream>, DumpError> {
    let numbered_lines = prefix::numbers_lines(text);
    let mut streams = FxHashMap::default();
    for (number, whole) in paste::lines(text) {
        let peeled = prefix::peel(&whole, numbered_lines);
        shared.line = number;
        if let Some(stream) = streams.get_mut(&peeled.source) {
            Stream::read(stream, &whole, &peeled, shared);
        } else if peeled.by_valgrind || peeled.after_prompt || line::may_matter(peeled.body.trim())
        {
            let mut stream = Stream::new(peeled.source.clone());
            stream.read(&whole, &peeled, shared);
            streams.insert(peeled.source, stream);
        }
        if shared.stacks.max(streams.len()) > MAX_STACKS {
            return Err(DumpError::TooManyStacks);
        }
    }
    let mut streams: Vec<_> = streams.into_iter().collect();
    streams.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    Ok(streams.into_iter().map(|(_, stream)| stream).collect())
}
