//! The files of /proc, as plain data.

mod cgroup;
mod dir;
mod maps;
mod task;

pub(crate) use cgroup::is_frozen;
pub(crate) use dir::{ProcDir, field, numbered_entries};
pub use dir::{is_gone, list_numbers, status_field};
pub(crate) use maps::parse_maps;
pub(crate) use task::{SleepPoint, Status, SyscallStatus, Task, Totals};
