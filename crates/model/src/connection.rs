//! The state of a socket, a pipe or a lock file on which a thread waits. A value that could not be read is absent.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{OpenFile, Owner, SocketRole};

/// Milliseconds since the recording began, and negative before that. Unlike an age, it is the same in every sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Moment(pub i64);

impl Moment {
    /// `age` before the recording's time `now`.
    pub fn before(now: Duration, age: Duration) -> Self {
        Self(milliseconds(now).saturating_sub(milliseconds(age)))
    }

    pub fn age_at(self, now: Duration) -> Duration {
        let age = milliseconds(now).saturating_sub(self.0);
        Duration::from_millis(age.try_into().unwrap_or(0))
    }
}

fn milliseconds(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The addresses of a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    /// As the peer has them.
    pub fn reversed(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
        }
    }

    pub fn are_on_one_host(self) -> bool {
        self.remote.ip().is_loopback() || self.remote.ip() == self.local.ip()
    }
}

/// One end of a socket or a pipe.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Connection {
    pub file: OpenFile,
    pub state: ConnectionState,
    /// Absent for a socket that is watched among others, or both ways.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Ends>,
    /// Of a Unix socket and of its peer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inodes: Option<[u64; 2]>,
    /// The path of the Unix socket that it connected to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_path: Option<Arc<str>>,
    /// The processes on this host that have the other end, or the listener if there is no other end yet. They are
    /// looked for only once the connection has gone quiet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Vec<Owner>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    /// When a byte last came in. For a FIFO, when it was last written or else made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_received: Option<Moment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Moment>,
    /// Bytes that were written to it, and that the peer is known not to have read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread: Option<u64>,
    /// The kernel is sending packets again, since the peer's host has not acknowledged them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retransmits: bool,
    /// Whether the call, or else the socket, has a timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timed: Option<bool>,
}

impl Connection {
    pub fn new(file: OpenFile) -> Self {
        Self {
            file,
            state: ConnectionState::Open,
            direction: None,
            ends: None,
            inodes: None,
            peer_path: None,
            peers: None,
            traffic: None,
            last_received: None,
            last_sent: None,
            unread: None,
            retransmits: false,
            timed: None,
        }
    }

    pub fn peer_pids(&self) -> impl Iterator<Item = u32> {
        self.peers.iter().flatten().filter_map(Owner::pid)
    }

    /// Whether the last bytes came from the peer, as they do while a request has had no answer.
    pub fn owes_reply(&self) -> bool {
        self.has_received() && (!self.has_sent() || self.last_received > self.last_sent)
    }

    pub fn has_received(&self) -> bool {
        self.traffic.is_some_and(|traffic| traffic.received > 0)
    }

    pub fn has_sent(&self) -> bool {
        // The kernel counts a client's request to connect as one byte.
        let opening = u64::from(self.file.socket != Some(SocketRole::Accepted));
        self.traffic.is_some_and(|traffic| traffic.sent > opening)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionState {
    Open,
    /// The request to connect has had no answer.
    Connecting,
    /// It is in the queue of a listener that has not called `accept`.
    Unaccepted,
    /// A FIFO that is being opened, and whose other end nobody has opened.
    Unopened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Read,
    Write,
}

/// Bytes since the connection was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traffic {
    pub received: u64,
    /// Those that the peer's host has acknowledged.
    pub sent: u64,
}

/// A lock that a thread tries again and again to take.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockFile {
    pub path: Arc<str>,
    /// The file itself is the lock, so it outlives a holder that is killed. Otherwise the kernel keeps the lock.
    pub is_marker: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<Moment>,
    /// The processes on this host that hold it. Absent if the file could not be examined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holders: Option<Vec<Owner>>,
    /// The type of its file system, if other nodes may have that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_file_system: Option<Arc<str>>,
    /// The pid and host that its maker wrote into it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<(u32, Arc<str>)>,
}
