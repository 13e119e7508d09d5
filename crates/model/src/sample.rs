use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    ActorCall, CallClass, Connection, DeadChild, Evidence, FrameVariables, LockFile, Losses,
    ProcessId, Prospect, PythonState, RankCall, Rendezvous, StackId, SystemCall, ThreadId, Wait,
};

/// Every thread that one process had at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub process: ProcessId,
    /// Since the recording began. A pasted dump has no time.
    pub time: Option<Duration>,
    pub threads: Vec<ThreadSample>,
}

/// What one look at a thread showed. A thread that has not run since gives an equal value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadSample {
    pub thread: ThreadId,
    pub stack: StackId,
    pub scheduler: SchedulerState,
    pub counters: Option<Counters>,
    /// Roughly how long the thread had not run when the recording began. Set until it does run.
    pub asleep_before: Option<Duration>,
    /// The system call that the thread sleeps in.
    pub call: Option<Arc<SystemCall>>,
    /// What it waits for, where that has an owner.
    pub wait: Option<Arc<Wait>>,
    pub gil: Option<Gil>,
    /// A core file or a pasted dump says that this signal killed or stopped the thread at its innermost frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fatal_signal: Option<i32>,
    pub evidence: Option<Evidence>,
    /// The test that its loop calls, such as `MPI_Iprobe`, wherever in that loop it was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<Arc<str>>,
    /// Of a main thread: a bit for each signal that the process has a handler for, from signal 1 up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caught_signals: Option<u64>,
    /// Of a main thread: the kernel counted more threads than this sample has, since they end as fast as they are found.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_missed_threads: bool,
    /// Of a main thread: the process's children that have failed, and that it has not collected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_children: Option<Arc<[DeadChild]>>,
    /// Of a main thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub losses: Option<Arc<Losses>>,
    /// The sockets and pipes among the files of its `call`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<Arc<[Connection]>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock_file: Option<Arc<LockFile>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prospect: Option<Prospect>,
    /// The peers of its call to MPI or torch.distributed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank_call: Option<Arc<RankCall>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendezvous: Option<Arc<Rendezvous>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor_call: Option<Arc<ActorCall>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Arc<PythonState>>,
    /// Innermost frame first. It is set if the user asked for variables, even where none could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<Arc<[FrameVariables]>>,
}

impl ThreadSample {
    /// A stack and nothing more, as a pasted dump gives.
    pub fn new(thread: ThreadId, stack: StackId) -> Self {
        Self {
            thread,
            stack,
            scheduler: SchedulerState::Unknown,
            counters: None,
            asleep_before: None,
            call: None,
            wait: None,
            gil: None,
            fatal_signal: None,
            evidence: None,
            tests: None,
            caught_signals: None,
            has_missed_threads: false,
            dead_children: None,
            losses: None,
            connections: None,
            lock_file: None,
            prospect: None,
            rank_call: None,
            rendezvous: None,
            actor_call: None,
            python: None,
            variables: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerState {
    /// On a CPU, or waiting for one.
    Running,
    Sleeping,
    /// Asleep in the kernel where no signal reaches it: state D.
    Uninterruptible,
    /// By a signal, or by a frozen control group.
    Stopped,
    /// By a debugger.
    Traced,
    Unknown,
}

impl SchedulerState {
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Traced)
    }

    /// Whether a thread in this state and call is kept from running by a stop or a page fault, which its code did not ask for.
    pub fn is_interrupted(self, call: Option<&SystemCall>) -> bool {
        self.is_stopped() || call.is_some_and(|call| call.class() == CallClass::PageFault)
    }
}

/// Totals since the thread started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Times that the thread was given a CPU, less those that hangprobe caused by stopping it in its sleep.
    pub runs: u64,
    /// Times that it went to sleep of its own accord, less hangprobe's stops.
    pub sleeps: u64,
    pub cpu_nanos: u64,
    /// Time spent ready to run while others had the CPU.
    pub queued_nanos: u64,
    /// Through the `read` and `write` families only: the kernel does not count `send` and `recv`.
    pub bytes_read: u64,
    pub bytes_written: u64,
}

/// A thread's relation to Python's global interpreter lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gil {
    Holds,
    Waits,
}
