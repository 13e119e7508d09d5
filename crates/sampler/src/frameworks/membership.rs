//! The rank that a program gave to PyTorch or JAX as an argument, and that no variable of its environment has.

use hangprobe_model::{Maps, Memory};
use hangprobe_python::{Interpreter, Object, Objects};
use hangprobe_symbols::AddressSpace;

use super::group::Group;
use super::read_rendezvous;
use crate::python::find_eval_function;

/// The rank and the job's size. `pid` is the process's own for itself.
pub fn framework_rank(
    space: &mut AddressSpace,
    maps: &Maps,
    memory: &dyn Memory,
    pid: u32,
) -> Option<(u32, u32)> {
    let (code, _) = find_eval_function(space, maps)?;
    let mut interpreter =
        Interpreter::open(|name| space.symbol_address(code, name), pid, memory).ok()?;
    interpreter.refresh(memory);
    let main = interpreter.read_thread(pid, memory).ok().flatten();
    let objects = interpreter.objects(memory);
    let joining = || {
        let (rendezvous, rank) = read_rendezvous(&objects, main.as_ref()?)?;
        rank.zip(rendezvous.size)
    };
    of_torch(&objects, memory)
        .or_else(|| of_jax(&objects))
        .or_else(joining)
}

fn of_torch(objects: &Objects, memory: &dyn Memory) -> Option<(u32, u32)> {
    let module = objects.module("torch.distributed.distributed_c10d")?;
    let world = module.attribute("_world")?.attribute("_default_pg")?;
    let group = Group::read(world, |name| module.attribute(name), memory)?;
    Some((group.native?.rank, group.members.len() as u32))
}

fn of_jax(objects: &Objects) -> Option<(u32, u32)> {
    let state = objects
        .module("jax._src.distributed")?
        .attribute("global_state")?;
    let number = |name| state.attribute(name).and_then(Object::int)?.try_into().ok();
    number("process_id").zip(number("num_processes"))
}
