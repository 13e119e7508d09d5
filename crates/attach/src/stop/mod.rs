//! Stops threads with ptrace, for as long as it takes to copy them.

mod signals;
mod tracee;
mod tracer;

pub(crate) use tracee::Stopped;
pub(crate) use tracer::Tracer;
