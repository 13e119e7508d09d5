use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hangprobe_model::{Ends, SocketRole};
use rustc_hash::FxHashMap;

use crate::memory::ReadMethod;
use crate::net::{ProcessNetwork, socket_inode};
use crate::proc::{self, ProcDir, Task, Totals, is_gone};
use crate::refusal::{despite_exec, open_live};
use crate::{LiveFiles, LiveMemory, Refusal};

/// To go through more descriptors would hold a sample up.
const MAX_SEARCHED_FILES: usize = 256;
/// The same for a question that is asked only once.
const MAX_LISTED_FILES: usize = 1 << 17;
/// For a question that is asked of every process, again and again.
const ROUTINE_LISTING_AGE: Duration = Duration::from_secs(5);

/// A process that we may read. Holding one has no effect on it.
pub struct Process {
    pub(crate) directory: Arc<ProcDir>,
    pub memory: Arc<LiveMemory>,
    pub files: Arc<LiveFiles>,
    pub(crate) network: ProcessNetwork,
    /// What our own stops added to each thread's totals.
    pub(crate) overheads: Mutex<FxHashMap<u32, Totals>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessSummary {
    /// `None` if it could not be read.
    pub threads: Option<usize>,
    /// Changes when the process starts another program.
    pub image: Option<(u64, u64)>,
}

impl Process {
    /// Does not block, whatever state the process is in.
    pub fn open(pid: u32) -> Result<Self, Refusal> {
        despite_exec(|| Self::try_open(pid))
    }

    fn try_open(pid: u32) -> Result<Self, Refusal> {
        let directory = Arc::new(open_live(pid)?);
        let pid = directory.pid();
        if pid == std::process::id() {
            return Err(Refusal::Ourselves(pid));
        }
        let refuse = |error| Refusal::from_error(pid, &error);
        // This file takes the same permission as ptrace.
        let task = Task::new(directory.clone(), directory.live_tid());
        task.syscall_status().map_err(refuse)?;
        match directory.bytes(&directory.shared("auxv")) {
            Ok(vector) if is_32_bit(&vector) => return Err(Refusal::ThirtyTwoBit(pid)),
            Err(error) if !is_gone(&error) && !task.is_withheld_at_exit(&error) => {
                return Err(refuse(error));
            }
            _ => {}
        }
        let method = ReadMethod::find().ok_or(Refusal::Filtered(pid))?;
        let inner_pid = Task::new(directory.clone(), pid)
            .status()
            .map_err(refuse)?
            .inner_tid;
        let files = Arc::new(LiveFiles::new(directory.clone(), inner_pid));
        let memory = Arc::new(LiveMemory::new(directory.clone(), files.clone(), method));
        Ok(Self {
            network: ProcessNetwork::new(directory.clone()),
            directory,
            memory,
            files,
            overheads: Mutex::default(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.directory.pid()
    }

    /// In the order in which they started.
    pub fn thread_ids(&self) -> io::Result<Vec<u32>> {
        self.directory.list_threads()
    }

    /// `None` once the process is known to have exited.
    pub fn summary(&self) -> Option<ProcessSummary> {
        if self.directory.is_replaced() {
            return None;
        }
        let read = || match self.directory.live_stat() {
            Ok(stat) if matches!(stat.state, 'Z' | 'X') => None,
            Err(error) if is_gone(&error) => None,
            stat => Some(stat),
        };
        // While a thread that has called exec takes over the main thread's id, for a moment none seems alive.
        let stat = (0..3)
            .find_map(|_| read().or_else(|| self.directory.find_live_thread().then(read)?))?;
        let Ok(stat) = stat else {
            return Some(ProcessSummary::default());
        };
        let image =
            Some((stat.startcode, stat.startstack)).filter(|&(code, stack)| code > 1 && stack != 0);
        Some(ProcessSummary {
            threads: Some(stat.num_threads as usize),
            image,
        })
    }

    /// Also true if its descriptors cannot be read.
    pub(crate) fn may_have_blocking_socket(&self) -> bool {
        let directory = &self.directory;
        let is_blocking_socket = |number: &u32| {
            let file = directory.descriptor_link(number);
            if file.is_ok_and(|file| !file.as_os_str().as_bytes().starts_with(b"socket:")) {
                return false;
            }
            let info = directory.text(&directory.shared(&format!("fdinfo/{number}")));
            let flags = info
                .ok()
                .and_then(|info| i32::from_str_radix(proc::field(&info, "flags")?, 8).ok());
            flags.is_none_or(|flags| flags & libc::O_NONBLOCK == 0)
        };
        match proc::list_numbers(format!("/proc/{}/fd", directory.live_tid())) {
            Ok(numbers) => {
                numbers.len() > MAX_SEARCHED_FILES || numbers.iter().any(is_blocking_socket)
            }
            Err(_) => true,
        }
    }

    /// What each descriptor leads to: a path, or a name such as `socket:[4711]`. Of very many, the lowest.
    pub fn open_paths(&self) -> Vec<PathBuf> {
        self.lowest_open_paths(MAX_LISTED_FILES)
    }

    fn lowest_open_paths(&self, count: usize) -> Vec<PathBuf> {
        let Ok(entries) = std::fs::read_dir(format!("/proc/{}/fd", self.directory.live_tid()))
        else {
            return Vec::new();
        };
        let links = entries.take(count).flatten();
        links
            .flat_map(|link| std::fs::read_link(link.path()))
            .collect()
    }

    /// The TCP addresses on which this process itself listens, in its own network namespace.
    pub fn tcp_listeners(&self) -> Vec<SocketAddr> {
        let sockets = self.tcp_sockets(MAX_LISTED_FILES, SocketRole::Listening, Duration::ZERO);
        sockets.into_iter().map(|ends| ends.local).collect()
    }

    /// Whether an address that it listens on means the same to us.
    pub fn is_in_our_network(&self) -> bool {
        self.network.is_ours()
    }

    /// Some of the connections that it has accepted from other hosts.
    pub fn accepted_from_other_hosts(&self) -> Vec<Ends> {
        let mut sockets = self.tcp_sockets(
            MAX_SEARCHED_FILES,
            SocketRole::Accepted,
            ROUTINE_LISTING_AGE,
        );
        sockets.retain(|ends| !ends.are_on_one_host());
        sockets
    }

    fn tcp_sockets(&self, searched: usize, role: SocketRole, max_age: Duration) -> Vec<Ends> {
        let paths = self.lowest_open_paths(searched);
        let inodes: Vec<_> = paths.iter().filter_map(|path| socket_inode(path)).collect();
        (self.network.sockets(&inodes, max_age).into_iter())
            .filter(|socket| socket.role == role)
            .filter_map(|socket| socket.tcp_ends())
            .collect()
    }

    /// How many processes of its control group the out-of-memory killer has ended.
    pub fn oom_kills(&self) -> Option<u64> {
        proc::oom_kills(&self.directory)
    }

    /// As `/proc` has it, such as `pipe:[4711]`.
    pub fn name_of_descriptor(&self, descriptor: i32) -> Option<PathBuf> {
        self.directory.descriptor_link(descriptor).ok()
    }

    pub fn is_frozen(&self) -> io::Result<bool> {
        proc::is_frozen(&self.directory)
    }
}

/// Keys are small numbers, so a large one is a 32-bit key and its value.
fn is_32_bit(auxiliary_vector: &[u8]) -> bool {
    auxiliary_vector
        .first_chunk()
        .is_some_and(|&key| u64::from_ne_bytes(key) > u64::from(u32::MAX))
}
