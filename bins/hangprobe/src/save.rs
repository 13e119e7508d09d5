//! `--save`: writes the recording while sampling goes on.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use hangprobe_cluster::Nodes;
use hangprobe_formats::RecordingWriter;
use hangprobe_model::{Event, Recording, Schedule};

use crate::destination::{Destination, is_stream};
use crate::message::say;
use crate::output::{Output, cannot_write};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct SaveFlags {
    /// Also save the recording, for `hangprobe report`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

/// Does nothing without `--save`. Trouble with the file never stops sampling: [`Saver::finish`] tells of it.
pub struct Saver(Option<Saving>);

struct Saving {
    path: PathBuf,
    /// It writes as it is dropped, so it must go before the destination cleans up.
    writer: io::Result<RecordingWriter<File>>,
    destination: Destination,
    has_samples: bool,
    /// Whether to say where the samples go until the file is whole.
    tells_detour: bool,
}

/// A place that is known to take a recording. Nothing is written to it before [`SaveFile::begin`].
#[derive(Default)]
pub struct SaveFile {
    path: Option<PathBuf>,
    /// A pipe stays open, since closing it would end its reader.
    stream: Option<File>,
}

impl SaveFlags {
    pub fn open(&self, output: &Output) -> Result<SaveFile> {
        let Some(path) = &self.save else {
            return Ok(SaveFile::default());
        };
        ensure!(
            path != Path::new("-"),
            "--save needs a file, since standard output is for the report"
        );
        let trial = Destination::create(path).with_context(|| cannot_write(path))?;
        output.spare(path)?;
        Ok(SaveFile {
            path: Some(path.clone()),
            stream: is_stream(path).then_some(trial.file),
        })
    }
}

impl SaveFile {
    pub fn is_set(&self) -> bool {
        self.path.is_some()
    }

    /// Saves the `parts` that `recording` was read from, and what has been added to it since.
    pub fn save_parts(&self, parts: &[impl AsRef<[u8]>], recording: &Recording) -> Result<()> {
        let mut saver = self.begin()?;
        if let Some(saving) = &mut saver.0 {
            saving.tells_detour = false;
        }
        for part in parts {
            saver.attempt(true, |writer| writer.add_recording(part.as_ref()));
        }
        // Reading adds up the parts' missed ticks, and takes each note once.
        let schedule = |schedule| {
            Event::Schedule(Schedule {
                missed_ticks: 0,
                ..schedule
            })
        };
        let notes = recording.notes.iter().filter(|note| note.process.is_none());
        let events = (recording.unreached.iter().cloned().map(Event::Unreached))
            .chain(recording.whole_job.then_some(Event::WholeJob))
            .chain(recording.progress.clone().map(Event::Progress))
            .chain(recording.schedule.map(schedule))
            .chain(notes.cloned().map(Event::Note));
        events.for_each(|event| saver.write(&event));
        saver.finish()
    }

    /// A pipe cannot be written anew, and so gets none.
    pub fn checkpoints(&self) -> Checkpoints {
        let path = self.path.clone().filter(|_| self.stream.is_none());
        let has_contents = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.len() > 0);
        let detour = path.clone().filter(has_contents);
        let detour =
            detour.map(|path| path.with_added_extension(format!("{}.partial", std::process::id())));
        Checkpoints {
            file: Self {
                path: detour.clone().or(path),
                stream: None,
            },
            detour,
            due: Instant::now(),
            has_saved: false,
        }
    }

    pub fn begin(&self) -> Result<Saver> {
        let Some(path) = self.path.clone() else {
            return Ok(Saver(None));
        };
        let destination = match &self.stream {
            Some(stream) => stream.try_clone().map(Destination::direct),
            None => Destination::create(&path),
        };
        let destination = destination.with_context(|| cannot_write(&path))?;
        let writer = destination
            .file
            .try_clone()
            .and_then(RecordingWriter::new)
            .with_context(|| cannot_write(&path))?;
        Ok(Saver(Some(Saving {
            path,
            destination,
            writer: Ok(writer),
            has_samples: false,
            tells_detour: true,
        })))
    }
}

/// Saves what a job's nodes have sent, again and again. The parts of a file cannot grow side by side, so each time it is
/// written anew.
pub struct Checkpoints {
    file: SaveFile,
    /// Where they go if the file that was named holds something, which stays until its replacement is whole.
    detour: Option<PathBuf>,
    due: Instant,
    has_saved: bool,
}

impl Checkpoints {
    const PERIOD: Duration = Duration::from_secs(1);
    const PERIOD_PER_COST: u32 = 10;

    /// Trouble with the file is told by the last saving.
    pub fn save_if_due(&mut self, nodes: &Nodes) {
        let start = Instant::now();
        if !self.file.is_set() || start < self.due {
            return;
        }
        let results = nodes.results();
        let has_samples = results.recording.processes.iter().any(|it| it.samples > 0);
        if has_samples
            && (self.file.save_parts(&results.parts, &results.recording)).is_ok()
            && !std::mem::replace(&mut self.has_saved, true)
            && let Some(detour) = &self.detour
        {
            say(format_args!(
                "recording to {} until the file is whole",
                detour.display()
            ));
        }
        self.due = Instant::now() + Self::PERIOD.max(start.elapsed() * Self::PERIOD_PER_COST);
    }

    /// To be called once the whole recording is saved.
    pub fn discard(self) {
        self.detour.map(fs::remove_file);
    }
}

impl Saver {
    pub fn write(&mut self, event: &Event) {
        self.attempt(matches!(event, Event::Sample(_)), |writer| {
            writer.write(event)
        });
    }

    fn attempt(
        &mut self,
        adds_samples: bool,
        write: impl FnOnce(&mut RecordingWriter<File>) -> io::Result<()>,
    ) {
        let Some(saving) = &mut self.0 else { return };
        let Ok(writer) = &mut saving.writer else {
            return;
        };
        if let Err(error) = write(writer) {
            saving.writer = Err(error);
        } else if adds_samples && !saving.has_samples {
            saving.has_samples = true;
            saving.destination.keep();
            if saving.tells_detour
                && let Some(detour) = saving.destination.detour()
            {
                let (path, detour) = (saving.path.display(), detour.display());
                writeln!(
                    io::stderr(),
                    "hangprobe: recording to {detour}, which replaces {path} once it is whole"
                )
                .ok();
            }
        }
    }

    /// Completes the file. A recording without a sample is dropped, and replaces nothing.
    pub fn finish(self) -> Result<()> {
        let Some(Saving {
            path,
            destination,
            writer,
            has_samples,
            ..
        }) = self.0
        else {
            return Ok(());
        };
        let kept = destination.detour().unwrap_or(&path).to_owned();
        match writer.and_then(RecordingWriter::finish) {
            Ok(_) if has_samples => destination.commit().with_context(|| cannot_write(&path)),
            Ok(_) => Ok(()),
            Err(error) if has_samples => Err(anyhow!(
                "{}: {error}; the samples up to then are in {}",
                cannot_write(&path),
                kept.display()
            )),
            Err(error) => Err(error).with_context(|| cannot_write(&path)),
        }
    }
}
