//! The processes on this host, and who is whose parent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::iter;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use hangprobe_attach::{is_gone, list_numbers, retry_while_out_of_files, status_field, within};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

/// For reads that wait while the process holds the lock on its address space.
pub const TIMEOUT: Duration = Duration::from_secs(5);

const THREADS: usize = 64;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Entry {
    pub parent: u32,
    pub name: String,
    pub started: u64,
    pub is_copy: bool,
}

/// Reads each process once, and only when it is asked for: a node has thousands, and a watchdog asks again and again.
#[derive(Default)]
pub struct Table {
    /// `None` for a zombie, a kernel thread or a pid that is not in use.
    entries: BTreeMap<u32, Option<Entry>>,
    all: Option<Vec<u32>>,
    /// Why a process could not be read, or under pid 0, why none could be listed. They are not known to be absent.
    pub failures: BTreeMap<u32, io::Error>,
}

impl Table {
    pub fn get(&mut self, pid: u32) -> Option<&Entry> {
        let read = || match try_read_entry(pid) {
            Ok(entry) => entry,
            Err(error) => {
                // Under `hidepid`, that is the answer for every process of another user.
                if error.kind() != ErrorKind::PermissionDenied {
                    self.failures.insert(pid, error);
                }
                None
            }
        };
        self.entries.entry(pid).or_insert_with(read).as_ref()
    }

    pub fn all(&mut self) -> Vec<u32> {
        if self.all.is_none() {
            let mut pids = list_numbers("/proc").unwrap_or_else(|error| {
                self.failures.insert(0, error);
                Vec::new()
            });
            pids.retain(|&pid| self.get(pid).is_some());
            self.all = Some(pids);
        }
        self.all.clone().unwrap_or_default()
    }

    pub fn is_hangprobe(&mut self, pid: u32) -> bool {
        pid == std::process::id()
            || self
                .get(pid)
                .is_some_and(|entry| matches!(&*entry.name, "hangprobe" | "hang-watchdog"))
    }

    pub fn children(&mut self, pid: u32) -> Vec<u32> {
        let mut children = match listed_children(pid) {
            Some(children) => children,
            None if self.get(pid).is_some() => self.all(),
            None => Vec::new(),
        };
        children.retain(|&child| self.get(child).is_some_and(|entry| entry.parent == pid));
        children
    }

    /// Parents come before their children.
    pub fn descendants(&mut self, pids: &[u32]) -> Vec<u32> {
        self.reach(pids, Self::children)
    }

    pub fn descendants_but_ours(&mut self, pids: &[u32]) -> Vec<u32> {
        let mut descendants = self.descendants(pids);
        descendants.retain(|&pid| !self.is_hangprobe(pid));
        descendants
    }

    pub fn ancestors(&mut self, pids: &[u32]) -> Vec<u32> {
        self.reach(pids, |table, pid| {
            Vec::from_iter(table.get(pid).map(|entry| entry.parent))
        })
    }

    fn reach(&mut self, pids: &[u32], step: fn(&mut Self, u32) -> Vec<u32>) -> Vec<u32> {
        let (mut queue, mut seen) = (pids.to_vec(), BTreeSet::from_iter(pids.iter().copied()));
        let mut next = 0;
        while let Some(&pid) = queue.get(next) {
            queue.extend(
                step(self, pid)
                    .into_iter()
                    .filter(|&relative| seen.insert(relative)),
            );
            next += 1;
        }
        queue.split_off(pids.len())
    }
}

/// `None` if the kernel was built without these lists, or one could not be read.
fn listed_children(pid: u32) -> Option<Vec<u32>> {
    let (mut children, mut has_lists) = (Vec::new(), false);
    for tid in list_numbers(format!("/proc/{pid}/task")).ok()? {
        match read_file(format!("/proc/{pid}/task/{tid}/children")) {
            Ok(list) => {
                let list = String::from_utf8_lossy(&list);
                children.extend(list.split_whitespace().flat_map(str::parse::<u32>));
                has_lists = true;
            }
            Err(error) if is_gone(&error) => {}
            Err(_) => return None,
        }
    }
    has_lists.then_some(children)
}

/// Whether the process that started at that time is known to have exited.
pub fn has_exited(pid: u32, started: u64) -> bool {
    try_read_entry(pid).is_ok_and(|entry| entry.is_none_or(|entry| entry.started != started))
}

/// `None` also if it cannot be read just now, so that is no proof of an exit.
pub fn read_entry(pid: u32) -> Option<Entry> {
    try_read_entry(pid).ok().flatten()
}

/// `None` once the process has exited, and for a kernel thread.
fn try_read_entry(pid: u32) -> io::Result<Option<Entry>> {
    let stat = match read_file(format!("/proc/{pid}/stat")) {
        Err(error) if is_gone(&error) => return Ok(None),
        bytes => Stat::from_read(&*bytes?).map_err(io::Error::other)?,
    };
    let flags = StatFlags::from_bits_truncate(stat.flags);
    // A process lives on after its main thread.
    let is_dead = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    let is_live = !is_dead && !flags.contains(StatFlags::PF_KTHREAD);
    Ok(is_live.then(|| Entry {
        parent: stat.ppid.cast_unsigned(),
        name: stat.comm,
        started: stat.starttime,
        is_copy: flags.contains(StatFlags::PF_FORKNOEXEC),
    }))
}

/// The process that a thread id belongs to. An id that is not in use stays as it is.
pub fn process_of(id: u32) -> u32 {
    let process = status_field(&id.to_string(), "Tgid").ok().flatten();
    process.and_then(|pid| pid.parse().ok()).unwrap_or(id)
}

/// The directory of a thread that still has the process's memory, which a main thread that has exited does not.
pub fn live_directory(pid: u32) -> String {
    let others = iter::once_with(|| list_numbers(format!("/proc/{pid}/task")));
    let tids = iter::once(pid).chain(others.flatten().flatten());
    let directories = tids.map(|tid| format!("/proc/{pid}/task/{tid}"));
    let has_memory = |directory: &String| fs::read_link(format!("{directory}/exe")).is_ok();
    directories
        .take(THREADS)
        .find(has_memory)
        .unwrap_or_else(|| format!("/proc/{pid}"))
}

pub fn may_read(pid: u32) -> bool {
    let user = nix::unistd::geteuid();
    user.is_root()
        || fs::metadata(format!("/proc/{pid}"))
            .is_ok_and(|directory| directory.uid() == user.as_raw())
}

/// This can block.
pub fn read_file(path: String) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (
        retry_while_out_of_files(|| fs::File::open(&path))?,
        Vec::new(),
    );
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// With spaces between the arguments.
pub fn command_line(pid: u32) -> Option<String> {
    let bytes = within(TIMEOUT, move || read_file(live_directory(pid) + "/cmdline"))?.ok()?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .replace('\0', " "),
    )
}

/// When a driver wedges, every rank on the node blocks its readers, and their deadlines must not add up.
pub fn in_parallel<T: Send>(pids: &[u32], read: fn(u32) -> T) -> Vec<T> {
    let read_all = move |pids: &[u32]| pids.iter().map(|&pid| read(pid)).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let shares: Vec<_> = (pids.chunks(pids.len().div_ceil(THREADS).max(1)))
            .map(|share| {
                (
                    share,
                    std::thread::Builder::new().spawn_scoped(scope, move || read_all(share)),
                )
            })
            .collect();
        let finish = |(share, thread): (
            &[u32],
            std::io::Result<std::thread::ScopedJoinHandle<Vec<T>>>,
        )| {
            thread
                .ok()
                .and_then(|thread| thread.join().ok())
                .unwrap_or_else(|| read_all(share))
        };
        shares.into_iter().flat_map(finish).collect()
    })
}
