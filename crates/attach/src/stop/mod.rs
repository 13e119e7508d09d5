//! Stops threads with ptrace, for as long as it takes to copy them.

mod restart;
mod signals;
mod tracee;
mod tracer;

pub(crate) use signals::Hold;
pub use signals::is_ignored;
pub(crate) use tracee::Stopped;
pub(crate) use tracer::{Order, Tracer};
