//! The processes on this host, and who is whose parent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use hangprobe_attach::within;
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
}

impl Table {
    pub fn get(&mut self, pid: u32) -> Option<&Entry> {
        self.entries
            .entry(pid)
            .or_insert_with(|| read_entry(pid))
            .as_ref()
    }

    pub fn all(&mut self) -> Vec<u32> {
        if self.all.is_none() {
            self.all = Some(
                numbered_entries("/proc")
                    .filter(|&pid| self.get(pid).is_some())
                    .collect(),
            );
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
        let lists: Vec<_> = numbered_entries(&format!("/proc/{pid}/task"))
            .filter_map(|tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok())
            .collect();
        let mut children = if lists.is_empty() && self.get(pid).is_some() {
            // The kernel was built without these lists.
            self.all()
        } else {
            lists
                .iter()
                .flat_map(|list| list.split_whitespace())
                .filter_map(|child| child.parse().ok())
                .collect()
        };
        children.retain(|&child| self.get(child).is_some_and(|entry| entry.parent == pid));
        children
    }

    /// Parents come before their children.
    pub fn descendants(&mut self, pids: &[u32]) -> Vec<u32> {
        self.reach(pids, Self::children)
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

/// `None` once the process has exited, and for a kernel thread.
pub fn read_entry(pid: u32) -> Option<Entry> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    let flags = StatFlags::from_bits_truncate(stat.flags);
    // A process lives on after its main thread.
    let is_dead = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    (!is_dead && !flags.contains(StatFlags::PF_KTHREAD)).then(|| Entry {
        parent: stat.ppid.cast_unsigned(),
        name: stat.comm,
        started: stat.starttime,
        is_copy: flags.contains(StatFlags::PF_FORKNOEXEC),
    })
}

fn numbered_entries(directory: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The process that a thread id belongs to. An id that is not in use stays as it is.
pub fn process_of(id: u32) -> u32 {
    let status = fs::read(format!("/proc/{id}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
        .unwrap_or(id)
}

/// The directory of a thread that still has the process's memory, which a main thread that has exited does not.
pub fn live_directory(pid: u32) -> String {
    let directories =
        numbered_entries(&format!("/proc/{pid}/task")).map(|tid| format!("/proc/{pid}/task/{tid}"));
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
pub fn read_file(path: String) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .ok()?;
    Some(bytes)
}

/// With spaces between the arguments.
pub fn command_line(pid: u32) -> Option<String> {
    let bytes = within(TIMEOUT, move || read_file(live_directory(pid) + "/cmdline"))??;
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
