//! Names a socket and says which end of a connection it is, from the kernel's tables.

use std::time::{Duration, Instant};

use hangprobe_model::{FileKind, OpenFile, SocketRole};
use procfs::net::{TcpState, UnixState};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_UNLISTED: usize = 4096;
/// Listing sockets may take a tenth of the time, and this much more in a burst.
const LISTING_BURST: Duration = Duration::from_millis(250);
const LISTING_SHARE: u32 = 10;

pub(super) struct Sockets {
    /// By inode, since listing sockets takes milliseconds.
    listed: FxHashMap<u64, OpenFile>,
    /// Those of other protocols or namespaces, which a new listing would lack too.
    unlisted: FxHashSet<u64>,
    listings_paid_at: Instant,
}

impl Sockets {
    pub fn new() -> Self {
        Self {
            listed: FxHashMap::default(),
            unlisted: FxHashSet::default(),
            listings_paid_at: Instant::now(),
        }
    }

    /// `tid` is a thread in the socket's network namespace.
    pub fn describe(&mut self, inode: u64, tid: u32) -> OpenFile {
        let start = Instant::now();
        let is_new = !self.listed.contains_key(&inode) && !self.unlisted.contains(&inode);
        if is_new && self.listings_paid_at < start + LISTING_BURST * LISTING_SHARE {
            self.listed = list(tid);
            self.listings_paid_at =
                self.listings_paid_at.max(start) + start.elapsed() * LISTING_SHARE;
            if self.unlisted.len() > MAX_UNLISTED {
                self.unlisted.clear();
            }
            if !self.listed.contains_key(&inode) {
                self.unlisted.insert(inode);
            }
        }
        let unlisted = || OpenFile::new(FileKind::Socket, format!("socket:[{inode}]"));
        self.listed.get(&inode).cloned().unwrap_or_else(unlisted)
    }
}

fn list(tid: u32) -> FxHashMap<u64, OpenFile> {
    let Ok(thread) = procfs::process::Process::new(tid.cast_signed()) else {
        return FxHashMap::default();
    };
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
        let (local, remote) = (socket.local_address, socket.remote_address);
        if socket.state == TcpState::Listen {
            return (
                socket.inode,
                format!("tcp {local} (listening)"),
                SocketRole::Listening,
            );
        }
        let role = if served_ports.contains(&local.port()) {
            SocketRole::Accepted
        } else {
            SocketRole::Connected
        };
        (socket.inode, format!("tcp {local} -> {remote}"), role)
    });
    let udp = [thread.udp(), thread.udp6()]
        .into_iter()
        .flatten()
        .flatten()
        .map(|socket| {
            let role = if socket.remote_address.port() == 0 {
                SocketRole::Datagram
            } else {
                SocketRole::Connected
            };
            (socket.inode, format!("udp {}", socket.local_address), role)
        });
    let unix = thread.unix().into_iter().flatten().map(|socket| {
        let Some(path) = socket.path else {
            return (
                socket.inode,
                format!("unix socket:[{}]", socket.inode),
                SocketRole::Connected,
            );
        };
        // An accepted socket has its listener's path.
        let role = if i32::from(socket.socket_type) == libc::SOCK_DGRAM {
            SocketRole::Datagram
        } else if socket.state == UnixState::UNCONNECTED {
            SocketRole::Listening
        } else {
            SocketRole::Accepted
        };
        (socket.inode, format!("unix {}", path.display()), role)
    });
    let describe = |(inode, name, role)| {
        (
            inode,
            OpenFile {
                socket: Some(role),
                ..OpenFile::new(FileKind::Socket, name)
            },
        )
    };
    tcp.chain(udp).chain(unix).map(describe).collect()
}
