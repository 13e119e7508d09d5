//! Names a socket and says which end of a connection it is, from the tables in `/proc/PID/net`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_model::{Ends, FileKind, OpenFile, SocketRole};
use procfs::net::{TcpState, UnixState};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::CpuTimer;

const MAX_UNLISTED: usize = 1 << 17;
const UNLISTED_LIFETIME: Duration = Duration::from_secs(5);
/// Listing sockets may take a tenth of the time, and this much more in a burst.
const LISTING_BURST: Duration = Duration::from_millis(250);
const LISTING_SHARE: u32 = 10;

#[derive(Clone)]
pub(crate) struct Socket {
    pub role: SocketRole,
    pub address: Address,
}

#[derive(Clone)]
pub(crate) enum Address {
    Tcp(Ends),
    Udp(SocketAddr),
    Unix(Option<Arc<str>>),
}

impl Socket {
    pub fn tcp_ends(&self) -> Option<Ends> {
        match self.address {
            Address::Tcp(ends) => Some(ends),
            _ => None,
        }
    }

    pub fn describe(&self, inode: u64) -> OpenFile {
        let name = match &self.address {
            Address::Tcp(Ends { local, .. }) if self.role == SocketRole::Listening => {
                format!("tcp {local} (listening)")
            }
            Address::Tcp(Ends { local, remote }) => format!("tcp {local} -> {remote}"),
            Address::Udp(local) => format!("udp {local}"),
            Address::Unix(Some(path)) => format!("unix {path}"),
            Address::Unix(None) => format!("unix socket:[{inode}]"),
        };
        OpenFile {
            socket: Some(self.role),
            ..OpenFile::new(FileKind::Socket, name)
        }
    }
}

#[derive(Default)]
pub(crate) struct Table {
    /// By inode.
    listed: FxHashMap<u64, Socket>,
    /// Those of other protocols or namespaces, which a new listing would lack too, and when that was found.
    unlisted: FxHashMap<u64, Instant>,
    listed_at: Option<Instant>,
    listings_paid_at: Option<Instant>,
}

impl Table {
    /// `tid` is a thread in the namespace.
    pub(super) fn find(&mut self, inode: u64, tid: u32) -> Option<Socket> {
        // A TCP socket is listed only once it listens or connects.
        if self
            .unlisted
            .get(&inode)
            .is_some_and(|since| since.elapsed() > UNLISTED_LIFETIME)
        {
            self.unlisted.remove(&inode);
        }
        self.find_all(&[inode], tid, Duration::ZERO).pop()
    }

    /// Lists the sockets again if one of these is new, and the last listing is older than `max_age`.
    pub(super) fn find_all(&mut self, inodes: &[u64], tid: u32, max_age: Duration) -> Vec<Socket> {
        let start = Instant::now();
        let is_new = |inode| !self.listed.contains_key(inode) && !self.unlisted.contains_key(inode);
        let is_old = self.listed_at.is_none_or(|time| start >= time + max_age);
        let paid_at = self.listings_paid_at.unwrap_or(start).max(start);
        let is_affordable = paid_at < start + LISTING_BURST * LISTING_SHARE;
        if is_old
            && is_affordable
            && inodes.iter().any(is_new)
            && let (timer, Some(listed)) = (CpuTimer::start(), list(tid))
        {
            (self.listed, self.listed_at) = (listed, Some(start));
            self.listings_paid_at = Some(paid_at + timer.used() * LISTING_SHARE);
            if self.unlisted.len() > MAX_UNLISTED {
                self.unlisted.clear();
            }
            let absent = inodes
                .iter()
                .filter(|inode| !self.listed.contains_key(inode));
            self.unlisted
                .extend(absent.map(|&inode| (inode, Instant::now())));
        }
        inodes
            .iter()
            .filter_map(|inode| self.listed.get(inode))
            .cloned()
            .collect()
    }

    /// The inodes of the sockets that would take a connection to `address`.
    pub fn listeners(&self, address: SocketAddr) -> Vec<u64> {
        self.tcp_sockets(|role, Ends { local, .. }| {
            role == SocketRole::Listening
                && local.port() == address.port()
                && (local.ip().is_unspecified() || local.ip() == address.ip())
        })
    }

    pub fn with_ends(&self, ends: Ends) -> Vec<u64> {
        self.tcp_sockets(|_, other| other == ends)
    }

    fn tcp_sockets(&self, is_wanted: impl Fn(SocketRole, Ends) -> bool) -> Vec<u64> {
        let is_wanted =
            |socket: &Socket| (socket.tcp_ends()).is_some_and(|ends| is_wanted(socket.role, ends));
        let wanted = self.listed.iter().filter(|(_, socket)| is_wanted(socket));
        wanted.map(|(&inode, _)| inode).collect()
    }
}

/// A socket of IPv6 gives a peer of IPv4 in another form than that peer does.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn list(tid: u32) -> Option<FxHashMap<u64, Socket>> {
    let thread = procfs::process::Process::new(tid.cast_signed()).ok()?;
    let tcp: Vec<_> = [thread.tcp(), thread.tcp6()]
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    let listeners = tcp.iter().filter(|socket| socket.state == TcpState::Listen);
    let served_ports: FxHashSet<_> = listeners
        .map(|socket| socket.local_address.port())
        .collect();
    let tcp = tcp.iter().map(|socket| {
        let ends = Ends {
            local: canonical(socket.local_address),
            remote: canonical(socket.remote_address),
        };
        let role = if socket.state == TcpState::Listen {
            SocketRole::Listening
        } else if served_ports.contains(&ends.local.port()) {
            SocketRole::Accepted
        } else {
            SocketRole::Connected
        };
        (socket.inode, role, Address::Tcp(ends))
    });
    let udp = [thread.udp(), thread.udp6()]
        .into_iter()
        .flatten()
        .flatten();
    let udp = udp.map(|socket| {
        let role = if socket.remote_address.port() == 0 {
            SocketRole::Datagram
        } else {
            SocketRole::Connected
        };
        (socket.inode, role, Address::Udp(socket.local_address))
    });
    let unix = thread.unix().into_iter().flatten().map(|socket| {
        // An accepted socket has its listener's path.
        let role = if socket.path.is_none() {
            SocketRole::Connected
        } else if i32::from(socket.socket_type) == libc::SOCK_DGRAM {
            SocketRole::Datagram
        } else if socket.state == UnixState::UNCONNECTED {
            SocketRole::Listening
        } else {
            SocketRole::Accepted
        };
        let path = socket.path.map(|path| path.to_string_lossy().into());
        (socket.inode, role, Address::Unix(path))
    });
    // One that no process has, as before `accept`, has no inode.
    let sockets = tcp.chain(udp).chain(unix).filter(|&(inode, ..)| inode != 0);
    let entry = |(inode, role, address)| (inode, Socket { role, address });
    Some(sockets.map(entry).collect())
}
