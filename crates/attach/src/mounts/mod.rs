//! Which file system a file is on, and whether that still answers.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::stat::{major, minor};
use procfs::process::MountInfo;
use rustc_hash::FxHashMap;

use crate::proc::ProcDir;

mod probe;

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

/// By device number, which is the same in every namespace.
static ANSWERS: LazyLock<Mutex<FxHashMap<String, (bool, Instant)>>> = LazyLock::new(Mutex::default);

/// A mount table, with paths as its process sees them.
#[derive(Default)]
pub(crate) struct Mounts(Vec<MountInfo>);

pub(crate) fn own_mounts() -> &'static Mounts {
    static OWN: LazyLock<Mounts> = LazyLock::new(|| ProcDir::own().map(|own| Mounts::of(&own)).unwrap_or_default());
    &OWN
}

impl Mounts {
    pub fn of(process: &ProcDir) -> Self {
        let table = process.text(&process.shared("mountinfo")).unwrap_or_default();
        let mut mounts: Vec<_> = table.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
        for mount in &mut mounts {
            mount.mount_point = mount.mount_point.to_string_lossy().replace("\\040", " ").into();
        }
        Self(mounts)
    }

    pub fn all(&self) -> &[MountInfo] {
        &self.0
    }

    pub fn by_id(&self, id: i32) -> Option<&MountInfo> {
        self.0.iter().find(|mount| mount.mnt_id == id)
    }

    pub fn by_device(&self, device: u64) -> Option<&MountInfo> {
        let number = format!("{}:{}", major(device), minor(device));
        self.0.iter().find(|mount| mount.majmin == number)
    }

    /// By the path's spelling alone: looking it up is what could block.
    pub fn by_path(&self, path: &Path) -> Option<&MountInfo> {
        let above = self.0.iter().filter(|mount| path.starts_with(&mount.mount_point));
        above.max_by_key(|mount| mount.mount_point.as_os_str().len())
    }
}

pub(crate) fn is_local(mount: &MountInfo) -> bool {
    LOCAL.contains(&mount.fs_type.as_str())
}

/// Whether `mount` can be used without blocking. `witness` gives our path to a file on it.
pub(crate) fn answers(mount: &MountInfo, witness: impl FnOnce() -> PathBuf) -> bool {
    if is_local(mount) {
        return true;
    }
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(answer, _)) = answers.get(&mount.majmin).filter(|(_, expiry)| Instant::now() < *expiry) {
        return answer;
    }
    let answer = CString::new(witness().into_os_string().into_vec()).is_ok_and(|path| probe::returns(&path));
    answers.insert(mount.majmin.clone(), (answer, Instant::now() + if answer { RETRY_LIVE } else { RETRY_DEAD }));
    answer
}
