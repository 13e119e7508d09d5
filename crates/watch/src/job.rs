//! What the watchdog needs of a job, and of whoever tells the user.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hangprobe_model::{Diagnosis, ProcessInfo, Recording};

/// The processes that are watched.
///
/// A recording grows with every process and stack that it sees, so a watch of weeks is cut into *segments*, each with
/// a recording of its own.
pub trait Job {
    fn begin_segment(&mut self) -> Result<()>;

    /// Takes one sample of every process, new ones included. With `identify`, it also learns the rank of each again.
    fn look(&mut self, identify: bool) -> Result<Look>;

    /// The segment up to the last look, in the saved form. There may be a part for each node.
    fn saved_parts(&mut self) -> Vec<Vec<u8>>;

    /// Waits between looks.
    fn wait(&mut self, time: Duration);

    /// Ends the `stuck` processes, with whatever cannot be ended apart from them.
    fn end(&mut self, stuck: &[ProcessKey], incident: &Incident) -> Result<Ending>;

    /// Brackets the report, the hook and the kill.
    fn set_acting(&mut self, _is_acting: bool) {}
}

pub enum Look {
    Sampled {
        /// The segment so far.
        recording: Box<Recording>,
        /// No process or node that the job may wait for is out of sight.
        is_whole: bool,
    },
    /// A scheduler has kept the job from running since the last look.
    Suspended,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// None of the stuck processes was there to end.
    Nothing,
    /// Nothing is left to watch.
    Everything,
    /// Other jobs remain.
    Part { has_failed: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessKey {
    pub host: Option<Arc<str>>,
    pub pid: u32,
}

impl ProcessKey {
    pub fn of(info: &ProcessInfo) -> Option<Self> {
        Some(Self {
            host: info.host.clone(),
            pid: info.pid?,
        })
    }
}

/// A segment and what was concluded from it.
pub struct Incident {
    pub recording: Recording,
    pub diagnosis: Diagnosis,
    /// The job may only be waiting for something that is out of sight.
    pub is_doubtful: bool,
}

/// None of these may wait without a limit, since the job may hang on the very pipe or file system that they use.
pub trait Responder {
    fn say(&mut self, message: &str);
    fn report(&mut self, incident: &Arc<Incident>, saved_parts: Vec<Vec<u8>>);
    fn run_hook(&mut self, incident: &Incident);
}
