//! The actor for which `ray.get` waits. An object's id starts with that of its task, which ends with that of its actor.

use std::ops::Range;
use std::sync::Arc;

use hangprobe_model::{ActorCall, Frame, Memory};
use hangprobe_python::{Object, Objects, ThreadStack};

const WORKER: &str = "ray/_private/worker.py";
/// Cython's table of methods and a cached hash come before the bytes of an id.
const ID_OFFSET: u64 = 16;
const OBJECT_ID_BYTES: usize = 28;
const ACTOR_IN_OBJECT_ID: Range<usize> = 8..24;
/// The rest of an actor's id is that of its job. For a task of no actor, these have all bits set.
const UNIQUE_BYTES: usize = 12;
const MAX_OBJECTS: usize = 64;

/// Only a wait for a task's end goes through this function. One for an object's transfer does not.
pub(crate) fn awaits_ray_task(frame: &Frame) -> bool {
    (frame.function.as_deref()).is_some_and(|name| name.starts_with("ray::core::GetRequest::Wait"))
}

pub(crate) fn read_actor_call(
    objects: &Objects,
    stack: &ThreadStack,
    memory: &dyn Memory,
) -> Option<ActorCall> {
    let frame = (objects.frames(stack).next()).filter(|it| it.is(WORKER, "get_objects"))?;
    frame.local("timeout")?.is_none().then_some(())?;
    let id = |object: Object, class: &str, length: usize| {
        let mut bytes = vec![0; length];
        // The module in the class's name differs between versions.
        object
            .type_name()
            .filter(|name| name.starts_with("ray.") && name.ends_with(class))?;
        memory.read_exact(object.body() + ID_OFFSET, &mut bytes)?;
        Some(bytes)
    };
    let references = frame.local("object_refs")?;
    (references.length()? <= MAX_OBJECTS as u64).then_some(())?;
    let ids = (references.elements(MAX_OBJECTS)?.into_iter())
        .map(|reference| id(reference, ".ObjectRef", OBJECT_ID_BYTES))
        .collect::<Option<Vec<_>>>()?;
    let callee = &ids.first()?[ACTOR_IN_OBJECT_ID];
    // Of several actors, it is not known which have answered.
    let is_one_actor = ids.iter().all(|id| id[ACTOR_IN_OBJECT_ID] == *callee)
        && callee[..UNIQUE_BYTES].iter().any(|&byte| byte != callee[0]);
    let caller = || match frame.local("self")?.attribute("actors")?.items()?[..] {
        [(key, _)] => id(key, ".ActorID", callee.len()),
        _ => None,
    };
    is_one_actor.then(|| ActorCall {
        object: hexadecimal(&ids[0]),
        callee: hexadecimal(callee),
        caller: caller().as_deref().map(hexadecimal),
    })
}

fn hexadecimal(bytes: &[u8]) -> Arc<str> {
    String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into()
}
