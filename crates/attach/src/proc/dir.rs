use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use procfs::FromRead;
use procfs::process::Stat;

use crate::descriptors::retry_while_out_of_files;

/// One process's directory. It stays with that process even if the pid is given to another.
pub(crate) struct ProcDir {
    pid: u32,
    directory: OwnedFd,
    /// Once the main thread has exited, memory and files are reached only through another.
    live_tid: AtomicU32,
}

impl ProcDir {
    pub fn open(pid: u32) -> io::Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = fcntl::open(format!("/proc/{pid}").as_str(), flags, Mode::empty())?;
        Ok(Self {
            pid,
            directory,
            live_tid: AtomicU32::new(pid),
        })
    }

    pub fn own() -> io::Result<Self> {
        Self::open(std::process::id())
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn live_tid(&self) -> u32 {
        self.live_tid.load(Ordering::Relaxed)
    }

    /// In the order in which they started.
    pub fn thread_ids(&self) -> Vec<u32> {
        numbered_entries(format!("/proc/{}/task", self.pid))
    }

    /// Whether any thread is left. If so, one such is used from here on.
    pub fn find_live_thread(&self) -> bool {
        let found = Some(self.live_tid()).filter(|&tid| self.is_alive(tid));
        let found = found.or_else(|| {
            self.thread_ids()
                .into_iter()
                .find(|&tid| self.is_alive(tid))
        });
        found
            .inspect(|&tid| self.live_tid.store(tid, Ordering::Relaxed))
            .is_some()
    }

    pub fn is_alive(&self, tid: u32) -> bool {
        self.stat(&format!("task/{tid}/stat"))
            .is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    /// The relative path of something that all threads share, such as `maps`.
    pub fn shared(&self, name: &str) -> String {
        format!("task/{}/{name}", self.live_tid())
    }

    pub fn open_with(&self, name: &str, flags: OFlag) -> io::Result<File> {
        Ok(fcntl::openat(
            &self.directory,
            name,
            flags | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?
        .into())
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
        Ok(fcntl::readlinkat(&self.directory, name)?.into())
    }

    pub fn stat(&self, name: &str) -> io::Result<Stat> {
        Stat::from_read(self.bytes(name)?.as_slice()).map_err(io::Error::other)
    }
}

/// Whether the error means that the process or thread no longer exists. Any other says nothing about that.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

pub(crate) fn list_numbers(directory: impl AsRef<Path>) -> io::Result<Vec<u32>> {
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
