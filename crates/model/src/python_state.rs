//! What the interpreter's own objects tell about a thread.

use std::ops::Not;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Owner;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonState {
    /// More about the wait whose owners are in the sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<PythonWait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_loop: Option<Arc<EventLoop>>,
    /// Of a main thread whose program has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<PythonExit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonWait {
    /// What the code calls the lock, such as `self.lock`.
    pub name: Option<Arc<str>>,
    /// The function in which it has that name, with its class where Python tells that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_in: Option<Arc<str>>,
    /// Where no owner is sure: the threads that are in a `with` block of the lock, or in a function that releases it.
    pub likely_holders: Vec<Owner>,
    /// The awaited future has not been started.
    pub is_queued: bool,
    /// The lock is held by this suspended task of the thread's own event loop.
    pub holding_task: Option<Arc<str>>,
    /// The thread waits inside this.
    pub handler: Option<SignalHandler>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SignalHandler {
    pub function: Arc<str>,
    pub signal: u8,
}

/// A frame that is on no thread's stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonFrame {
    pub function: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qualified_name: Option<Arc<str>>,
    pub file: Arc<str>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonExit {
    pub stage: PythonExitStage,
    pub exception: Option<PythonException>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PythonExitStage {
    /// It waits for the threads that are no daemons, and for the workers of executors.
    Threads,
    /// It runs `atexit` handlers. One that is written in Python is named.
    Handlers(Option<PythonFrame>),
    /// It frees its objects, and then runs what extension modules have registered.
    Finalizing,
}

/// Its message may hold the program's data, and is not read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonException {
    pub type_name: Arc<str>,
    pub raised_in: Option<PythonFrame>,
}

/// The asyncio loop that a thread runs, as last read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EventLoop {
    pub is_uvloop: bool,
    pub first_read: Duration,
    /// The thread was in a task or a callback at every look from this time on.
    pub in_callback_since: Option<Duration>,
    pub groups: Arc<[TaskGroup]>,
    /// No task was left out, for their number or because it could not be read.
    pub is_whole: bool,
}

/// Tasks that have the same frames, and await tasks that are alike. A task in a cycle has a group of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskGroup {
    pub count: u32,
    /// Of the first so many.
    pub names: Vec<Arc<str>>,
    /// The chain of awaits, innermost first.
    pub frames: Vec<PythonFrame>,
    pub kind: TaskWaitKind,
    /// Of the first task: what its code calls the lock, queue or event; a socket's peer; or a child's pid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<str>>,
    /// The groups of the tasks that these await, or that hold their lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<u32>,
    /// The workers that run what they await.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<Owner>,
    /// Only `awaited` can end the wait. That was read while the loop slept, or read twice.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_sure: bool,
    /// They will release the lock or semaphore that they wait for, which is thus no signal.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub will_release: bool,
    /// A timer will wake or cancel them.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_timeout: bool,
    /// The loop runs until this task is done.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_main: bool,
    /// When the oldest of them was first found.
    pub first_seen: Duration,
    /// From when the one that has waited the longest was found unchanged.
    pub since: Duration,
    /// When a variable of the user's frames, or the number of awaited tasks, was last found to have a new value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advanced_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskWaitKind {
    /// The loop's thread is inside it.
    Running,
    /// It only waits for its turn.
    Ready,
    Tasks,
    Lock,
    Semaphore,
    Condition,
    Event,
    Queue,
    Timer,
    Socket,
    Pipe,
    Clients,
    Child,
    /// A function that was handed to a pool of threads or processes.
    Executor,
    /// A future of which no more is known.
    Future,
}
