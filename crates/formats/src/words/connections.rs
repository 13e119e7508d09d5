//! What is known of the sockets and pipes on which a thread waits.

use hangprobe_model::{
    Activity, Connection, ConnectionState, Direction, FileKind, Liveness, Moment, Owner, ProcessId,
    Resource, ThreadId, ThreadSummary, Transfer,
};

use super::Words;
use crate::labels::{count, duration, program, some_of};

/// Of connections, and of the processes at the other end of one.
const MAX_LISTED: usize = 3;

impl Words<'_> {
    /// A sentence for each fact.
    pub(super) fn of_connections(&self, thread: ThreadId, summary: &ThreadSummary) -> Vec<String> {
        if let Some(transfer) = summary.details.transfer {
            return vec![of_transfer(transfer, &summary.details.connections)];
        }
        match summary.activity {
            Activity::Waits(Resource::Clients) => Vec::from_iter(self.of_clients(thread, summary)),
            Activity::Waits(_) => {
                let awaited: Vec<_> = summary.awaited_connections().take(MAX_LISTED).collect();
                let mut sentences = Vec::new();
                for connection in &awaited {
                    sentences.extend(self.of_state(thread, connection));
                    sentences.extend(self.of_peer(thread, summary, connection));
                }
                sentences.extend(of_timeout(summary, &awaited));
                sentences
            }
            _ => Vec::new(),
        }
    }

    /// Such as `47 min`.
    pub(super) fn age(&self, thread: ThreadId, moment: Moment) -> Option<String> {
        Some(duration(
            moment.age_at(self.recording.process_of(thread).last_time?),
        ))
    }

    fn of_clients(&self, thread: ThreadId, summary: &ThreadSummary) -> Option<String> {
        let unanswered: Vec<_> = summary.unanswered_clients().collect();
        let oldest = unanswered
            .iter()
            .min_by_key(|client| client.last_received)?;
        let (who, age) = (
            oldest.ends?.remote,
            self.age(thread, oldest.last_received?)?,
        );
        Some(match unanswered.len() {
            1 => format!("The client at {who} sent data {age} ago, and has had nothing back."),
            number => format!(
                "At least {number} clients have sent data and had nothing back, the one at {who} for {age}."
            ),
        })
    }

    fn of_state(&self, thread: ThreadId, connection: &Connection) -> Option<String> {
        let peer = peer_name(connection);
        let age = |moment: Option<Moment>| self.age(thread, moment?);
        let unread = connection.unread.filter(|&bytes| bytes > 0).map(size);
        let has_sent = connection.has_sent();
        // The kernel's clock ticks too slowly to order a request and a prompt reply.
        let may_have_reply =
            connection.has_received() && connection.last_received >= connection.last_sent;
        Some(match (connection.state, connection.direction) {
            (ConnectionState::Connecting, _) => {
                format!("Its request to connect to {peer} has had no answer.")
            }
            (ConnectionState::Unopened, Some(Direction::Write)) => {
                format!(
                    "It is opening the FIFO {peer} to write, and no process has opened it to read."
                )
            }
            (ConnectionState::Unopened, _) => {
                format!(
                    "It is opening the FIFO {peer} to read, and no process has opened it to write."
                )
            }
            _ if connection.file.kind == FileKind::Pipe => {
                format!(
                    "Nothing has been written to {peer} for {}.",
                    age(connection.last_received)?
                )
            }
            _ if connection.retransmits => format!(
                "The host at {peer} has not acknowledged the last {} sent to it, and the kernel keeps trying.",
                unread?
            ),
            (ConnectionState::Unaccepted, _) => {
                match age(connection.last_sent).filter(|_| has_sent) {
                    Some(age) => format!(
                        "It sent data to {peer} {age} ago and has had no reply: the connection was never accepted."
                    ),
                    None => format!("Its connection to {peer} was never accepted."),
                }
            }
            _ if unread.is_some() => match (age(connection.last_sent), unread?) {
                (Some(age), unread) => format!(
                    "It last got data out to {peer} {age} ago, and {unread} are still unread."
                ),
                (None, unread) => format!("Of what it sent to {peer}, {unread} are still unread."),
            },
            _ if may_have_reply => format!(
                "The last byte from {peer} came {} ago, after {} in all.",
                age(connection.last_received)?,
                size(connection.traffic?.received)
            ),
            _ if has_sent => format!(
                "It sent data to {peer} {} ago, and has had no reply.",
                age(connection.last_sent)?
            ),
            _ => format!(
                "Nothing has gone either way since it connected to {peer}, {} ago.",
                age(connection.last_received)?
            ),
        })
    }

    fn of_peer(
        &self,
        thread: ThreadId,
        summary: &ThreadSummary,
        connection: &Connection,
    ) -> Option<String> {
        if summary.details.counterpart.is_some() {
            let verb = if connection.direction == Some(Direction::Write) {
                "write"
            } else {
                "read"
            };
            let hope = match self.diagnosis[thread].liveness {
                Liveness::Deadlocked => "",
                _ => " A timeout, a signal or another thread might still end that.",
            };
            return Some(format!("Both ends of the connection wait to {verb}.{hope}"));
        }
        // Every worker of a pool has the pipe of its results, which says nothing.
        if summary.owned.is_some() || summary.activity == Activity::Waits(Resource::Processes) {
            return None;
        }
        let names: Vec<_> = match &connection.peers {
            Some(peers) => {
                // A child that was forked has its parent's listener, and has no thought of using it.
                let parent = self.recording.process_of(thread).info.parent_pid;
                let is_inherited = connection.state != ConnectionState::Open
                    && self.recording.process_of(thread).info.fork.is_some();
                let from_parent = peers
                    .iter()
                    .find(|peer| is_inherited && peer.pid() == parent);
                let peers = from_parent.map_or(&peers[..], std::slice::from_ref);
                peers
                    .iter()
                    .filter_map(|peer| self.other_process(thread, peer, peers.len() == 1))
                    .collect()
            }
            None if summary.details.connections.len() == 1 => {
                let peers = &summary.details.peers;
                peers
                    .iter()
                    .map(|&peer| self.sampled_process(thread, peer, peers.len() == 1))
                    .collect()
            }
            None => return None,
        };
        let names = some_of(names, MAX_LISTED);
        match connection.state {
            _ if names.is_empty() => None,
            ConnectionState::Open => Some(format!("At the other end is {names}.")),
            ConnectionState::Connecting => Some(format!(
                "The queue of the listener there is full. It belongs to {names}."
            )),
            _ => Some(format!("The listener there belongs to {names}.")),
        }
    }

    /// Such as `redis-server (pid 4242), which was not sampled`. With `in_full`, it says what a sampled one does.
    pub(super) fn other_process(
        &self,
        waiter: ThreadId,
        owner: &Owner,
        in_full: bool,
    ) -> Option<String> {
        let Owner::Process { pid, program } = owner else {
            return None;
        };
        let host = &self.recording.process_of(waiter).info.host;
        let sampled = self.recording.processes.iter().position(|process| {
            process.info.pid == Some(*pid) && process.info.host == *host && !process.exited
        });
        Some(match sampled {
            Some(index) => self.sampled_process(waiter, ProcessId::from_index(index), in_full),
            None => format!("{program} (pid {pid}), which was not sampled"),
        })
    }

    fn sampled_process(&self, waiter: ThreadId, process: ProcessId, in_full: bool) -> String {
        if process == self.recording[waiter].info.process {
            return "this same process".to_owned();
        }
        let record = &self.recording[process];
        let mut name = self.program_and_pid(process);
        if let Some(host) = &record.info.host
            && record.info.host != self.recording.process_of(waiter).info.host
        {
            name = format!("{name} on {host}");
        }
        let threads = || record.live_threads.iter().copied();
        let works = |&thread: &ThreadId| {
            self.diagnosis[thread].role.background().is_none()
                && self
                    .summary(thread)
                    .is_some_and(|summary| summary.activity == Activity::Works)
        };
        // Of several threads of the user's, any may have the connection.
        let mut own = threads().filter(|&it| self.diagnosis[it].role.background().is_none());
        let only = own.next().filter(|_| own.next().is_none());
        match threads().find(works).or(only).filter(|_| in_full) {
            Some(thread) => format!("{name}, which is {}", self.doing(thread)),
            None => name,
        }
    }

    /// Such as `train.py (pid 4242)`.
    pub(super) fn program_and_pid(&self, process: ProcessId) -> String {
        let info = &self.recording[process].info;
        match (program(self.recording, process), info.pid) {
            (Some(name), Some(pid)) => format!("{name} (pid {pid})"),
            (Some(name), None) => name.to_owned(),
            (None, Some(pid)) => format!("pid {pid}"),
            (None, None) => "the process".to_owned(),
        }
    }

    /// `None` where the state of its connection calls for no advice of its own.
    pub(super) fn connection_advice(&self, thread: ThreadId) -> Option<&'static str> {
        let summary = self.summary(thread)?;
        let mut awaited = summary.awaited_connections();
        let (Some(only), None) = (awaited.next(), awaited.next()) else {
            return None;
        };
        let has_local_peer = only.peer_pids().next().is_some();
        let own_pid = self.recording.process_of(thread).info.pid;
        let is_own_server = has_local_peer
            && only.ends.is_some()
            && only.peer_pids().all(|pid| Some(pid) == own_pid);
        Some(match only.state {
            _ if summary.activity != Activity::Waits(Resource::Peer) => return None,
            _ if is_own_server => {
                "The request is to this same process. Check that the thread which is to serve it is free."
            }
            ConnectionState::Connecting | ConnectionState::Unaccepted if has_local_peer => {
                "Find out why the server does not call accept."
            }
            ConnectionState::Connecting => {
                "Check the address, that the host is up, and that no firewall drops the packets."
            }
            ConnectionState::Unopened => {
                "Start the process that is to open the other end, or check why it has not."
            }
            _ if only.retransmits => "Check that the host is up, and the network on the way to it.",
            _ if only.file.kind == FileKind::Socket
                && only.timed == Some(false)
                && only.ends.is_some() =>
            {
                "Look at the server's side of this request. With a timeout, a lost one would fail and not hang."
            }
            _ => return None,
        })
    }
}

/// An event loop's timeout is that of its next timer, and a runtime's is for its own questions.
fn of_timeout(summary: &ThreadSummary, awaited: &[&Connection]) -> Option<String> {
    let is_in_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
    let text = match awaited {
        [only]
            if only.file.kind == FileKind::Socket
                && !is_in_runtime
                && !summary.watches_several() =>
        {
            match (only.timed?, only.state) {
                (true, _) => "The wait has a timeout.",
                (false, ConnectionState::Connecting) => {
                    "The wait has no timeout but the kernel's own."
                }
                (false, _) => "The wait has no timeout.",
            }
        }
        _ => return None,
    };
    Some(text.to_owned())
}

fn of_transfer(Transfer { bytes, time }: Transfer, connections: &[Connection]) -> String {
    let (verb, way, amount) = if bytes.received > bytes.sent {
        ("received", "from", bytes.received)
    } else {
        ("sent", "to", bytes.sent)
    };
    let peers = connections
        .iter()
        .filter(|connection| connection.traffic.is_some());
    let peers = some_of(peers.map(peer_name), MAX_LISTED);
    let rate = size((amount as f64 / time.as_secs_f64()).ceil() as u64);
    format!(
        "It {verb} {} {way} {peers} in {}, or {rate} a second.",
        size(amount),
        duration(time)
    )
}

fn peer_name(connection: &Connection) -> String {
    match (connection.ends, &connection.peer_path) {
        (Some(ends), _) => ends.remote.to_string(),
        (None, Some(path)) => path.to_string(),
        (None, None) => connection.file.name.to_string(),
    }
}

pub(super) fn size(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => count(bytes as usize, "byte"),
    }
}
