//! The group, the peer and the sequence number of a call to torch.distributed.

use std::sync::Arc;

use hangprobe_model::{Frame, Memory, Operation, OperationKind, Pattern, RankCall};
use hangprobe_python::{Object, Objects, ThreadStack};

use super::group::Group;
use super::{C10D, Counters};

/// No rank returns from these before all have come.
const SYNCHRONIZING: [&str; 12] = [
    "all_reduce",
    "all_reduce_coalesced",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_single",
    "all_gather_coalesced",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "reduce_scatter_single",
    "barrier",
    "monitored_barrier",
    "_all_gather_base",
];
/// The others, with the argument that names the root or the peer. Parts of an all-to-all may be empty.
const DIRECTED: [(&str, Option<&str>); 8] = [
    ("broadcast", Some("src")),
    ("scatter", Some("src")),
    ("reduce", Some("dst")),
    ("gather", Some("dst")),
    ("send", Some("dst")),
    ("recv", Some("src")),
    ("all_to_all", None),
    ("all_to_all_single", None),
];

fn is_known(function: &str) -> bool {
    SYNCHRONIZING.contains(&function) || DIRECTED.iter().any(|known| known.0 == function)
}

pub(crate) fn is_torch_call(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(is_known)
        && frame
            .file
            .as_deref()
            .is_some_and(|file| file.ends_with(C10D))
}

pub(crate) fn read_call(
    objects: &Objects,
    stack: &ThreadStack,
    counters: &Counters,
    memory: &dyn Memory,
) -> Option<RankCall> {
    let frame =
        (objects.frames(stack)).find(|frame| frame.is_in(C10D) && is_known(frame.function()))?;
    let (function, table) = (frame.function(), |name: &str| frame.global(name));
    let object = match frame.local("group")? {
        none if none.is_none() => table("_world")?.attribute("_default_pg")?,
        group => group,
    };
    let group = Group::read(object, table, memory)?;
    // Such as `cpu:gloo,cuda:nccl`.
    let config = table("_pg_backend_config")?.item_for(object)?.string()?;
    let backends = || config.split(',').filter_map(|pair| pair.rsplit(':').next());
    let on_device = !backends().all(|backend| matches!(backend, "gloo" | "mpi"));
    let has_one_backend = backends().all(|backend| Some(backend) == backends().next());

    let named = DIRECTED
        .iter()
        .find(|known| known.0 == function)
        .and_then(|known| known.1);
    let other = named.and_then(|name| other_rank(|name| frame.local(name), name, &group));
    let mut operation = Operation::new(match function {
        "send" => OperationKind::Send,
        "recv" => OperationKind::Receive,
        name => OperationKind::Collective {
            name: name.into(),
            synchronizes: SYNCHRONIZING.contains(&name),
        },
    });
    if let OperationKind::Collective { .. } = operation.kind {
        operation.root = other.and_then(|root| match root {
            Pattern::Is(rank) => Some(rank),
            Pattern::Any => None,
        });
        let native = group.native.as_ref().filter(|_| has_one_backend);
        operation.sequence = native.and_then(|native| counters.read(native.tables, memory));
    } else {
        operation.peer = other;
        // NCCL has no tags.
        let tag = frame
            .local("tag")
            .and_then(Object::int)
            .filter(|_| !on_device);
        operation.tag = tag.and_then(|tag| tag.try_into().ok()).map(Pattern::Is);
    }
    operation.communicator = Some(Arc::new(group.describe()?));
    Some(RankCall {
        operations: vec![operation],
        on_device,
        ..RankCall::default()
    })
}

/// It is given as `src`, in the job's numbers, or as `group_src`, in the group's. With neither, it is any rank.
fn other_rank<'a>(
    local: impl Fn(&str) -> Option<Object<'a>>,
    name: &str,
    group: &Group,
) -> Option<Pattern<u32>> {
    let number = |object: Object| u32::try_from(object.int()?).ok();
    let (global, in_group) = (local(name)?, local(&format!("group_{name}")));
    let rank = match in_group.filter(|object| !object.is_none()) {
        Some(in_group) => group.global_rank(number(in_group)?)?,
        None if global.is_none() => return Some(Pattern::Any),
        None => number(global)?,
    };
    group
        .members
        .iter()
        .any(|member| member.0 == rank)
        .then_some(Pattern::Is(rank))
}
