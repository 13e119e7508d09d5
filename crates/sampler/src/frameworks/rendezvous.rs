//! Where a thread waits for the other members of its job to join.

use std::sync::Arc;

use hangprobe_model::{Frame, Rendezvous};
use hangprobe_python::{Object, Objects, ThreadStack};

use super::C10D;

const STORE: (&str, &str) = ("distributed/rendezvous.py", "_create_c10d_store");
const INIT: (&str, &str) = (C10D, "init_process_group");
const ELASTIC: (&str, &str) = ("agent/server/api.py", "_rendezvous");
const ELASTIC_STORE: (&str, &str) = ("rendezvous/c10d_rendezvous_backend.py", "_create_tcp_store");
const JAX: (&str, &str) = ("jax/_src/distributed.py", "initialize");
/// The frame further out that has the settings of an elastic job.
const AGENT: (&str, &str) = ("launcher/api.py", "launch_agent");

const MAX_NODES: usize = 1024;

pub(crate) fn is_rendezvous(frame: &Frame) -> bool {
    let Some((file, function)) = frame.file.as_deref().zip(frame.function.as_deref()) else {
        return false;
    };
    [STORE, INIT, ELASTIC, ELASTIC_STORE, JAX]
        .iter()
        .any(|known| function == known.1 && file.ends_with(known.0))
}

/// With the process's own rank, where it has one already.
pub(crate) fn read_rendezvous(
    objects: &Objects,
    stack: &ThreadStack,
) -> Option<(Rendezvous, Option<u32>)> {
    let frame = |(file, function)| objects.frames(stack).find(|it| it.is(file, function));
    let number = |object: Option<Object>| u32::try_from(object?.int()?).ok();
    let found = |address: String, size, rank| {
        let rendezvous = Rendezvous {
            address: without_secrets(&address).into(),
            size,
            ..Rendezvous::default()
        };
        (rendezvous, rank)
    };
    if let Some(store) = frame(STORE) {
        let address = format!(
            "{}:{}",
            store.local("hostname")?.string()?,
            store.local("port")?.int()?
        );
        return Some(found(
            address,
            number(store.local("world_size")),
            number(store.local("rank")),
        ));
    }
    if let Some(init) = frame(INIT) {
        let method = init.local("init_method")?.string()?;
        let address = match method.as_str() {
            "env://" => format!(
                "{}:{}",
                variable(objects, "MASTER_ADDR")?,
                variable(objects, "MASTER_PORT")?
            ),
            _ => method.split_once("://")?.1.to_owned(),
        };
        return Some(found(
            address,
            number(init.local("world_size")),
            number(init.local("rank")),
        ));
    }
    if let Some(state) = frame(JAX).and_then(|it| it.local("self")) {
        let address = state.attribute("coordinator_address")?.string()?;
        return Some(found(
            address,
            number(state.attribute("num_processes")),
            number(state.attribute("process_id")),
        ));
    }
    let config = frame(AGENT)?.local("config")?;
    let (mut rendezvous, _) = found(
        config.attribute("rdzv_endpoint")?.string()?,
        number(config.attribute("min_nodes")),
        None,
    );
    rendezvous.counts_nodes = true;
    let handler = frame(("rendezvous/dynamic_rendezvous.py", "next_rendezvous"))
        .and_then(|it| it.local("self"));
    rendezvous.nodes = handler.and_then(participants);
    Some((rendezvous, None))
}

fn participants(handler: Object) -> Option<Vec<Arc<str>>> {
    let state = handler.attribute("_state_holder")?.attribute("_state")?;
    let nodes = state
        .attribute("participants")?
        .items()
        .filter(|nodes| nodes.len() <= MAX_NODES)?;
    (nodes
        .into_iter()
        .map(|(node, _)| Some(node.attribute("addr")?.string()?.into())))
    .collect()
}

fn variable(objects: &Objects, name: &str) -> Option<String> {
    let entries = objects
        .module("os")?
        .attribute("environ")?
        .attribute("_data")?
        .items()?;
    let (_, value) = entries
        .into_iter()
        .find(|(key, _)| key.bytes().as_deref() == Some(name.as_bytes()))?;
    String::from_utf8(value.bytes()?).ok()
}

/// Leaves out a URL's user part and query.
fn without_secrets(address: &str) -> &str {
    let after_user = address.rsplit('@').next().unwrap_or(address);
    match address.split_once('?') {
        // Either the password has a `?` or the query has an `@`, so no part is sure to be harmless.
        Some((_, rest)) if rest.contains('@') => "an address that is not shown",
        _ => after_user.split('?').next().unwrap_or(after_user),
    }
}

#[test]
fn an_address_keeps_no_secret() {
    assert_eq!(without_secrets("user:word@host:1?token=x"), "host:1");
    for address in ["user:wo?rd@host:1", "host:1?token=wo@rd"] {
        assert_eq!(without_secrets(address), "an address that is not shown");
    }
}
