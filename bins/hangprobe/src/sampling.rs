//! The flags that say how and when to sample.

mod follow;
mod gpus;
mod session;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use hangprobe_analyze::Rules;
use hangprobe_sampler::{DebugSearch, Settings, StopMode};

pub use gpus::Asked;
pub use session::Session;
pub use window::{FIRST_LOOK, Interrupt, observe};

const USUAL_INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sampling")]
pub struct Timing {
    /// Time between samples, such as 10ms or 5m; a bare number is seconds. Alone, it samples until Ctrl-C
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub interval: Option<Duration>,
    /// How many samples to take; 1 is an instant snapshot
    #[arg(long, value_name = "N", conflicts_with = "duration", value_parser = clap::value_parser!(u32).range(1..))]
    pub samples: Option<u32>,
    /// How long to sample [default: 2s, and up to 10s before saying hung]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub duration: Option<Duration>,
}

impl Timing {
    /// A short window still gets twenty samples.
    pub fn interval(&self) -> Duration {
        let for_duration =
            |duration: Duration| (duration / 20).clamp(Duration::from_millis(1), USUAL_INTERVAL);
        self.interval
            .or(self.duration.map(for_duration))
            .unwrap_or(USUAL_INTERVAL)
    }

    pub fn is_automatic(&self) -> bool {
        self.interval.is_none() && self.samples.is_none() && self.duration.is_none()
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sampling")]
pub struct Probing {
    /// Which threads may be stopped with ptrace
    #[arg(long, value_name = "THREADS", default_value = "running")]
    pub stop: Stop,
    /// Also look here for separate debug files; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = parse_directory)]
    pub debug_dirs: Vec<PathBuf>,
    /// Download missing debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
    /// Sample only the selected processes, and not the children, lock holders and peers that they wait for
    #[arg(long)]
    pub no_follow: bool,
    /// Read the frames' variables, and compare them between ranks. Their values go into reports and recordings
    #[arg(long)]
    pub locals: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Stop {
    /// A running thread that perf events cannot sample, for microseconds and only on evidence that it is harmless
    #[default]
    Running,
    /// Every thread at once, for one consistent instant; this can cut a read or write short
    All,
    /// No thread: running ones are sampled with perf events, where those are allowed
    None,
}

impl Probing {
    pub fn settings(&self, rules: Arc<Rules>, interval: Duration) -> Settings {
        let stop = match self.stop {
            Stop::Running => StopMode::Running,
            Stop::All => StopMode::All,
            Stop::None => StopMode::None,
        };
        let debug_search = DebugSearch {
            directories: self.debug_dirs.clone(),
            debuginfod: self.debuginfod,
        };
        Settings {
            stop,
            debug_search,
            interval,
            waits: rules,
            locals: self.locals,
        }
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(
            humantime::parse_duration(text)
                .map_err(|error| format!("{error} (try 10ms, 2s or 5m)"))?,
        ),
    };
    duration
        .filter(|time| (SHORTEST..=LONGEST).contains(time))
        .ok_or("it must be between 100us and a year".into())
}

pub fn parse_directory(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    path.is_dir()
        .then_some(path)
        .ok_or("it is not a directory".into())
}
