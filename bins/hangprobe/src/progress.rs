//! The `--progress` flag, and the helper process that looks at the file.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hangprobe_analyze::DEFAULT_WINDOW;
use hangprobe_cluster::OWN_LAUNCHER;
use hangprobe_model::{Event, Note};
use hangprobe_watch::{ProgressWatch, serve_file_stamps};
use nix::sys::signal::SigSet;

/// However quickly samples come, the file is looked at no more often than this.
const PERIOD: Duration = Duration::from_millis(100);
/// A slow file system must not hold up sampling. Its answer is taken at a later look.
const TIMEOUT: Duration = Duration::from_millis(1);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Sampling")]
pub struct ProgressFlag {
    /// A file that the job keeps changing, such as its log: the job is stalled if it stops, and never hung until then
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    progress: Option<PathBuf>,
}

impl ProgressFlag {
    pub fn start(&self) -> Result<Option<ProgressWatch>> {
        let start = |path: &PathBuf| {
            let mut helper = Command::new("/proc/self/exe");
            helper
                .arg0("hangprobe")
                .args(["file-stamps", "--"])
                .arg(path);
            ProgressWatch::start(path, helper.env(OWN_LAUNCHER, "1"))
                .with_context(|| format!("cannot start a process to look at {}", path.display()))
        };
        self.progress.as_ref().map(start).transpose()
    }
}

#[derive(clap::Args)]
pub struct FileStamps {
    path: PathBuf,
}

impl FileStamps {
    pub fn run(self) -> Result<ExitCode> {
        // Under this name it is never taken for part of the job.
        nix::sys::prctl::set_name(c"hangprobe")?;
        // A scheduler signals every process of a job. This one ends with its input.
        SigSet::all().thread_block()?;
        serve_file_stamps(&self.path)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The file as events, for the commands that sample once.
pub struct ProgressEvents {
    watch: ProgressWatch,
    last_look: Instant,
}

impl ProgressEvents {
    pub fn new(mut watch: ProgressWatch) -> Self {
        watch.look(Duration::MAX, DEFAULT_WINDOW);
        Self {
            watch,
            last_look: Instant::now(),
        }
    }

    /// `None` if it is too soon.
    pub fn poll(&mut self) -> Option<Event> {
        (self.last_look.elapsed() >= PERIOD).then(|| self.look(TIMEOUT))
    }

    pub fn finish(mut self) -> Vec<Event> {
        let last = self.look(Duration::MAX);
        let note = |text| {
            Event::Note(Note {
                process: None,
                text,
            })
        };
        [last]
            .into_iter()
            .chain(self.watch.trouble().map(note))
            .collect()
    }

    fn look(&mut self, timeout: Duration) -> Event {
        self.last_look = Instant::now();
        let file = self.watch.look(timeout, DEFAULT_WINDOW);
        file.map_or(Event::ProgressLost, Event::Progress)
    }
}
