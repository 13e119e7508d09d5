//! Asks the kernel about one socket through `sock_diag`, as `ss` does. The layouts are those of `linux/inet_diag.h`,
//! `linux/unix_diag.h` and `linux/tcp.h`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use hangprobe_model::{Ends, Traffic};
use nix::sched::{CloneFlags, setns};

use super::sys::diag_socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = 16;
const NO_COOKIE: [u8; 8] = [0xff; 8];
const ALL_STATES: u32 = !0;
/// The kernel puts no more than this in one packet.
const PACKET: usize = 32 << 10;
const MAX_PACKETS: usize = 256;

pub(crate) const ESTABLISHED: u8 = 1;
pub(crate) const SYN_SENT: u8 = 2;
pub(crate) const SYN_RECV: u8 = 3;
const LISTEN: u8 = 10;

const INET_MESSAGE: usize = 72;
const INET_DIAG_INFO: u16 = 2;
const UNIX_MESSAGE: usize = 16;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_DIAG_ICONS: u16 = 3;
const UNIX_DIAG_RQLEN: u16 = 4;

pub(crate) struct Diag {
    socket: File,
    sequence: u32,
}

pub(crate) struct TcpSocket {
    pub state: u8,
    /// 0 while no process has it.
    pub inode: u64,
    /// Bytes that have come in and were not read.
    pub unread: u32,
    /// Bytes that were written and not acknowledged.
    pub unacknowledged: u32,
    pub retransmits: bool,
    pub traffic: Option<Traffic>,
    pub since_received: Option<Duration>,
    pub since_sent: Option<Duration>,
}

pub(crate) struct UnixSocket {
    pub inode: u64,
    pub path: Option<String>,
    /// The inode of the other end, or 0 while no process has that.
    pub peer: Option<u64>,
    pub unread: Option<u32>,
}

impl Diag {
    /// A socket stays in the namespace in which it was made, so only a short-lived thread of ours enters `namespace`.
    pub(super) fn open(namespace: Option<File>) -> io::Result<Self> {
        let socket = match namespace {
            None => diag_socket()?,
            Some(namespace) => std::thread::Builder::new()
                .spawn(move || {
                    setns(namespace, CloneFlags::CLONE_NEWNET)?;
                    diag_socket()
                })?
                .join()
                .map_err(|_| io::ErrorKind::Other)??,
        };
        Ok(Self {
            socket: socket.into(),
            sequence: 0,
        })
    }

    pub fn tcp(&mut self, ends: Ends) -> Option<TcpSocket> {
        self.tcp_or_listener(ends)
            .filter(|socket| socket.state != LISTEN)
    }

    /// Whether a listener drops the request for this connection because too many wait to be accepted.
    pub fn is_queue_full(&mut self, ends: Ends) -> bool {
        // For a listener these two are the length of its queue, and the limit.
        (self.tcp_or_listener(ends))
            .is_some_and(|socket| socket.state == LISTEN && socket.unread > socket.unacknowledged)
    }

    /// Where there is no such connection, the kernel answers with the listener that would take it.
    fn tcp_or_listener(&mut self, ends: Ends) -> Option<TcpSocket> {
        let padded = |address: IpAddr| match address {
            IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(address) => address.octets(),
        };
        let family = if ends.local.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let request = [
            &[
                family as u8,
                libc::IPPROTO_TCP as u8,
                1 << (INET_DIAG_INFO - 1),
                0,
            ][..],
            &ALL_STATES.to_ne_bytes(),
            &ends.local.port().to_be_bytes(),
            &ends.remote.port().to_be_bytes(),
            &padded(ends.local.ip()),
            &padded(ends.remote.ip()),
            &[0; 4],
            &NO_COOKIE,
        ];
        self.ask(&request.concat(), 0, parse_tcp)
    }

    pub fn unix(&mut self, inode: u64) -> Option<UnixSocket> {
        let wanted = 1 << UNIX_DIAG_NAME | 1 << UNIX_DIAG_PEER | 1 << UNIX_DIAG_RQLEN;
        let request = unix_request(ALL_STATES, inode.try_into().ok()?, wanted);
        self.ask(&request, 0, parse_unix)
    }

    /// The listener that has a connection from `client` in its queue.
    pub fn unix_listener(&mut self, client: u64) -> Option<UnixSocket> {
        let request = unix_request(1 << LISTEN, 0, 1 << UNIX_DIAG_NAME | 1 << UNIX_DIAG_ICONS);
        self.ask(&request, libc::NLM_F_DUMP, |message| {
            let queue = attribute(message, UNIX_MESSAGE, UNIX_DIAG_ICONS)?;
            let mut clients = queue.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
            clients.find(|&inode| u64::from(inode) == client)?;
            parse_unix(message)
        })
    }

    /// The first of the replies that `parse` makes something of.
    fn ask<T>(
        &mut self,
        request: &[u8],
        flags: i32,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Option<T> {
        self.sequence = self.sequence.wrapping_add(1);
        let message = [
            &((HEADER + request.len()) as u32).to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &[0; 4],
            request,
        ];
        self.socket.write_all(&message.concat()).ok()?;
        let (mut packet, mut found) = (vec![0; PACKET], None);
        // All is read, so that none of it is left for the next question.
        for _ in 0..MAX_PACKETS {
            let Ok(length) = self.socket.read(&mut packet) else {
                break;
            };
            let mut replies = messages(&packet[..length], self.sequence);
            found = found.or_else(|| replies.find_map(&parse));
        }
        found
    }
}

fn unix_request(states: u32, inode: u32, wanted: u32) -> Vec<u8> {
    let numbers = [states, inode, wanted].map(u32::to_ne_bytes);
    [
        &[libc::AF_UNIX as u8, 0, 0, 0],
        numbers.as_flattened(),
        &NO_COOKIE,
    ]
    .concat()
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes_at(bytes, offset).map(u32::from_ne_bytes)
}

/// Splits off records whose length includes their header, and which start at multiples of 4.
fn records(
    mut bytes: &[u8],
    header: usize,
    length_of: fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length_of(bytes)?)?;
        bytes = bytes
            .get(record.len().next_multiple_of(4)..)
            .unwrap_or_default();
        record.split_at_checked(header)
    })
}

fn messages(packet: &[u8], sequence: u32) -> impl Iterator<Item = &[u8]> {
    let is_reply = move |header: &[u8]| {
        bytes_at(header, 4) == Some(SOCK_DIAG_BY_FAMILY.to_ne_bytes())
            && u32_at(header, 8) == Some(sequence)
    };
    records(packet, HEADER, |bytes| Some(u32_at(bytes, 0)? as usize))
        .filter_map(move |(header, body)| is_reply(header).then_some(body))
}

fn attribute(message: &[u8], start: usize, kind: u16) -> Option<&[u8]> {
    let length = |bytes: &[u8]| Some(u16::from_ne_bytes(bytes_at(bytes, 0)?).into());
    records(message.get(start..)?, 4, length)
        .find_map(|(header, value)| (header[2..] == kind.to_ne_bytes()).then_some(value))
}

fn parse_tcp(message: &[u8]) -> Option<TcpSocket> {
    const RETRANSMIT_TIMER: u8 = 1;
    let [_, state, timer, retries] = bytes_at(message, 0)?;
    // An older kernel's `tcp_info` is shorter.
    let info = attribute(message, INET_MESSAGE, INET_DIAG_INFO).unwrap_or_default();
    let since = |offset| Some(Duration::from_millis(u32_at(info, offset)?.into()));
    let total = |offset| bytes_at(info, offset).map(u64::from_ne_bytes);
    Some(TcpSocket {
        state,
        unread: u32_at(message, 56)?,
        unacknowledged: u32_at(message, 60)?,
        inode: u32_at(message, 68)?.into(),
        retransmits: timer == RETRANSMIT_TIMER && retries > 0,
        since_sent: since(44),
        since_received: since(52),
        traffic: (total(120).zip(total(128))).map(|(sent, received)| Traffic { received, sent }),
    })
}

fn parse_unix(message: &[u8]) -> Option<UnixSocket> {
    let number = |kind| u32_at(attribute(message, UNIX_MESSAGE, kind)?, 0);
    let path = attribute(message, UNIX_MESSAGE, UNIX_DIAG_NAME).map(|name| {
        let name = String::from_utf8_lossy(name);
        // An abstract name starts with a zero, which /proc shows like this too.
        name.trim_end_matches('\0').replace('\0', "@")
    });
    Some(UnixSocket {
        inode: u32_at(message, 4)?.into(),
        path,
        peer: number(UNIX_DIAG_PEER).map(u64::from),
        unread: number(UNIX_DIAG_RQLEN),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;
    use crate::files::own_link;

    fn inode(socket: &impl std::os::fd::AsRawFd) -> u64 {
        std::fs::metadata(own_link(socket)).unwrap().ino()
    }

    #[test]
    #[ignore = "needs sock-diag"]
    fn a_unix_socket_leads_to_its_listener_and_then_to_its_peer() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let mut client = UnixStream::connect(&path).unwrap();
        let mut diag = Diag::open(None).unwrap();
        assert_eq!(diag.unix(inode(&client)).unwrap().peer, Some(0));
        let found = diag.unix_listener(inode(&client)).unwrap();
        assert_eq!(
            (found.inode, found.path.as_deref()),
            (inode(&listener), path.to_str())
        );

        let (server, _) = listener.accept().unwrap();
        client.write_all(b"hello").unwrap();
        assert_eq!(
            diag.unix(inode(&client)).unwrap().peer,
            Some(inode(&server))
        );
        assert_eq!(diag.unix(inode(&server)).unwrap().unread, Some(5));
        assert!(diag.unix_listener(inode(&client)).is_none());
    }

    #[test]
    fn a_length_that_is_too_short_or_too_long_ends_the_reading() {
        for length in [0_u32, 3, 1 << 20] {
            let packet = [&length.to_ne_bytes()[..], &[0; 60]].concat();
            assert_eq!(messages(&packet, 0).count(), 0);
            assert!(attribute(&packet, 0, UNIX_DIAG_PEER).is_none());
        }
    }
}
