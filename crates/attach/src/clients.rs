//! Who is connected to a port that a process listens on.

use std::net::SocketAddr;

use procfs::net::{TcpNetEntry, TcpState};

use crate::Process;
use crate::net::socket_link;

impl Process {
    /// `None` unless this process listens on the port.
    pub fn count_clients(&self, port: u16) -> Option<usize> {
        self.tcp_listeners()
            .iter()
            .find(|address| address.port() == port)?;
        Some(self.connections_to(port).count())
    }

    /// Several processes may listen on one port. This gives the one of `listeners` that has accepted `client`.
    pub fn acceptor<'a>(listeners: &[&'a Self], port: u16, client: SocketAddr) -> Option<&'a Self> {
        let is_client = |it: &TcpNetEntry| {
            let remote = it.remote_address;
            (remote.ip().to_canonical(), remote.port())
                == (client.ip().to_canonical(), client.port())
        };
        let link = socket_link(
            listeners
                .first()?
                .connections_to(port)
                .find(is_client)?
                .inode,
        );
        listeners
            .iter()
            .copied()
            .find(|process| process.open_paths().contains(&link))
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
