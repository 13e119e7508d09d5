//! The files of /proc, as plain data.

mod cgroup;
mod dir;
mod maps;
mod task;

pub(crate) use cgroup::is_frozen;
pub(crate) use dir::{ProcDir, field, is_gone, list_numbers, numbered_entries};
pub(crate) use maps::parse_maps;
pub(crate) use task::{SleepPoint, Status, SyscallStatus, Task, Totals};
