//! Which connections a thread waits on, and whether data moves over them.

use std::time::Duration;

use hangprobe_model::{
    Activity, Connection, Observation, Resource, SocketRole, ThreadId, ThreadSummary, Traffic,
    Transfer,
};
use rustc_hash::FxHashMap;

use super::{change, latest};
use crate::facts::Facts;

/// A transfer has this many times more bytes one way than the other. Heartbeats and polling go both ways.
const ONE_WAY: u64 = 8;
/// Among several connections, or inside a runtime, fewer bytes in a second may be status messages.
const LEAST_RATE: f64 = 1024.0;

pub(super) fn add(facts: &mut Facts, thread: ThreadId) {
    let Some(summary) = facts.summary(thread) else {
        return;
    };
    let Some(all) = latest(facts, thread, |seen| seen.connections.as_deref()) else {
        return;
    };
    // An event loop wakes itself through a pipe or a pair of sockets.
    let own_pid = facts.recording.process_of(thread).info.pid;
    let is_to_itself = |connection: &Connection| {
        let mut peers = connection.peer_pids().peekable();
        connection.ends.is_none() && peers.peek().is_some() && peers.all(|pid| Some(pid) == own_pid)
    };
    let mut connections = all.to_vec();
    if summary.watches_several() {
        connections.retain(|connection| !is_to_itself(connection));
    }
    let seen = facts.recent(thread);
    let transfer = moved(seen).filter(|moved| is_transfer(*moved, summary, &connections));
    let mut readings = seen.iter().filter_map(|seen| seen.connections.as_deref());
    let is_unacknowledged = !summary.woke
        && moved(seen).is_none()
        && readings.all(|reading| matches!(reading, [only] if only.retransmits));
    change(facts, thread, |summary| {
        let waits_on_them = matches!(
            summary.activity,
            Activity::Waits(Resource::Peer | Resource::Clients)
        );
        if transfer.is_some() && waits_on_them {
            (summary.activity, summary.quiet_for) =
                (Activity::Advances, Some(Duration::ZERO.into()));
        }
        summary.details.connections = connections;
        summary.details.transfer = transfer;
        summary.details.is_unacknowledged = is_unacknowledged;
    });
}

/// `None` if nothing did.
fn moved(seen: &[Observation]) -> Option<Transfer> {
    let (mut by_name, mut bytes, mut times) = (FxHashMap::default(), Traffic::default(), None);
    for seen in seen {
        for connection in seen.connections.as_deref().unwrap_or_default() {
            let Some(now) = connection.traffic else {
                continue;
            };
            let backlog = (seen.counters(), connection.unread);
            let earlier = by_name.insert(&connection.file.name, (now, backlog));
            let (before, earlier_backlog) = earlier.unwrap_or((now, backlog));
            let gain = |now: u64, before| now.saturating_sub(before);
            bytes.received = bytes
                .received
                .saturating_add(gain(now.received, before.received));
            // If nothing was written and nothing read, bytes only went from one kernel buffer to the other.
            if backlog != earlier_backlog || connection.unread.is_none_or(|unread| unread == 0) {
                bytes.sent = bytes.sent.saturating_add(gain(now.sent, before.sent));
            }
            times = Some((times.map_or(seen.since(), |(first, _)| first), seen.until()));
        }
    }
    let (first, last) = times?;
    let time = last?.saturating_sub(first?);
    (bytes != Traffic::default() && !time.is_zero()).then_some(Transfer { bytes, time })
}

fn is_transfer(moved: Transfer, summary: &ThreadSummary, connections: &[Connection]) -> bool {
    let Traffic { received, sent } = moved.bytes;
    let (more, less) = (received.max(sent), received.min(sent));
    let is_plain = summary.wait.as_ref().is_none_or(|wait| !wait.is_runtime);
    let mut tcp = connections
        .iter()
        .filter(|connection| connection.traffic.is_some());
    let is_the_one_awaited = match (tcp.next(), tcp.next()) {
        (Some(_), None) if !summary.watches_several() => true,
        // What an event loop only sends may be its log.
        (Some(only), None) => {
            only.file.socket == Some(SocketRole::Connected)
                && summary.activity != Activity::Waits(Resource::Clients)
                && received > sent
        }
        _ => false,
    };
    more / ONE_WAY >= less
        && (is_plain && is_the_one_awaited || more as f64 >= LEAST_RATE * moved.time.as_secs_f64())
}
