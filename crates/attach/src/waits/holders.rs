//! Finds the processes that have a pipe, a socket or a file open.

use std::fs;
use std::hash::BuildHasher;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::{Direction, Owner};
use rustc_hash::FxBuildHasher;

use super::process_owner;
use crate::proc::{list_numbers, numbered_entries};

/// Every open file on the machine has to be looked at, so one survey serves all processes, and for a while.
static SURVEY: Mutex<Option<Survey>> = Mutex::new(None);
const MIN_AGE: Duration = Duration::from_secs(1);
const AGE_PER_COST: u32 = 500;

struct Survey {
    /// The hash of a file's name, a pid and a descriptor, in order.
    entries: Vec<(u64, u32, u32)>,
    expiry: Instant,
}

impl Survey {
    fn take() -> Self {
        let (start, mut entries) = (Instant::now(), Vec::new());
        for pid in numbered_entries("/proc")
            .into_iter()
            .filter(|&pid| pid != std::process::id())
        {
            for descriptor in numbered_entries(format!("/proc/{pid}/fd")) {
                if let Ok(name) = fs::read_link(link(pid, descriptor)) {
                    entries.push((FxBuildHasher.hash_one(name.as_path()), pid, descriptor));
                }
            }
        }
        entries.sort_unstable();
        Self {
            entries,
            expiry: Instant::now() + MIN_AGE.max(start.elapsed().min(MIN_AGE / 10) * AGE_PER_COST),
        }
    }
}

fn link(pid: u32, descriptor: u32) -> String {
    format!("/proc/{pid}/fd/{descriptor}")
}

/// The permissions of a descriptor's link say which way it is open.
pub(super) fn is_open_to(link: impl AsRef<Path>, direction: Direction) -> bool {
    let bit = match direction {
        Direction::Read => 0o400,
        Direction::Write => 0o200,
    };
    fs::symlink_metadata(link).is_ok_and(|link| link.permissions().mode() & bit != 0)
}

/// Those with a descriptor whose link reads `name`, and which is open that way if a `direction` is given.
pub(super) fn of(name: &Path, direction: Option<Direction>) -> Vec<Owner> {
    let mut survey = SURVEY.lock().unwrap_or_else(PoisonError::into_inner);
    survey.take_if(|survey| survey.expiry < Instant::now());
    let entries = &survey.get_or_insert_with(Survey::take).entries;
    let hash = FxBuildHasher.hash_one(name);
    let first = entries.partition_point(|entry| entry.0 < hash);
    let still_has_it = |&(_, pid, descriptor): &(u64, u32, u32)| {
        let link = link(pid, descriptor);
        let is_open = direction.is_none_or(|direction| is_open_to(&link, direction));
        (is_open && fs::read_link(link).is_ok_and(|now| now == name)).then_some(pid)
    };
    let candidates = entries[first..].iter().take_while(|entry| entry.0 == hash);
    let mut pids: Vec<_> = candidates.filter_map(still_has_it).collect();
    pids.dedup();
    pids.into_iter().filter_map(process_owner).collect()
}

/// Whether it has a file open of the same name, which in a container may be in another directory. `None` for a process
/// whose files we may not see.
pub(super) fn has_open(pid: u32, path: &Path) -> Option<bool> {
    let descriptors = list_numbers(format!("/proc/{pid}/fd")).ok()?;
    let mut names = (descriptors.into_iter()).flat_map(|number| fs::read_link(link(pid, number)));
    Some(names.any(|name| name.file_name() == path.file_name()))
}
