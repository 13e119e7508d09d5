//! What analysis concludes of one thread.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Basis, CallClass, Counters, FindingKind, HistoryWindow, LoopDiagnosis, Nanos, Proof, RankCall,
    Rare, Recording, SchedulerState, StackId, SystemCall, ThreadId, ThreadRecord, Wait,
    WaitDetails,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ThreadDiagnosis {
    pub state: ThreadState,
    /// When each state began, oldest first. Empty if it was in `state` from its first sample on, as most threads are.
    pub timeline: Box<[(Duration, ThreadState)]>,
    pub role: Role,
    /// `None` for a thread that was never sampled.
    pub summary: Option<ThreadSummary>,
    pub liveness: Liveness,
    /// Of a finding about a chain of waits that ends in this thread.
    pub kind: FindingKind,
    /// The thread that it waits for, and how that is known.
    pub next: Option<(ThreadId, Basis)>,
    /// Where its chain of waits ends, or the first thread of the cycle that it runs into.
    pub root: ThreadId,
    pub in_cycle: bool,
    /// The thread whose liveness it has. Where that is not `next`, it is one that might end the wait.
    pub depends_on: Option<ThreadId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    Progressing,
    Blocked,
    Spinning,
    Polling,
    Idle,
    Stopped,
    Unknown,
}

impl ThreadState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Progressing => "progressing",
            Self::Blocked => "blocked",
            Self::Spinning => "spinning",
            Self::Polling => "polling",
            Self::Idle => "idle",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }
}

/// Whether the job needs a thread, and why. A name is that of the rule which says so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The main thread of a process that runs the user's program.
    Main,
    /// It runs a task for the user.
    Task(Arc<str>),
    /// It is in a wait that no idle thread makes: for a lock, other ranks, a GPU or a file system.
    Waiter,
    /// It may be the one that another waits for.
    Other,
    /// A pool's worker where it always parks.
    Parked(Arc<str>),
    /// A runtime's helper, or a thread of a launcher or a daemon. What it does itself is never progress.
    Helper(Arc<str>),
}

impl Role {
    pub fn is_needed(&self) -> bool {
        matches!(self, Self::Main | Self::Task(_) | Self::Waiter)
    }

    /// What the thread is, if it is a helper or parked.
    pub fn background(&self) -> Option<&Arc<str>> {
        match self {
            Self::Parked(name) | Self::Helper(name) => Some(name),
            _ => None,
        }
    }
}

/// The best that is found at the end of a thread's waits. Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Liveness {
    /// A cycle, or an owner that is gone.
    Deadlocked,
    /// Something that gave no sign of life.
    Dead,
    /// Something alive that has not delivered.
    Pending,
    /// The thread's own sleep, or its wait for input. To those that wait for the thread, this is `Pending`.
    Sleeping,
    /// A server that awaits clients, or a terminal.
    Idle,
    Unknown,
    /// Waits end or variables change, with next to no CPU time.
    Advancing,
    Working,
}

/// What one thread did in the window that is judged. It derefs to its key frames.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadSummary {
    pub activity: Activity,
    pub window: HistoryWindow,
    /// The stack that tells the most.
    pub stack: StackId,
    pub varying_frames: u32,
    pub key_frames: Arc<KeyFrames>,
    /// What it waited for throughout, where that has an owner.
    pub owned: Option<Arc<Wait>>,
    /// The arguments of the call to other ranks that it was in throughout.
    pub rank_call: Option<Arc<RankCall>>,
    pub details: Rare<WaitDetails>,
    /// These three are of the sample that is most typical of the window.
    pub scheduler: SchedulerState,
    pub call: Option<Arc<SystemCall>>,
    pub awaits_gil: bool,
    /// Of a thread that runs an asyncio loop.
    pub tasks: Option<Box<LoopDiagnosis>>,
    /// That of its latest evidence, if it covers the whole window.
    pub proof: Option<Proof>,
    /// Its counters are known at both ends of the window.
    pub has_counters: bool,
    pub woke: bool,
    pub is_on_cpu: bool,
    pub moves_data: bool,
    /// For how long it has made no progress of any kind. `None` for a snapshot.
    pub quiet_for: Option<Nanos>,
    /// For how long it has not run at all.
    pub still_for: Option<Nanos>,
}

/// What to point at in a stack. The threads that have the stack share this, unless they crashed.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFrames {
    /// The index in the stack of the user's call site, or of where the user's code faulted.
    pub focus: Option<usize>,
    /// The index of the call by which the user's code entered a library, where that is outside the wait.
    pub entry: Option<usize>,
    /// The wait that the thread is in, also where it progresses.
    pub wait: Option<NamedWait>,
    pub crash: Option<Crash>,
}

impl Deref for ThreadSummary {
    type Target = KeyFrames;

    fn deref(&self) -> &KeyFrames {
        &self.key_frames
    }
}

impl ThreadSummary {
    /// What its thread used in the time that [`HistoryWindow::length`] gives.
    pub fn used(&self, thread: &ThreadRecord) -> Option<Counters> {
        self.has_counters.then(|| self.window.used(thread))?
    }

    /// Whether the tasks of its event loop show that it is not idle.
    pub fn has_stalled_tasks(&self) -> bool {
        self.tasks.as_ref().is_some_and(|tasks| tasks.stalls)
    }

    /// Whether another process might end a wait that looks like one between threads.
    pub fn may_be_shared(&self, recording: &Recording) -> bool {
        let class = self.call.as_ref().map(|call| call.class());
        match self.activity {
            Activity::Waits(_) if self.call.as_ref().is_some_and(|call| call.shared) => true,
            // An eventfd is inherited, and the kernel may write to it too.
            Activity::Waits(Resource::Condition) => {
                matches!(class, Some(CallClass::Read | CallClass::Descriptors))
            }
            // Only a futex says where its lock lies.
            Activity::Waits(Resource::Lock) => {
                matches!(class, None | Some(CallClass::Sleep)) && recording.processes.len() > 1
            }
            _ => false,
        }
    }

    /// A futex wait shows as `restart_syscall` only if it has a timeout.
    pub fn has_timeout(&self) -> bool {
        (self.call.as_ref())
            .is_some_and(|call| call.timed == Some(true) || call.class() == CallClass::Restarted)
    }

    /// Whether it is a fact that the thread was in the one wait throughout. In a snapshot that is taken as given.
    pub fn has_lasted(&self) -> bool {
        let never_woke = !self.woke && self.has_counters;
        never_woke
            || self.quiet_for.is_none()
            || matches!(
                self.proof,
                Some(Proof::NoReturn | Proof::FrozenCallers | Proof::WatchingLoop)
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// It computes or moves data.
    Works,
    /// Its waits end, or its variables change, with next to no CPU time.
    Advances,
    /// It ran, or was seen once, and nothing shows whether it got on.
    Unclear,
    Exited,
    Stopped,
    Sleeps,
    /// It wakes on a timer and sleeps again, and nothing that can be read changes.
    Polls,
    /// It runs in a loop that only tests.
    Spins,
    /// It runs in a loop that has no way out.
    LoopsForever,
    Waits(Resource),
}

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    Ranks,
    Gpu,
    /// A file system or a driver.
    Kernel,
    Lock,
    /// The other threads of its team or pool.
    Team,
    /// The end of one thread or task.
    Thread,
    Processes,
    /// Processes that a launcher has started elsewhere.
    OtherNodes,
    /// A condition, a semaphore or a queue.
    Condition,
    /// A reply or room on a connection or a pipe, or the result of a remote task.
    Peer,
    /// Any client, or a terminal.
    Clients,
    /// Standard input, a signal or an event of the kernel's.
    Input,
    /// File descriptors of which nothing could be read.
    Unknown,
}

/// A wait that a rule knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedWait {
    /// The call, such as `MPI_Allreduce`; the rule's name where the frame has none.
    pub name: Arc<str>,
    /// The rule's name, such as `an MPI call` or `a mutex`.
    pub what: Arc<str>,
    /// `None` for a sleep, and for a wait that only the kernel's facts can tell.
    pub resource: Option<Resource>,
    /// It is a runtime's own wait, and not one that the C library or the language offers.
    pub is_runtime: bool,
    /// The index in the stack of the outermost call into the runtime. `None` for a test that no sample caught.
    pub frame: Option<usize>,
    /// The call returns whether or not the wait is over, as `MPI_Test` does.
    pub polls: bool,
    pub scope: Scope,
    pub transport: Option<Arc<str>>,
    pub hint: Option<Arc<str>>,
}

/// How surely a rank in a call waits for every rank that is not in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// It has left the computation, and will take part in nothing more.
    Finalize,
    /// It waits for a message, a request or a GPU, and so perhaps for one rank only.
    #[default]
    Any,
    Collective,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Crash {
    pub cause: CrashCause,
    /// The index of the frame that faulted.
    pub frame: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CrashCause {
    /// It is still in the handler of this signal, or of one that a dump does not name.
    Handler(Option<&'static str>),
    /// A dump says that it took this signal.
    Signal(&'static str),
    /// It is at an address that is in no module.
    WildJump,
}
