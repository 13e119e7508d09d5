use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use nix::fcntl::{self, AT_FDCWD, OFlag};
use nix::sys::stat::Mode;
use procfs::FromRead;
use procfs::process::Stat;

use super::kept_file::{KeptFile, read_whole};
use crate::descriptors::{Reservation, retry_while_out_of_files};

/// One process's directory.
pub(crate) struct ProcDir {
    pid: u32,
    anchor: Anchor,
    /// Once the main thread has exited, memory and files are reached only through another.
    live_tid: AtomicU32,
    total_stat: KeptFile,
    main_stat: KeptFile,
}

/// What tells the process from a later one with the same pid.
enum Anchor {
    /// An open directory stays with its process.
    Open {
        directory: OwnedFd,
        _reservation: Reservation,
    },
    /// Where there are more processes than descriptors, files are opened by their paths.
    StartTime(u64),
}

impl ProcDir {
    pub fn open(pid: u32) -> io::Result<Self> {
        let mut process = Self {
            pid,
            anchor: Anchor::StartTime(0),
            live_tid: AtomicU32::new(pid),
            total_stat: KeptFile::if_read_often(),
            main_stat: KeptFile::if_read_often(),
        };
        process.anchor = match Reservation::optional() {
            Some(reservation) => Anchor::Open {
                directory: process.open_with("", OFlag::O_DIRECTORY)?.into(),
                _reservation: reservation,
            },
            None => Anchor::StartTime(process.stat("stat")?.starttime),
        };
        Ok(process)
    }

    /// To be called only after the last `fork` that does not `exec`.
    pub fn own() -> io::Result<Arc<Self>> {
        static OWN: OnceLock<Arc<ProcDir>> = OnceLock::new();
        if let Some(own) = OWN.get() {
            return Ok(own.clone());
        }
        let own = Self::open(std::process::id())?;
        Ok(OWN.get_or_init(|| Arc::new(own)).clone())
    }

    /// Whether the pid is known to be another process's by now.
    pub fn is_replaced(&self) -> bool {
        let Anchor::StartTime(started) = self.anchor else {
            return false;
        };
        self.stat("stat")
            .is_ok_and(|stat| stat.starttime != started)
    }

    /// The directory to start from, and the path from there.
    fn locate(&self, name: &str) -> (BorrowedFd<'_>, String) {
        match &self.anchor {
            Anchor::Open { directory, .. } => (directory.as_fd(), name.to_owned()),
            Anchor::StartTime(_) => (AT_FDCWD, format!("/proc/{}/{name}", self.pid)),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn live_tid(&self) -> u32 {
        self.live_tid.load(Ordering::Relaxed)
    }

    /// In the order in which they started.
    pub fn list_threads(&self) -> io::Result<Vec<u32>> {
        list_numbers(format!("/proc/{}/task", self.pid))
    }

    /// For a search among them: none if they cannot be listed.
    pub fn thread_ids(&self) -> Vec<u32> {
        self.list_threads().unwrap_or_default()
    }

    /// False only if no thread is left. If one is found, it is used from here on.
    pub fn find_live_thread(&self) -> bool {
        if self.is_alive(self.live_tid()) {
            return true;
        }
        match self.list_threads() {
            Ok(tids) => (tids.into_iter().find(|&tid| self.is_alive(tid)))
                .inspect(|&tid| self.live_tid.store(tid, Ordering::Relaxed))
                .is_some(),
            Err(error) => !is_gone(&error),
        }
    }

    /// False only if the thread is known to have exited.
    pub fn is_alive(&self, tid: u32) -> bool {
        match self.stat(&format!("task/{tid}/stat")) {
            Ok(stat) => !matches!(stat.state, 'Z' | 'X'),
            Err(error) => !is_gone(&error),
        }
    }

    /// The relative path of something that all threads share, such as `maps`.
    pub fn shared(&self, name: &str) -> String {
        format!("task/{}/{name}", self.live_tid())
    }

    pub fn open_with(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let ((directory, path), flags) = (self.locate(name), flags | OFlag::O_CLOEXEC);
        retry_while_out_of_files(|| {
            Ok(fcntl::openat(directory, &*path, flags, Mode::empty())?.into())
        })
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        self.open_with(name, OFlag::O_RDONLY)
    }

    pub fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        // Through `take`, the file is not asked for a size that it does not know.
        self.file(name)?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(name)?).into_owned())
    }

    pub fn link(&self, name: &str) -> io::Result<PathBuf> {
        let (directory, path) = self.locate(name);
        Ok(fcntl::readlinkat(directory, &*path)?.into())
    }

    /// What a descriptor leads to: a path, or a name such as `pipe:[4711]`.
    pub fn descriptor_link(&self, descriptor: impl std::fmt::Display) -> io::Result<PathBuf> {
        self.link(&self.shared(&format!("fd/{descriptor}")))
    }

    pub fn stat(&self, name: &str) -> io::Result<Stat> {
        parse_stat(&read_whole(&self.file(name)?)?)
    }

    /// That of the live thread, which each sample reads.
    pub fn live_stat(&self) -> io::Result<Stat> {
        let (tid, pid) = (self.live_tid(), self.pid);
        let path = || format!("task/{tid}/stat");
        match tid == pid {
            true => parse_stat(&self.main_stat.read(|| self.file(&path()))?),
            false => self.stat(&path()),
        }
    }

    /// That of the whole process, which each sample reads several times.
    pub fn total_stat(&self) -> io::Result<Stat> {
        parse_stat(&self.total_stat.read(|| self.file("stat"))?)
    }
}

pub(super) fn parse_stat(bytes: &[u8]) -> io::Result<Stat> {
    Stat::from_read(bytes).map_err(io::Error::other)
}

/// Whether the error means that the process or thread no longer exists. Any other says nothing about that.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// The entries of a directory that are numbers, such as pids.
pub fn list_numbers(directory: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for entry in retry_while_out_of_files(|| fs::read_dir(&directory))? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(numbers)
}

/// For a search, in which a directory that cannot be read is one without a match.
pub(crate) fn numbered_entries(directory: impl AsRef<Path>) -> Vec<u32> {
    list_numbers(directory).unwrap_or_default()
}

/// One line of `/proc/PID/status`. Unlike a parser of the whole file, it works where the kernel leaves lines out.
pub fn status_field(process: &str, name: &str) -> io::Result<Option<String>> {
    let bytes = retry_while_out_of_files(|| fs::read(format!("/proc/{process}/status")))?;
    Ok(field(&String::from_utf8_lossy(&bytes), name).map(str::to_owned))
}

/// The value on the line `name: value`.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        Some(
            line.strip_prefix(name)?
                .trim_start()
                .strip_prefix(':')?
                .trim(),
        )
    })
}
