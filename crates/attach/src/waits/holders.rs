//! Finds the processes that have a pipe, a socket or a file open.

use std::fs;
use std::hash::BuildHasher;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::{Direction, Owner};
use nix::fcntl::readlinkat;
use rustc_hash::FxBuildHasher;

use super::process_owner;
use crate::CpuTimer;
use crate::descriptors::retry_while_out_of_files;
use crate::proc::{list_numbers, numbered_entries};

/// Every open file on the machine has to be looked at, so one survey serves all processes, and for a while.
static SURVEY: Mutex<Option<Survey>> = Mutex::new(None);
const MIN_AGE: Duration = Duration::from_secs(1);
const AGE_PER_COST: u32 = 500;

/// The hash of a file's name, a pid and a descriptor.
type Entry = (u64, u32, u32);

struct Survey {
    /// In order.
    entries: Vec<Entry>,
    expiry: Instant,
}

impl Survey {
    fn take() -> Self {
        let (timer, mut entries) = (CpuTimer::start(), Vec::new());
        for pid in numbered_entries("/proc")
            .into_iter()
            .filter(|&pid| pid != std::process::id())
        {
            // From the directory on, a link is found in a third of the steps.
            let path = format!("/proc/{pid}/fd");
            let Ok(directory) = retry_while_out_of_files(|| fs::File::open(&path)) else {
                continue;
            };
            for descriptor in numbered_entries(path) {
                if let Ok(name) = readlinkat(&directory, &*descriptor.to_string()) {
                    entries.push((FxBuildHasher.hash_one(Path::new(&name)), pid, descriptor));
                }
            }
        }
        entries.sort_unstable();
        Self {
            entries,
            expiry: Instant::now() + MIN_AGE.max(timer.used().min(MIN_AGE / 10) * AGE_PER_COST),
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

/// Begins the first survey in the background.
pub(super) fn survey_ahead() {
    static BEGUN: Once = Once::new();
    BEGUN.call_once(|| {
        let thread = std::thread::Builder::new().name("survey".into());
        thread.spawn(|| with_survey(|_| ())).ok();
    });
}

/// Gives `search` a survey that is recent enough.
fn with_survey<T>(search: impl FnOnce(&[Entry]) -> T) -> T {
    let mut survey = SURVEY.lock().unwrap_or_else(PoisonError::into_inner);
    survey.take_if(|survey| survey.expiry < Instant::now());
    search(&survey.get_or_insert_with(Survey::take).entries)
}

/// Those with a descriptor whose link reads `name`, and which is open that way if a `direction` is given.
pub(super) fn of(name: &Path, direction: Option<Direction>) -> Vec<Owner> {
    let hash = FxBuildHasher.hash_one(name);
    let candidates = with_survey(|entries| {
        let first = entries.partition_point(|entry| entry.0 < hash);
        entries[first..entries.partition_point(|entry| entry.0 <= hash)].to_vec()
    });
    let still_has_it = |(_, pid, descriptor): Entry| {
        let link = link(pid, descriptor);
        let is_open = direction.is_none_or(|direction| is_open_to(&link, direction));
        (is_open && fs::read_link(link).is_ok_and(|now| now == name)).then_some(pid)
    };
    let mut pids: Vec<_> = candidates.into_iter().filter_map(still_has_it).collect();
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
