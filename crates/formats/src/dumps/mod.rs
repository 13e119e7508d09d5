//! Reads job logs, and the stack dumps that people paste, into a recording.
//!
//! A `file` is read in blocks (`input`). Each line is cleaned (`html`, `paste`, `tags`), loses its prefixes (`prefix`)
//! and any `remark`, and is turned into a `line` by one of the `formats`.
//!
//! A `stream` for each source gathers lines into a `trace` for each thread, and traces into a `snapshot` for each process.
//! `runs` keeps those of a log's last run. `processes` and `logs` tell which snapshots are one process and which rank that is, and `record` writes them down.

mod cores;
mod execinfo;
mod failure;
mod file;
mod formats;
mod html;
mod input;
mod line;
mod logs;
mod paste;
mod pattern;
mod prefix;
mod processes;
mod record;
mod remark;
mod runs;
mod snapshot;
mod stream;
mod tags;
#[cfg(test)]
mod tests;
mod tool;
mod trace;

use std::io::Read;

use hangprobe_model::{Note, Recording};

pub(crate) use self::failure::signal_name;
use self::processes::File;

const MAX_STACKS: usize = 1_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error(
        "it holds no stack in a form that hangprobe knows{}. It reads its own recordings; the output of gdb \
         (`thread apply all bt`), gstack, cuda-gdb, lldb, eu-stack, valgrind, py-spy dump, pystack and faulthandler; \
         and the tracebacks, crash traces and NCCL timeouts in a job's log",
        .unread.map_or_else(String::new, |line| format!(", though line {line} looks like a frame"))
    )]
    NoStack { unread: Option<usize> },
    #[error(
        "it is empty, where the output of gdb, eu-stack, valgrind, py-spy, pystack or faulthandler was expected"
    )]
    Empty,
    #[error("{0}")]
    Unreadable(String),
    #[error("it holds more than {MAX_STACKS} stacks, the limit for one dump")]
    TooManyStacks,
    #[error("--series takes dumps of one process, but {0} is of pid {1} and {2} is of pid {3}")]
    SeriesOfSeveralProcesses(String, u32, String, u32),
    #[error("--series compares the dumps of one tool, but {0} is from {1} and {2} is from {3}")]
    SeriesOfSeveralTools(String, &'static str, String, &'static str),
    #[error("--series compares stacks, and {0} holds none")]
    SeriesWithoutStack(String),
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
        let contents = file::read(name, input, &mut self.recording.catalog)?;
        for text in contents.notes {
            self.recording.add_note(Note {
                process: None,
                text,
            });
        }
        self.recording.log.merge(contents.job);
        self.files.push(File {
            name: name.to_owned(),
            snapshots: contents.snapshots,
        });
        Ok(())
    }

    /// Takes each file as one or more ranks of the job.
    pub fn into_job(self) -> Recording {
        self.into_job_beside(&mut Recording::default())
    }

    /// The same, less what is said of a process that left a core. That is added to `cores`.
    pub fn into_job_beside(self, cores: &mut Recording) -> Recording {
        let (mut processes, note) = processes::of_job(self.files);
        // Ranks that were numbered in order are not those of the cores.
        if note.is_none() {
            cores::join(&mut processes, cores);
        }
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
