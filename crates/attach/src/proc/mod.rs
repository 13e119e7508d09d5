//! The files of /proc, as plain data.

mod cgroup;
mod dir;
mod kept_file;
mod map_query;
mod maps;
mod task;

pub(crate) use cgroup::{has_our_network_class, is_frozen, oom_kills};
pub(crate) use dir::{ProcDir, field, numbered_entries};
pub use dir::{is_gone, list_numbers, status_field};
pub(crate) use map_query::MapQuery;
pub(crate) use maps::parse_maps;
pub(crate) use task::{SleepPoint, Status, SyscallStatus, Task, Totals};

/// `PF_FORKNOEXEC`, among the flags in `stat`: the process still runs the copy of its parent that `fork` made.
pub(crate) const IS_COPY: u32 = 0x40;
