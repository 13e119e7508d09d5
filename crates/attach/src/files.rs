//! Opens the target's files without blocking on a FIFO, a device or a dead mount.

use std::fs::{File, Metadata};
use std::io;
use std::iter::once;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hangprobe_model::{Mapping, ProcessFiles};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::Mode;
use nix::time::ClockId;
use procfs::process::MountInfo;

use crate::descriptors::retry_while_out_of_files;
use crate::mounts::{self, Key, LiveMounts};
use crate::proc::{ProcDir, field, numbered_entries};

const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// How the names of mappings begin that are on the kernel's own mounts, or of devices, which must not be opened.
const NO_FILES: &[&str] = &[
    "/memfd:",
    "/SYSV",
    "/anon_hugepage",
    "/[aio]",
    "/secretmem",
    "/dmabuf",
    "/dev/",
    "/sys/",
];
/// Files are stamped by a clock that lags by up to a tick.
const STAMP_LAG: Duration = Duration::from_millis(20);

pub struct LiveFiles {
    process: Arc<ProcDir>,
    pub(crate) mounts: LiveMounts,
    inner_pid: u32,
}

impl LiveFiles {
    pub(crate) fn new(process: Arc<ProcDir>, inner_pid: u32) -> Self {
        Self {
            mounts: LiveMounts::new(Some(process.clone())),
            process,
            inner_pid,
        }
    }

    pub(crate) fn mount_of(&self, mapping: &Mapping) -> Option<Arc<MountInfo>> {
        let device = Key::Device(mapping.file?.device);
        self.mounts
            .find(device)
            .or_else(|| mounts::OWN.find(device))
    }

    /// Whether a page of `mapping` that is not in memory could be fetched.
    pub(crate) fn backing_answers(&self, mapping: &Mapping) -> bool {
        let Some((file, path)) = mapping.file.zip(mapping.name.as_deref()) else {
            return true;
        };
        if let Some(mount) = self.mount_of(mapping) {
            return mounts::answers(&mount, || self.under_root(path));
        }
        let name = path.as_os_str().as_bytes();
        let is_file = path.is_absolute()
            && !NO_FILES
                .iter()
                .any(|start| name.starts_with(start.as_bytes()));
        !is_file || mounts::unlisted_answers(file.device, || self.link_to(mapping))
    }

    fn answers_in_root(&self, path: &Path) -> bool {
        mounts::path_answers(&self.mounts, &self.under_root(Path::new("/")), path)
    }

    /// What the process would call a path under `/proc/PID/cwd`, which leads onto its mounts and not ours.
    fn through_working_directory(&self, path: &Path) -> Option<PathBuf> {
        let mut steps = path.strip_prefix("/proc").ok()?.components();
        steps.find(|step| step.as_os_str() == "cwd")?;
        let link = |name| self.process.link(&self.process.shared(name)).ok();
        let (root, directory) = (link("root")?, link("cwd")?);
        Some(
            Path::new("/")
                .join(directory.strip_prefix(root).ok()?)
                .join(steps),
        )
    }

    fn started_at(&self) -> Option<SystemTime> {
        let ticks = self.process.stat("stat").ok()?.starttime;
        let after_boot = Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        let now = SystemTime::now();
        now.checked_sub(
            Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(after_boot),
        )
    }

    /// The link in `map_files`, a directory that only a process's top level has.
    pub(crate) fn link_to(&self, mapping: &Mapping) -> PathBuf {
        format!(
            "/proc/{}/map_files/{:x}-{:x}",
            self.process.live_tid(),
            mapping.start,
            mapping.end
        )
        .into()
    }

    fn under_root(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.process.live_tid()))
            .join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl LiveFiles {
    /// A handle that opens nothing, and gives only the file's metadata.
    pub(crate) fn locate_in_root(&self, path: &Path) -> io::Result<OwnedFd> {
        require_answer(self.answers_in_root(path))?;
        let root = self
            .process
            .open_with(&self.process.shared("root"), LOCATE)?;
        let how = OpenHow::new()
            .flags(LOCATE)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);
        match fcntl::openat2(&root, path, how) {
            // Before Linux 5.6, an absolute symbolic link leads out of the target's root.
            Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN | Errno::EMFILE) => {
                locate(&self.under_root(path))
            }
            located => Ok(located?),
        }
    }
}

impl ProcessFiles for LiveFiles {
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        require_answer(self.backing_answers(mapping))?;
        let open = |link: &Path| {
            let located = locate(link)?;
            // Another file may have taken the mapping's place since the map was read.
            if leads_to(&own_link(&located), mapping) {
                open_regular(located)
            } else {
                Err(Errno::ESTALE.into())
            }
        };
        open(&self.link_to(mapping)).or_else(|error| {
            // An ordinary user may not follow that link, but may follow these.
            let top = PathBuf::from(format!("/proc/{}", self.process.live_tid()));
            let descriptors = if mapping.deleted {
                numbered_entries(top.join("fd"))
            } else {
                Vec::new()
            };
            let links = descriptors
                .into_iter()
                .map(|descriptor| top.join(format!("fd/{descriptor}")));
            let mut files = once(top.join("exe"))
                .chain(links)
                .filter(|link| leads_to(link, mapping))
                .flat_map(|link| open(&link));
            let inode = mapping.file.map(|file| file.inode);
            files
                .find(|file| file.metadata().is_ok_and(|file| Some(file.ino()) == inode))
                .ok_or(error)
        })
    }

    fn open_in_root(&self, path: &Path) -> io::Result<File> {
        open_regular(self.locate_in_root(path)?)
    }

    fn open_local(&self, path: &Path) -> io::Result<File> {
        require_answer(match self.through_working_directory(path) {
            Some(path) => self.answers_in_root(&path),
            None => mounts::path_answers(&mounts::OWN, Path::new("/"), &std::path::absolute(path)?),
        })?;
        open_regular(locate(path)?)
    }

    fn may_have_written(&self, file: &Metadata) -> bool {
        let status = self
            .process
            .text(&self.process.shared("status"))
            .unwrap_or_default();
        let mut users = field(&status, "Uid")
            .unwrap_or_default()
            .split_ascii_whitespace();
        let is_its_own = file.uid() == 0 || users.any(|user| user.parse() == Ok(file.uid()));
        // Some file systems keep whole seconds.
        let lag = STAMP_LAG + Duration::from_secs((file.mtime_nsec() == 0).into());
        let times = self.started_at().zip(file.modified().ok());
        is_its_own && times.is_some_and(|(started, modified)| started <= modified + lag)
    }

    fn inner_pid(&self) -> u32 {
        self.inner_pid
    }
}

fn require_answer(answers: bool) -> io::Result<()> {
    answers
        .then_some(())
        .ok_or_else(|| io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer"))
}

/// Merely opening a device can have an effect, so the type is checked on a handle that opens nothing.
fn open_regular(located: OwnedFd) -> io::Result<File> {
    let located = File::from(located);
    if !located.metadata()?.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is not a regular file",
        ));
    }
    retry_while_out_of_files(|| File::open(own_link(&located)))
}

fn locate(path: &Path) -> io::Result<OwnedFd> {
    retry_while_out_of_files(|| Ok(fcntl::open(path, LOCATE, Mode::empty())?))
}

pub(crate) fn own_link(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd()).into()
}

/// Whether a link of /proc has the name that `mapping` has.
pub(crate) fn leads_to(link: &Path, mapping: &Mapping) -> bool {
    std::fs::read_link(link).is_ok_and(|target| {
        let target = target.as_os_str().as_bytes();
        let name = mapping
            .name
            .as_deref()
            .map(|name| name.as_os_str().as_bytes());
        name == if mapping.deleted {
            target.strip_suffix(b" (deleted)")
        } else {
            Some(target)
        }
    })
}
