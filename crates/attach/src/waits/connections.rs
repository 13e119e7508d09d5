//! Reads the state of a socket or a pipe on which a thread sleeps, and finds who has its other end.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hangprobe_model::{
    Connection, ConnectionState, Direction, Ends, FileKind, Memory, Moment, OpenFile, Owner,
};

use super::holders;
use crate::calls::Subject;
use crate::mounts::{Key, is_local};
use crate::net::diag::{ESTABLISHED, SYN_RECV, SYN_SENT};
use crate::net::{Address, socket_inode, socket_link};
use crate::proc::field;
use crate::{Call, Process};

/// A time that is worked out from an age differs by this much from one reading to the next.
const CLOCK_NOISE_MILLIS: u64 = 50;

struct Reading<'a> {
    process: &'a Process,
    now: Duration,
    connection: Connection,
    /// The links in `/proc/PID/fd` by which the other end is known.
    other_ends: Vec<PathBuf>,
}

pub(super) fn read(
    process: &Process,
    call: &Call,
    file: &OpenFile,
    earlier: Option<&Connection>,
    now: Duration,
) -> Option<Connection> {
    let direction = if call.reads() {
        Some(Direction::Read)
    } else if call.writes() || call.name() == "connect" {
        Some(Direction::Write)
    } else {
        polled_direction(process, call)
    };
    let mut reading = Reading {
        process,
        now,
        connection: Connection {
            direction,
            timed: call
                .is_timed()
                .or((file.kind == FileKind::Pipe && blocks_on_file(call)).then_some(false)),
            ..Connection::new(file.clone())
        },
        other_ends: Vec::new(),
    };
    match (file.kind, file.descriptor) {
        (FileKind::Pipe, None) => return Some(unopened_fifo(file, call.open_flags()?)),
        (FileKind::Pipe, Some(descriptor)) => reading.pipe(descriptor)?,
        (FileKind::Socket, Some(descriptor)) if !file.admits_clients() => {
            reading.socket(descriptor, call, earlier)?;
        }
        _ => return None,
    }
    Some(reading.finish(earlier))
}

/// As against `poll` and the like, which have a timeout of their own.
fn blocks_on_file(call: &Call) -> bool {
    call.reads() || call.writes() || call.name() == "connect"
}

/// Python and many others give a socket a timeout by a `poll` of it alone.
fn polled_direction(process: &Process, call: &Call) -> Option<Direction> {
    let Subject::Polled(address) = call.subject()? else {
        return None;
    };
    let events = process.memory.read_u32(address.checked_add(4)?)? as i16;
    match (events & libc::POLLIN != 0, events & libc::POLLOUT != 0) {
        (true, false) => Some(Direction::Read),
        (false, true) => Some(Direction::Write),
        _ => None,
    }
}

fn unopened_fifo(file: &OpenFile, flags: i32) -> Connection {
    let reads = flags & libc::O_ACCMODE == libc::O_RDONLY;
    Connection {
        state: ConnectionState::Unopened,
        direction: Some(if reads {
            Direction::Read
        } else {
            Direction::Write
        }),
        timed: Some(false),
        ..Connection::new(file.clone())
    }
}

impl Reading<'_> {
    fn link(&self, descriptor: i32) -> PathBuf {
        let directory = &self.process.directory;
        format!("/proc/{}/fd/{descriptor}", directory.live_tid()).into()
    }

    fn pipe(&mut self, descriptor: i32) -> Option<()> {
        let link = self.link(descriptor);
        let name = std::fs::read_link(&link).ok()?;
        if name != Path::new(&*self.connection.file.name) {
            return None;
        }
        self.connection.direction.get_or_insert_with(|| {
            match holders::is_open_to(&link, Direction::Read) {
                true => Direction::Read,
                false => Direction::Write,
            }
        });
        if name.is_absolute() && self.is_on_local_mount(descriptor) {
            let modified = std::fs::metadata(&link).and_then(|file| file.modified());
            let age = modified.ok().and_then(|time| time.elapsed().ok());
            self.connection.last_received = age.map(|age| Moment::before(self.now, age));
        }
        self.other_ends.push(name);
        Some(())
    }

    /// Asking a remote file system about a FIFO could block.
    fn is_on_local_mount(&self, descriptor: i32) -> bool {
        let directory = &self.process.directory;
        let info = directory.text(&directory.shared(&format!("fdinfo/{descriptor}")));
        let id = info
            .ok()
            .and_then(|info| field(&info, "mnt_id")?.parse().ok());
        let mount = id.and_then(|id| self.process.files.mounts.find(Key::Id(id)));
        mount.is_some_and(|mount| is_local(&mount))
    }

    fn socket(&mut self, descriptor: i32, call: &Call, earlier: Option<&Connection>) -> Option<()> {
        let network = &self.process.network;
        let inode = socket_inode(&std::fs::read_link(self.link(descriptor)).ok()?)?;
        let socket = network.socket(inode)?;
        // The descriptor may have been closed, and used again.
        if socket.describe(inode).name != self.connection.file.name {
            return None;
        }
        if call.name() == "connect" {
            self.connection.state = ConnectionState::Connecting;
        }
        match socket.address {
            Address::Tcp(ends) => self.tcp(ends),
            Address::Unix(_) => self.unix(inode),
            Address::Udp(_) => return None,
        }
        if let Some(direction) = self.connection.direction
            && blocks_on_file(call)
            && let Some(earlier) = earlier.filter(|earlier| self.is_quiet_since(earlier))
        {
            let read = || network.has_timeout(descriptor, inode, direction);
            self.connection.timed = earlier.timed.or_else(read);
        }
        Some(())
    }

    fn tcp(&mut self, ends: Ends) {
        let (network, connection) = (&self.process.network, &mut self.connection);
        connection.ends = Some(ends);
        let listeners = || network.with_table(|table| table.listeners(ends.remote));
        let inodes = match network.ask(|diag| Some((diag.tcp(ends)?, diag.tcp(ends.reversed())))) {
            None => network.with_table(|table| table.with_ends(ends.reversed())),
            Some((own, _)) if own.state == SYN_SENT => {
                connection.state = ConnectionState::Connecting;
                connection.retransmits = own.retransmits;
                let is_queue_full = ends.are_on_one_host()
                    && network.ask(|diag| Some(diag.is_queue_full(ends.reversed()))) == Some(true);
                if is_queue_full {
                    listeners()
                } else {
                    Vec::new()
                }
            }
            Some((own, peer)) => {
                let moment = |age| Moment::before(self.now, age);
                connection.traffic = own.traffic;
                connection.last_received = own.since_received.map(moment);
                connection.last_sent = own.since_sent.map(moment);
                connection.retransmits = own.retransmits;
                let in_peers_queue = peer.as_ref().map_or(0, |peer| peer.unread);
                connection.unread = Some(u64::from(own.unacknowledged) + u64::from(in_peers_queue));
                match peer {
                    Some(peer) if peer.inode != 0 => vec![peer.inode],
                    Some(peer) if matches!(peer.state, ESTABLISHED | SYN_RECV) => {
                        connection.state = ConnectionState::Unaccepted;
                        listeners()
                    }
                    _ => Vec::new(),
                }
            }
        };
        self.other_ends = inodes.into_iter().map(socket_link).collect();
    }

    fn unix(&mut self, inode: u64) {
        let found = self
            .process
            .network
            .ask(|diag| match diag.unix(inode)?.peer? {
                0 => Some((ConnectionState::Unaccepted, diag.unix_listener(inode)?)),
                peer => Some((ConnectionState::Open, diag.unix(peer)?)),
            });
        if let Some((state, other)) = found {
            self.connection.state = state;
            self.connection.inodes =
                (state == ConnectionState::Open).then_some([inode, other.inode]);
            self.connection.peer_path = other.path.map(Into::into);
            self.connection.unread = other.unread.map(u64::from);
            self.other_ends.push(socket_link(other.inode));
        }
    }

    fn is_quiet_since(&self, earlier: &Connection) -> bool {
        let now = &self.connection;
        // The peer's kernel may still find room for a few bytes, which stay unread.
        let is_backed_up = now.direction == Some(Direction::Write) && now.unread > Some(0);
        (earlier.unread, earlier.direction) == (now.unread, now.direction)
            && (is_backed_up || earlier.traffic == now.traffic)
    }

    fn finish(mut self, earlier: Option<&Connection>) -> Connection {
        let Some(earlier) = earlier else {
            return self.connection;
        };
        if !self.other_ends.is_empty() && (earlier.peers.is_some() || self.is_quiet_since(earlier))
        {
            self.connection.peers = Some(self.peers());
        }
        let steady = |before: Option<Moment>, now: Option<Moment>| match before.zip(now) {
            Some((before, now)) if before.0.abs_diff(now.0) < CLOCK_NOISE_MILLIS => Some(before),
            _ => now,
        };
        let mut connection = self.connection;
        if earlier.traffic.is_some() && earlier.traffic == connection.traffic {
            connection.last_received = earlier.last_received;
            connection.last_sent = earlier.last_sent;
        } else if connection.traffic.is_none() {
            connection.last_received = steady(earlier.last_received, connection.last_received);
        }
        connection
    }

    fn peers(&self) -> Vec<Owner> {
        let other_way = match (self.connection.file.kind, self.connection.direction) {
            (FileKind::Pipe, Some(Direction::Read)) => Some(Direction::Write),
            (FileKind::Pipe, _) => Some(Direction::Read),
            _ => None,
        };
        let holders = self
            .other_ends
            .iter()
            .flat_map(|name| holders::of(name, other_way));
        let mut peers: Vec<_> = holders.collect();
        peers.sort_by_key(Owner::pid);
        peers.dedup();
        peers
    }
}
