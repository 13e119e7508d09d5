use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use hangprobe_analyze::analyze;
use hangprobe_core_file::{CoreError, is_gzipped_core};
use hangprobe_formats::{
    Binary, Dumps, HEAD_BYTES, MAX_RECORDING_BYTES, RecordingError, is_recording, plain,
    read_recordings,
};
use hangprobe_model::{Event, Note, Recording};

use crate::cores::{CoreFlags, Cores};
use crate::message::say;
use crate::output::OutputFlags;
use crate::rules::RuleFiles;
use crate::save::SaveFlags;

/// Report on saved recordings, core files, job logs and pasted stack dumps
///
/// Reads recordings made with --save and core files, and finds the stacks in any text: those of debuggers such as gdb and py-spy,
/// Python's tracebacks, and crash traces. In a job's log it tells which rank failed first. Several files are the ranks
/// of one job.
#[derive(clap::Args)]
pub struct Report {
    /// Recordings, core files, logs or dumps; - is standard input
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// Take the dumps as successive samples of one process, in the order given
    #[arg(long)]
    series: bool,
    #[command(flatten)]
    cores: CoreFlags,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    save: SaveFlags,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        hangprobe_attach::reserve_heaps();
        let output = self.output.open()?;
        self.inputs.iter().try_for_each(|path| {
            output.spare(if is_stdin(path) {
                Path::new("/dev/stdin")
            } else {
                path
            })
        })?;
        let rules = self.rules.load(&output)?;
        let save_file = self.save.open(&output)?;
        let mut saver = save_file.begin()?;
        let cores = Cores::new(&self.cores, &rules, |event| saver.write(event));
        let recording = self.read_job(cores, save_file.is_set())?;
        for note in recording.notes.iter().filter(|it| it.process.is_none()) {
            saver.write(&Event::Note(note.clone()));
        }
        let saved = saver.finish();
        // To free those of a large job piece by piece takes seconds.
        let recording = ManuallyDrop::new(recording);
        let diagnosis = ManuallyDrop::new(analyze(&recording, &rules));
        let status = output.write(&recording, &diagnosis)?;
        saved.map(|()| status)
    }

    /// One bad file among many is a note, since the other ranks may still tell the story.
    fn read_job(&self, mut cores: Cores, is_saved: bool) -> Result<Recording> {
        let (mut recordings, mut dumps, mut failures) = (Vec::new(), Dumps::default(), Vec::new());
        let mut saved = Vec::new();
        for path in &self.inputs {
            let name = if is_stdin(path) {
                "standard input".into()
            } else {
                path.to_string_lossy()
            };
            let outcome = Input::open(path).and_then(|input| {
                let binary = Binary::of(&input.head);
                if let Some(binary) = binary.filter(|&binary| may_be_core(binary, &input.head)) {
                    ensure!(
                        !self.series,
                        "--series is for dumps in plain text, and not for core files or compressed ones"
                    );
                    return match cores.add(&input.head, input.rest) {
                        Err(CoreError::NotACore) => Err(binary.into()),
                        added => Ok(added?),
                    };
                }
                ensure!(!is_saved, "--save is for core files, and this is none");
                if is_recording(&input.head) {
                    ensure!(
                        !self.series,
                        "--series is for dumps, and a recording is a series already"
                    );
                    saved.push((name.clone(), input.into_bytes()?));
                    return Ok(());
                }
                match binary {
                    Some(binary) => Err(binary.into()),
                    None => Ok(dumps.add(&name, input.into_reader())?),
                }
            });
            failures.extend(
                outcome
                    .err()
                    .map(|error| format!("cannot read {name}: {error:#}")),
            );
        }
        let (names, files): (Vec<_>, Vec<_>) = saved.into_iter().unzip();
        let mut names = names.into_iter();
        read_recordings(&files, |outcome| {
            match (outcome, names.next().unwrap_or_default()) {
                (Ok(recording), _) => match recordings.first_mut() {
                    None => recordings.push(recording),
                    Some(job) => job.merge(recording),
                },
                (Err(error), name) => failures.push(format!("cannot read {name}: {error}")),
            }
        });
        drop(files);
        if failures.len() == self.inputs.len() {
            bail!(
                failures
                    .iter()
                    .map(|failure| plain(failure))
                    .collect::<Vec<_>>()
                    .join("\nhangprobe: ")
            );
        }
        let mut cores = cores.finish();
        let dumps = if self.series {
            dumps.into_series()?
        } else {
            dumps.into_job_beside(&mut cores)
        };
        recordings.extend([cores, dumps]);
        let mut job = recordings.remove(0);
        recordings
            .into_iter()
            .for_each(|recording| job.merge(recording));
        for text in failures {
            say(&text);
            job.add_note(Note {
                process: None,
                text,
            });
        }
        Ok(job)
    }
}

/// What a compressed file holds shows only once some of it is unpacked.
fn may_be_core(binary: Binary, head: &[u8]) -> bool {
    match binary {
        Binary::Core | Binary::Compressed("zstd" | "xz" | "lz4") => true,
        Binary::Compressed("gzip") => is_gzipped_core(head),
        _ => false,
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file or a pipe, of which enough has been read to tell what it is.
struct Input {
    head: Vec<u8>,
    rest: File,
}

impl Input {
    fn open(path: &Path) -> Result<Self> {
        let mut rest = if is_stdin(path) {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            File::open(path)?
        };
        if rest.is_terminal() {
            say("paste the dump, then press Ctrl-D");
        }
        let mut head = Vec::new();
        (rest.by_ref().take(HEAD_BYTES as u64)).read_to_end(&mut head)?;
        Ok(Self { head, rest })
    }

    /// From its first byte.
    fn into_reader(self) -> impl Read {
        // A terminal that has given its end would wait for more.
        let has_ended = self.head.len() < HEAD_BYTES;
        Cursor::new(self.head).chain(self.rest.take(if has_ended { 0 } else { u64::MAX }))
    }

    fn into_bytes(self) -> Result<Vec<u8>> {
        let size = self.rest.metadata()?.len();
        ensure!(size <= MAX_RECORDING_BYTES, RecordingError::TooLarge);
        let mut bytes = Vec::with_capacity(size as usize);
        // One byte past the limit is enough for the reader to refuse it.
        (self.into_reader().take(MAX_RECORDING_BYTES + 1)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
