//! Which file system a file is on, and whether that still answers.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use procfs::process::MountInfo;
use rustc_hash::FxHashMap;

use crate::proc::ProcDir;

mod probe;
mod table;

pub(crate) use table::{Key, LiveMounts, Mounts};

/// File systems that have no server or daemon to wait for.
const LOCAL: &[&str] = &[
    "bcachefs",
    "btrfs",
    "devtmpfs",
    "erofs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "hugetlbfs",
    "iso9660",
    "overlay",
    "proc",
    "ramfs",
    "rootfs",
    "squashfs",
    "sysfs",
    "tmpfs",
    "vfat",
    "xfs",
    "zfs",
];

/// A live mount's answer is not kept for long either, but each new try of a dead one leaves a process waiting.
const RETRY_LIVE: Duration = Duration::from_secs(30);
const RETRY_DEAD: Duration = Duration::from_secs(600);

/// The kernel's own limit for one path.
const MAX_LINKS: u32 = 40;

/// By device number, which is the same in every namespace.
static ANSWERS: LazyLock<Mutex<FxHashMap<String, (bool, Instant)>>> = LazyLock::new(Mutex::default);

pub(crate) static OWN: LazyLock<LiveMounts> =
    LazyLock::new(|| LiveMounts::new(ProcDir::own().ok()));

pub(crate) fn own_mounts() -> Arc<Mounts> {
    OWN.recent()
}

pub(crate) fn is_local(mount: &MountInfo) -> bool {
    LOCAL.contains(&mount.fs_type.as_str())
}

/// Whether the absolute `path` can be looked up without blocking. `root` is our way to the root of `mounts`.
///
/// A symbolic link can lead onto any mount, so each step is checked before it is taken.
pub(crate) fn path_answers(mounts: &LiveMounts, root: &Path, path: &Path) -> bool {
    let ours = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let (mut reached, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    let mut table = mounts.recent();
    loop {
        let mut steps = rest.components();
        let Some(step) = steps.next() else {
            return true;
        };
        match step {
            Component::ParentDir => _ = reached.pop(),
            step => reached.push(step),
        }
        rest = steps.as_path().to_owned();
        let file_on_mount = || ours(&reached);
        match table.by_path(&reached) {
            // Each name under an automounter is another mount to be, which the try itself may bring about.
            Some(mount) if mount.fs_type == "autofs" => {
                if !tried(
                    &format!("{} {}", mount.majmin, reached.display()),
                    file_on_mount,
                ) {
                    return false;
                }
                table = mounts.current();
            }
            Some(mount) if !answers(mount, file_on_mount) => return false,
            _ => {}
        }
        match std::fs::read_link(ours(&reached)) {
            Ok(target) if links < MAX_LINKS => {
                reached.pop();
                (rest, links) = (target.join(rest), links + 1);
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            // The lookup will fail here too.
            _ => return true,
        }
    }
}

/// Whether `mount` can be used without blocking. `file_on_mount` gives our path to a file on it.
pub(crate) fn answers(mount: &MountInfo, file_on_mount: impl FnOnce() -> PathBuf) -> bool {
    is_local(mount) || tried(&mount.majmin, file_on_mount)
}

/// The same for a device that no table lists, as after `umount -l`.
pub(crate) fn unlisted_answers(device: u64, file_on_mount: impl FnOnce() -> PathBuf) -> bool {
    let is_disk = nix::sys::stat::major(device) != 0;
    is_disk || tried(&table::device_number(device), file_on_mount)
}

fn tried(key: &str, file_on_mount: impl FnOnce() -> PathBuf) -> bool {
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(answer, _)) = answers
        .get(key)
        .filter(|(_, expiry)| Instant::now() < *expiry)
    {
        return answer;
    }
    let answer = CString::new(file_on_mount().into_os_string().into_vec())
        .is_ok_and(|path| probe::returns(&path));
    answers.insert(
        key.to_owned(),
        (
            answer,
            Instant::now() + if answer { RETRY_LIVE } else { RETRY_DEAD },
        ),
    );
    answer
}
