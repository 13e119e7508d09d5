//! What a sleeping thread is asleep on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SystemCall {
    /// As in section 2 of the manual, or `page fault` for a sleep outside any call.
    pub name: Arc<str>,
    /// Whether the call ends by itself after some time. `None` where its arguments do not tell.
    pub timed: Option<bool>,
    /// The file, socket or device that it works on.
    pub file: Option<OpenFile>,
    /// The name of an `ioctl` request, or its number.
    pub request: Option<Arc<str>>,
    /// The kernel function that it sleeps in.
    pub wchan: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenFile {
    pub kind: FileKind,
    /// A path, `pipe:[4711]`, or a socket's protocol and ends.
    pub name: Arc<str>,
    /// The type of the file system, such as `nfs4` or `lustre`.
    pub file_system: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Pipe,
    Socket,
    Terminal,
    Device,
    /// An eventfd, a timerfd, an epoll set and the like.
    Other,
}

/// A wait that only certain threads or processes can end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub kind: WaitKind,
    /// A lock's address, or a file's name.
    pub object: Option<Arc<str>>,
    /// Any one of these may end the wait. Empty where the owner could not be told.
    pub owners: Vec<Owner>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Mutex,
    RwLock,
    Join,
    Gil,
    FileLock,
    PipeRead,
    PipeWrite,
    Child,
}

/// Ids are as hangprobe sees them on the waiter's host, whatever namespace the target is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Thread {
        pid: u32,
        tid: u32,
    },
    Process {
        pid: u32,
        program: Arc<str>,
    },
    /// A thread that ended while it held the lock.
    Exited {
        tid: u32,
    },
    /// A thread of the parent process, which held the lock at `fork`. If it is the one that forked, the child's main
    /// thread carries on for it.
    LeftInParent {
        tid: u32,
    },
}
