//! Connections to a port that a process listens on.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use procfs::net::{TcpNetEntry, TcpState};

use crate::Process;
use crate::net::socket_link;

pub enum Acceptor {
    /// With its pid.
    Listener(u32),
    Other,
    NoneYet,
}

impl Process {
    /// `None` unless this process listens on the port.
    pub fn count_clients(&self, port: u16) -> Option<usize> {
        self.tcp_listeners()
            .iter()
            .find(|address| address.port() == port)?;
        Some(self.connections_to(port).count())
    }

    /// Connects from within the process's network namespace, which takes privileges if that is not ours.
    pub fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        let connect = || {
            if !self.is_in_our_network() {
                let namespace = self.directory.file(&self.directory.shared("ns/net"))?;
                setns(namespace, CloneFlags::CLONE_NEWNET).map_err(|error| {
                    io::Error::other(format!("its network namespace cannot be entered: {error}"))
                })?;
            }
            TcpStream::connect_timeout(&address, timeout)
        };
        // The namespace is the thread's for good, so the thread is made for this alone.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, connect)?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Several processes may listen on one port. This says whether one of `listeners` has accepted `client`.
    pub fn acceptor(listeners: &[&Self], port: u16, client: SocketAddr) -> Acceptor {
        let end = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let mut connections = listeners
            .iter()
            .take(1)
            .flat_map(|first| first.connections_to(port));
        let accepted =
            connections.find(|it| end(it.remote_address) == end(client) && it.inode != 0);
        let Some(link) = accepted.map(|socket| socket_link(socket.inode)) else {
            return Acceptor::NoneYet;
        };
        let owner = listeners
            .iter()
            .find(|process| process.open_paths().contains(&link));
        owner.map_or(Acceptor::Other, |process| Acceptor::Listener(process.pid()))
    }

    /// As they are now, in the process's network namespace.
    fn connections_to(&self, port: u16) -> impl Iterator<Item = TcpNetEntry> {
        let process = procfs::process::Process::new(self.directory.live_tid().cast_signed());
        let tables = process
            .into_iter()
            .flat_map(|process| [process.tcp(), process.tcp6()]);
        (tables.flatten().flatten())
            .filter(move |it| it.state == TcpState::Established && it.local_address.port() == port)
    }
}
