use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Ends, Frame, GpuState, Module, ProcessId, ProcessInfo, Sample, Stack, ThreadId, ThreadInfo,
};

/// One step of a recording. A live run, a saved file and a remote node all give the same stream of these.
///
/// Everything is defined before it is used. Modules, frames and stacks are numbered in the order that they come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Module(Module),
    Frame(Frame),
    Stack(Stack),
    /// Defines the next process, or updates an earlier one.
    Process(ProcessId, ProcessInfo),
    /// Defines the next thread, or updates an earlier one.
    Thread(ThreadId, ThreadInfo),
    /// Adds the counts of a thread that has ended to those of another of its process. Its id is then used again.
    MergeThread {
        thread: ThreadId,
        into: ThreadId,
    },
    Sample(Sample),
    /// Some of the connections that a process has accepted from other hosts. A later list replaces an earlier one.
    Accepted(ProcessId, Vec<Ends>),
    Exited(ProcessId),
    /// A later one replaces an earlier one.
    Gpu(ProcessId, Arc<GpuState>),
    Note(Note),
    Unreached(UnreachedHost),
    Schedule(Schedule),
    /// Every process that the job has, on every node, is in the recording.
    WholeJob,
    Progress(ProgressFile),
    /// The file cannot be seen any more, so what was known of it no longer holds.
    ProgressLost,
}

/// The file by which the user tells whether the job gets on. A later one replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgressFile {
    pub path: Arc<str>,
    /// Since it was last seen to change, or else since it was first looked at.
    pub unchanged_for: Duration,
    /// It was seen to change at least once.
    pub has_changed: bool,
}

/// One line about something that could not be read, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Note {
    pub process: Option<ProcessId>,
    pub text: String,
}

/// A node of the job that sent no recording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnreachedHost {
    pub host: Arc<str>,
    pub reason: String,
}

/// How sampling was timed. A later one replaces an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub interval: Duration,
    /// Samples of a process that were dropped because sampling had fallen behind.
    pub missed_ticks: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<WatchdogView>,
}

/// What a watchdog judged by, so that its recording gives the same report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchdogView {
    /// The end of the recording that counts.
    pub window: Duration,
    /// No process or node that the job may wait for was out of sight.
    pub is_whole: bool,
}
