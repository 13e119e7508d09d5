//! What analysis finds behind one thread's wait: its peers, a lock file, a death, a fork or an exit.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::{
    Connection, DeadChild, LockFile, Losses, ProcessId, ReplacedChild, SocketRole, ThreadId,
    ThreadSummary, Traffic,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WaitDetails {
    /// The sockets and pipes that the wait may be for, as last read. Those of a loop to itself are left out.
    pub connections: Vec<Connection>,
    /// What went over them in the window, if that is a transfer and not just heartbeats.
    pub transfer: Option<Transfer>,
    /// The host at the other end acknowledged nothing in the whole window.
    pub is_unacknowledged: bool,
    /// The sampled processes at the other ends.
    pub peers: Vec<ProcessId>,
    /// A thread at the other end that also reads, or also writes.
    pub counterpart: Option<ThreadId>,
    /// The thread of a peer that would have to act.
    pub peer_thread: Option<ThreadId>,
    pub lock_file: Option<Arc<LockFile>>,
    /// Of a main thread: a child that had failed before the window, and is still not collected.
    pub dead_child: Option<DeadChild>,
    /// One that would explain the wait.
    pub death: Option<Death>,
    /// It waits for a pool, and all the pool's workers are idle.
    pub idle_pool: Option<IdlePool>,
    /// Those of its process, if the wait is for other processes.
    pub losses: Option<Arc<Losses>>,
    /// Its process is a copy that `fork` made, and has no other thread that could end the wait.
    pub is_alone_after_fork: bool,
    /// It waits for a thread, and threads of its process began and ended in the window.
    pub has_turnover: bool,
    pub exit: Option<Exit>,
}

impl ThreadSummary {
    pub fn watches_several(&self) -> bool {
        let watched = self.call.as_ref().and_then(|call| call.watched.as_ref());
        watched.is_some_and(|files| files.len() > 1)
    }

    /// Among several, a connection on which the last word was the peer's is only kept open for later.
    pub fn awaited_connections(&self) -> impl Iterator<Item = &Connection> {
        let connections = &self.details.connections;
        (connections.iter()).filter(|connection| connections.len() == 1 || !connection.owes_reply())
    }

    /// The connections of a server on which a client has had the last word.
    pub fn unanswered_clients(&self) -> impl Iterator<Item = &Connection> {
        (self.details.connections.iter()).filter(|client| {
            client.file.socket == Some(SocketRole::Accepted) && client.owes_reply()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub bytes: Traffic,
    pub time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Death {
    Child(DeadChild),
    /// Another child of its parent.
    Sibling(DeadChild),
    /// A pool's worker.
    Replaced(ReplacedChild),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdlePool {
    pub workers: usize,
    /// The pid of one that was started long after the others, and by how long.
    pub latecomer: Option<(u32, Duration)>,
}

/// The thread is on its way out of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub stage: ExitStage,
    /// The index in the stack of the destructor or handler, where its frame is there.
    pub frame: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStage {
    /// Python waits for the threads that are not daemons.
    Threads,
    /// `MPI_Finalize`, or another runtime's call like it.
    Finalize,
    Destructor,
    /// Any other code that is run at exit.
    Handler,
}
