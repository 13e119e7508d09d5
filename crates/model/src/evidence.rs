//! What only a look at the live thread can tell: whether a thread that runs gets anywhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Catalog, StackId};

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
    /// The loop only reads and tests, and goes through the same states again and again.
    WatchingLoop,
    /// The same, in a loop that has no way out.
    EndlessLoop,
    /// The same, in a Python loop that asks whether a child process has ended.
    ChildLoop,
    /// The same, in a Python loop that asks whether a thread or task has ended.
    TaskLoop,
    /// A Python `for` loop, which is getting through its items, however slowly.
    CountedLoop,
}

impl Proof {
    /// The thread is in a loop that only watches.
    pub fn is_of_loop(self) -> bool {
        matches!(
            self,
            Self::WatchingLoop | Self::EndlessLoop | Self::ChildLoop | Self::TaskLoop
        )
    }
}

/// What may yet come of a thread's sleep or wait, going by its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    /// It goes on to signal a condition, a semaphore or a queue.
    Wakes,
    /// It goes on to change a variable that another thread may be polling.
    SetsFlag,
    /// Every loop around it counts towards an end.
    Counts,
    /// It is the main thread, waits where a daemon would, and the process handles a signal that could end the wait.
    AwaitsSignal,
}

/// What the rules say of one stack. Frames are given by their index in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KnownFrames {
    /// The outermost native call that is a wait, so that its return would be progress.
    pub wait: Option<usize>,
    /// The outermost call that only sleeps or tests, so that a loop around it may be a wait.
    pub pause: Option<usize>,
    /// The innermost frame of the user's own code.
    pub user: Option<usize>,
    /// A pool worker or helper is where it always parks.
    pub parked: bool,
}

/// Tells the sampler where to look for evidence.
pub trait KnownWaits: Send + Sync {
    fn place(&self, catalog: &Catalog, stack: StackId) -> KnownFrames;

    /// The indexes of the frames that are neither the system's nor a known library's.
    fn own_frames(&self, catalog: &Catalog, stack: StackId) -> Vec<usize>;

    fn callee(&self, function: &str) -> Callee;
}

/// What the rules say of a function that a loop calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// It only sleeps or tests, and changes nothing.
    Harmless,
    /// It waits for other ranks or a GPU, and may take no time to speak of besides.
    Wait,
    /// It gives the address of `errno`, so the call before it failed.
    Errno,
    /// It writes text.
    Prints,
    /// It ends the thread or the process.
    Exits,
    /// It ends another thread's wait.
    Wakes,
    /// Any other part of the C library or a language's runtime.
    System,
    Other,
}
