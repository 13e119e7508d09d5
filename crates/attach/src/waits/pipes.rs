//! Finds who has the other end of a pipe.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::{OpenFile, Wait, WaitKind};
use rustc_hash::FxHashMap;

use super::process_owner;
use crate::proc::{ProcDir, numbered_entries};

/// Every open file on the machine has to be looked at, so one survey serves all processes, and for a while.
static SURVEY: Mutex<Option<Survey>> = Mutex::new(None);
const MIN_AGE: Duration = Duration::from_secs(1);
const AGE_PER_COST: u32 = 500;

struct Survey {
    /// Pids and descriptors, by the name of a pipe or of what may be a FIFO.
    holders: FxHashMap<PathBuf, Vec<(u32, u32)>>,
    expiry: Instant,
}

impl Survey {
    fn take() -> Self {
        let (start, mut holders) = (Instant::now(), FxHashMap::<_, Vec<_>>::default());
        for pid in numbered_entries("/proc")
            .into_iter()
            .filter(|&pid| pid != std::process::id())
        {
            for descriptor in numbered_entries(format!("/proc/{pid}/fd")) {
                if let Ok(name) = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")) {
                    holders.entry(name).or_default().push((pid, descriptor));
                }
            }
        }
        Self {
            holders,
            expiry: Instant::now() + MIN_AGE.max(start.elapsed().min(MIN_AGE / 10) * AGE_PER_COST),
        }
    }
}

pub(super) fn wait(
    process: &ProcDir,
    descriptor: i32,
    file: &OpenFile,
    reads: bool,
) -> Option<Wait> {
    let name = process
        .link(&process.shared(&format!("fd/{descriptor}")))
        .ok()?;
    let mut survey = SURVEY.lock().unwrap_or_else(PoisonError::into_inner);
    survey.take_if(|survey| survey.expiry < Instant::now());
    let holders = survey.get_or_insert_with(Survey::take).holders.get(&name);

    // The permissions of a descriptor's link say which way it is open.
    let other_way = if reads { 0o200 } else { 0o400 };
    let has_other_end = |&(pid, descriptor): &(u32, u32)| {
        let link = format!("/proc/{pid}/fd/{descriptor}");
        let is_open = fs::symlink_metadata(&link)
            .is_ok_and(|link| link.permissions().mode() & other_way != 0);
        (is_open && fs::read_link(link).is_ok_and(|now| now == name)).then_some(pid)
    };
    let mut pids: Vec<_> = holders
        .into_iter()
        .flatten()
        .filter_map(has_other_end)
        .collect();
    pids.dedup();
    Some(Wait {
        kind: if reads {
            WaitKind::PipeRead
        } else {
            WaitKind::PipeWrite
        },
        object: Some(file.name.clone()),
        owners: pids.into_iter().filter_map(process_owner).collect(),
    })
}
