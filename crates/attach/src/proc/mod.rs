//! The files of /proc, as plain data.

mod cgroup;
mod dir;
mod maps;
mod task;

pub(crate) use cgroup::is_frozen;
pub(crate) use dir::{ProcDir, field, numbered_entries};
pub(crate) use maps::parse_maps;
pub use task::reserve_files;
pub(crate) use task::{SleepPoint, Status, SyscallStatus, Task, Totals};
