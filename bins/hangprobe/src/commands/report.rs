use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Error, Result, bail, ensure};
use hangprobe_analyze::analyze;
use hangprobe_formats::{
    DumpError, Dumps, MAX_DUMP_BYTES, MAX_RECORDING_BYTES, RECORDING_SIGNATURE_BYTES,
    RecordingError, is_recording, plain, read_recording,
};
use hangprobe_model::{Note, Recording};

use crate::message::say;
use crate::output::OutputFlags;
use crate::rules::RuleFiles;

/// Report on saved recordings and on pasted stack dumps
///
/// Reads recordings made with --save, and the output of gdb, gstack, cuda-gdb, eu-stack, valgrind, py-spy dump,
/// pystack and Python's faulthandler, as people paste it. Several files are the ranks of one job.
#[derive(clap::Args)]
pub struct Report {
    /// Recordings or dumps; - is standard input
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// Take the dumps as successive samples of one process, in the order given
    #[arg(long)]
    series: bool,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    output: OutputFlags,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        let output = self.output.open()?;
        self.inputs.iter().try_for_each(|path| {
            output.spare(if is_stdin(path) {
                Path::new("/dev/stdin")
            } else {
                path
            })
        })?;
        let rules = self.rules.load(&output)?;
        let recording = self.read_job()?;
        output.write(&recording, &analyze(&recording, &rules))
    }

    /// One bad file among many is a note, since the other ranks may still tell the story.
    fn read_job(&self) -> Result<Recording> {
        let (mut recordings, mut dumps, mut failures) = (Vec::new(), Dumps::default(), Vec::new());
        for path in &self.inputs {
            let name = if is_stdin(path) {
                "standard input".into()
            } else {
                path.to_string_lossy()
            };
            let outcome = read_file(path).and_then(|bytes| {
                if is_recording(&bytes) {
                    ensure!(
                        !self.series,
                        "--series is for dumps, and a recording is a series already"
                    );
                    recordings.push(read_recording(&bytes)?);
                } else {
                    dumps.add(&name, &bytes)?;
                }
                Ok(())
            });
            failures.extend(
                outcome
                    .err()
                    .map(|error| format!("cannot read {name}: {error:#}")),
            );
        }
        if failures.len() == self.inputs.len() {
            bail!(
                failures
                    .iter()
                    .map(|failure| plain(failure))
                    .collect::<Vec<_>>()
                    .join("\nhangprobe: ")
            );
        }
        recordings.push(if self.series {
            dumps.into_series()?
        } else {
            dumps.into_job()
        });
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

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Reads one byte past the limit at most, which is enough for the readers to refuse it.
fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut file = if is_stdin(path) {
        io::stdin().as_fd().try_clone_to_owned()?.into()
    } else {
        File::open(path)?
    };
    if file.is_terminal() {
        say("paste the dump, then press Ctrl-D");
    }
    let mut bytes = Vec::new();
    file.by_ref()
        .take(RECORDING_SIGNATURE_BYTES as u64)
        .read_to_end(&mut bytes)?;
    let size = file.metadata()?.len();
    let (limit, too_large) = match is_recording(&bytes) {
        true => (MAX_RECORDING_BYTES, Error::from(RecordingError::TooLarge)),
        false => (MAX_DUMP_BYTES, Error::from(DumpError::TooLarge)),
    };
    ensure!(size <= limit, too_large);
    bytes.reserve_exact(size as usize);
    // A terminal that has given its end would wait for more.
    if bytes.len() == RECORDING_SIGNATURE_BYTES {
        file.take(limit + 1 - bytes.len() as u64)
            .read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
