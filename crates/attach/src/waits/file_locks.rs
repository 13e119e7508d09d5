//! `/proc/locks` lists each lock, and under the same number those who wait for it.

use std::fs;

use hangprobe_model::{OpenFile, Wait, WaitKind};

use super::process_owner;
use crate::Call;
use crate::proc::{ProcDir, field, numbered_entries};

pub(super) fn wait(call: &Call, process: &ProcDir, descriptor: i32, file: &OpenFile) -> Option<Wait> {
    if call.name() == "fcntl" && ![libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(call.arguments[1] as i32)) {
        return None;
    }
    let info = process.text(&process.shared(&format!("fdinfo/{descriptor}"))).ok()?;
    let table = fs::read_to_string("/proc/locks").unwrap_or_default();
    let locks: Vec<_> = table.lines().filter_map(Lock::parse).collect();
    let is_ours = |lock: &&Lock| {
        let same_file = field(&info, "ino").map(|inode| lock.file.rsplit(':').next() == Some(inode));
        lock.waits && same_file.unwrap_or(lock.pid.is_some()) && lock.pid.is_none_or(|pid| pid == process.pid())
    };
    let held =
        locks.iter().find(is_ours).and_then(|ours| locks.iter().find(|lock| lock.number == ours.number && !lock.waits));
    let holders = held.map(holders).unwrap_or_default();
    Some(Wait {
        kind: WaitKind::FileLock,
        object: Some(file.name.clone()),
        owners: holders.into_iter().filter_map(process_owner).collect(),
    })
}

/// Most kinds of lock belong to an open file, which may have outlived the process that took the lock.
fn holders(lock: &Lock) -> Vec<u32> {
    let has_it = |&pid: &u32| {
        numbered_entries(format!("/proc/{pid}/fdinfo")).into_iter().any(|descriptor| {
            let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
            let mut held = info.lines().filter_map(|line| Lock::parse(line.strip_prefix("lock:")?));
            held.any(|held| held.file == lock.file && held.pid == lock.pid)
        })
    };
    match lock.pid.filter(|&pid| process_owner(pid).is_some()) {
        Some(pid) => vec![pid],
        None => numbered_entries("/proc").into_iter().filter(has_it).collect(),
    }
}

/// `3: [->] KIND ADVISORY WRITE PID MAJOR:MINOR:INODE START END`
struct Lock<'a> {
    number: &'a str,
    waits: bool,
    pid: Option<u32>,
    file: &'a str,
}

impl<'a> Lock<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace().peekable();
        let (number, waits) = (words.next()?, words.next_if_eq(&"->").is_some());
        Some(Self { number, waits, pid: words.nth(3)?.parse().ok().filter(|&pid| pid > 0), file: words.next()? })
    }
}
