//! What only a look at the live thread can tell: whether a thread that runs gets anywhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Catalog, FrameId};

/// A thread has stayed inside one call or one loop, although it ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub proof: Proof,
    /// When the stay was first seen. It moves up whenever the thread is found to have got on.
    pub since: Duration,
    /// How often the thread was looked at since then, bursts included.
    pub looks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// Too few looks so far, or callers that would look the same if the call did return.
    Pending,
    /// A breakpoint on the wait call's return address was never hit.
    NoReturn,
    /// The registers and stack bytes of the wait call's callers never changed.
    FrozenCallers,
    /// The loop only reads and tests. Its exits were never taken, or its state came back again and again.
    WatchingLoop,
    /// The same, in a loop that has no way out.
    EndlessLoop,
    /// A loop around a test was never left. It does arithmetic too, which may be work.
    ComputingLoop,
    /// A Python loop that does not sleep came back to the same places with the same variables.
    RepeatedState,
    /// The thread woke and slept again, and the variables that could be read took no new value.
    SameVariables,
    /// This and the next two are what 0.1.0 made of Python source text. Its recordings hold them, and they are not used.
    ChildLoop,
    TaskLoop,
    CountedLoop,
}

/// What 0.1.0 foretold of a sleeper from its code. Its recordings hold these, and only the last is a fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    Wakes,
    SetsFlag,
    Counts,
    /// The process handles a signal that could end the wait.
    AwaitsSignal,
}

/// What the rules say of one stack. Frames are given by their index in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KnownFrames {
    /// The outermost native call that returns only once its wait is over.
    pub wait: Option<usize>,
    /// The outermost call that only sleeps or yields.
    pub sleep: Option<usize>,
    /// The outermost call that tests whether a wait is over, such as `MPI_Test`.
    pub test: Option<usize>,
    /// The innermost frame of the user's own code.
    pub user: Option<usize>,
    /// The outermost wait is for a lock.
    pub is_on_lock: bool,
    /// All that the user's code has called is a test, a sleep or the language's own runtime.
    pub only_watches: bool,
    /// The thread waits on file descriptors, as in `poll`.
    pub watches_descriptors: bool,
    /// A runtime's helper, or a pool worker where it always parks.
    pub is_background: bool,
}

/// Tells the sampler where to look for evidence.
pub trait KnownWaits: Send + Sync {
    fn known_frames(&self, catalog: &Catalog, frames: &[FrameId]) -> KnownFrames;

    /// The indexes of the frames that are neither the system's nor a known library's.
    fn own_frames(&self, catalog: &Catalog, frames: &[FrameId]) -> Vec<usize>;

    fn callee(&self, function: &str) -> Callee;
}

/// What the rules say of a function that a loop calls. Where several apply, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    /// It tests whether a wait is over.
    Test,
    /// It only sleeps or looks at something, and changes nothing.
    Harmless,
    /// It reads a clock or writes text, as a loop does to say that it still waits.
    Reports,
    /// It waits for other ranks or a GPU.
    Wait,
    Other,
}
