//! `/proc/locks` lists each lock, and under the same number those who wait for it.

use std::fs;
use std::path::Path;

use hangprobe_model::{OpenFile, Owner, Wait, WaitKind};
use rustc_hash::FxHashMap;

use super::{holders, process_owner};
use crate::Call;
use crate::proc::{ProcDir, field, numbered_entries};

pub(super) fn is_awaited_by(call: &Call) -> bool {
    call.name() == "flock"
        || [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(call.arguments[1] as i32))
}

/// One reading of the table.
pub(super) struct FileLocks {
    table: String,
    owners_by_inode: FxHashMap<Option<String>, Vec<Owner>>,
}

impl FileLocks {
    pub fn read() -> Self {
        Self {
            table: fs::read_to_string("/proc/locks").unwrap_or_default(),
            owners_by_inode: FxHashMap::default(),
        }
    }

    pub fn wait(&mut self, process: &ProcDir, descriptor: i32, file: &OpenFile) -> Option<Wait> {
        let info = process
            .text(&process.shared(&format!("fdinfo/{descriptor}")))
            .ok()?;
        let inode = field(&info, "ino");
        let locks = || self.table.lines().filter_map(Lock::parse);
        let is_ours = |lock: &Lock| {
            let same_file = inode.map(|inode| lock.file.rsplit(':').next() == Some(inode));
            lock.waits
                && same_file.unwrap_or(lock.pid.is_some())
                && lock.pid.is_none_or(|pid| pid == process.pid())
        };
        let owners = self
            .owners_by_inode
            .entry(inode.map(str::to_owned))
            .or_insert_with(|| {
                let ours = locks().find(is_ours);
                let held = ours.and_then(|ours| {
                    locks().find(|lock| lock.number == ours.number && !lock.waits)
                });
                held.iter()
                    .flat_map(holders)
                    .filter_map(process_owner)
                    .collect()
            });
        Some(Wait {
            kind: WaitKind::FileLock,
            object: Some(file.name.clone()),
            owners: owners.clone(),
        })
    }

    /// Those who have a lock on the file with that inode, and have it open as `path`.
    pub fn holders_of(&self, inode: u64, path: &Path) -> Vec<u32> {
        let inode = inode.to_string();
        let locks = self.table.lines().filter_map(Lock::parse);
        let held = locks.filter(|lock| !lock.waits && lock.file.rsplit(':').next() == Some(&inode));
        // The table's device numbers are not those of `stat` on every file system, so the path tells files apart.
        let has_open = |&pid: &u32| holders::has_open(pid, path).unwrap_or(true);
        held.flat_map(|lock| holders(&lock))
            .filter(has_open)
            .collect()
    }
}

/// The table names the process that took the lock. All but POSIX locks belong to an open file, which that process may
/// have passed on and closed.
fn holders(lock: &Lock) -> Vec<u32> {
    let taker = lock.pid.filter(|&pid| process_owner(pid).is_some());
    let taker_has_it = taker.and_then(|pid| {
        if lock.kind == "POSIX" {
            Some(true)
        } else {
            has(pid, lock)
        }
    });
    if taker_has_it == Some(true) {
        return Vec::from_iter(taker);
    }
    let heirs: Vec<_> = numbered_entries("/proc")
        .into_iter()
        .filter(|&pid| has(pid, lock) == Some(true))
        .collect();
    if heirs.is_empty() && taker_has_it.is_none() {
        Vec::from_iter(taker)
    } else {
        heirs
    }
}

/// `None` for a process whose files we may not see.
fn has(pid: u32, lock: &Lock) -> Option<bool> {
    let process = ProcDir::open(pid).ok().filter(ProcDir::find_live_thread)?;
    process.link(&process.shared("root")).ok()?;
    let mut descriptors =
        numbered_entries(format!("/proc/{pid}/{}", process.shared("fdinfo"))).into_iter();
    Some(descriptors.any(|descriptor| {
        let info = process
            .text(&process.shared(&format!("fdinfo/{descriptor}")))
            .unwrap_or_default();
        let mut held = info
            .lines()
            .filter_map(|line| Lock::parse(line.strip_prefix("lock:")?));
        held.any(|held| (held.kind, held.file, held.pid) == (lock.kind, lock.file, lock.pid))
    }))
}

/// `3: [->] KIND ADVISORY WRITE PID MAJOR:MINOR:INODE START END`
struct Lock<'a> {
    number: &'a str,
    waits: bool,
    kind: &'a str,
    pid: Option<u32>,
    file: &'a str,
}

impl<'a> Lock<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace().peekable();
        let (number, waits) = (words.next()?, words.next_if_eq(&"->").is_some());
        Some(Self {
            number,
            waits,
            kind: words.next()?,
            pid: words.nth(2)?.parse().ok().filter(|&pid| pid > 0),
            file: words.next()?,
        })
    }
}
