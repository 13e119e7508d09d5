//! What PyTorch, JAX and Ray know of a job, read from their Python objects.

mod counter;
mod group;
mod membership;
mod ray;
mod rendezvous;
mod torch_call;
mod torch_work;

pub(crate) use counter::Counters;
pub use membership::framework_rank;
pub(crate) use ray::{awaits_ray_task, read_actor_call};
pub(crate) use rendezvous::{is_rendezvous, read_rendezvous};
pub(crate) use torch_call::{is_torch_call, read_call};
pub(crate) use torch_work::{Waiter, read_work};

const C10D: &str = "distributed/distributed_c10d.py";
