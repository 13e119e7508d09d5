//! Links a wait on sockets or pipes to the sampled processes at their other ends.

use hangprobe_model::{Connection, Liveness, ProcessId, SocketRole, ThreadId, ThreadSummary};

use super::{Linker, Set};
use crate::details::serves_others;
use crate::graph::search::Link;

impl Linker<'_> {
    /// False if no peer was sampled.
    pub(super) fn link_connections(&mut self, thread: ThreadId, summary: &ThreadSummary) -> bool {
        let (facts, node, details) = (self.facts, thread.index(), &summary.details);
        if details.peers.is_empty() {
            return false;
        }
        let process = facts.process_of(thread);
        let is_in_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
        let mut may_be_relayed = is_in_runtime || summary.watches_several();
        for &peer in &details.peers {
            let is_server = peer != process && serves_others(facts, peer);
            let link = if is_server && facts.recording[peer].info.is_outside_job() {
                Link::AwaitsAmongOthers
            } else {
                Link::AwaitsForClient
            };
            self.graph.link(node, self.set(Set::Workers, peer), link);
            // A runtime's own thread may be the one that serves the connection.
            self.graph
                .link(node, self.set(Set::Threads, peer), Link::Unlikely);
            may_be_relayed |= is_server;
        }
        if may_be_relayed {
            self.graph.link(node, self.everyone(), Link::Progress);
        }
        // A client that was suspended, or hangs, is no reason to end the server.
        let is_accepted = |it: &Connection| it.file.socket == Some(SocketRole::Accepted);
        let serves_stranger = details.connections.iter().any(is_accepted)
            && (details.peers.iter()).any(|&peer| facts.recording[peer].info.is_outside_job());
        if is_in_runtime || serves_stranger || !self.is_only_for_peers(thread, summary) {
            self.graph.raise(node, Liveness::Pending);
        } else if details.peer_thread.is_none() {
            self.graph.raise(node, Liveness::Dead);
        }
        self.graph
            .link(node, self.set(Set::Family, process), Link::Beside);
        self.link_to_server_above(thread);
        self.owners
            .insert(thread, Vec::from_iter(details.peer_thread));
        true
    }

    /// Whether nothing could end the wait but the threads of the peers that were sampled.
    fn is_only_for_peers(&self, thread: ThreadId, summary: &ThreadSummary) -> bool {
        let (facts, details) = (self.facts, &summary.details);
        let [connection] = &details.connections[..] else {
            return false;
        };
        let are_all_sampled = match &connection.peers {
            Some(peers) => peers.len() == details.peers.len(),
            // Between nodes, data may be on its way for as long as the network loses it.
            None => {
                let theirs = details.counterpart.and_then(|other| facts.summary(other));
                let is_settled = |summary: &ThreadSummary| {
                    let mut connections = summary.details.connections.iter();
                    connections
                        .all(|connection| !connection.retransmits && connection.unread == Some(0))
                };
                facts.recording.whole_job && is_settled(summary) && theirs.is_some_and(is_settled)
            }
        };
        let handles_signals = |&peer: &ProcessId| {
            facts
                .main_thread(peer)
                .is_none_or(|main| self.handles_signals(main))
        };
        let is_fifo = connection.file.name.starts_with('/');
        let never_woke = !summary.woke && summary.has_counters;
        let may_end_by_itself =
            connection.timed != Some(false) || connection.retransmits || summary.watches_several();
        are_all_sampled
            && never_woke
            && !may_end_by_itself
            && !is_fifo
            && !self.handles_signals(thread)
            && !details.peers.iter().any(handles_signals)
    }
}
