//! A process's mount table, which changes under it: an automounter adds a mount at the first use of a path.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::stat::{major, minor};
use procfs::process::MountInfo;
use rustc_hash::FxHashMap;

use crate::proc::{ProcDir, is_gone};

/// Nothing in a path shows that a mount has come to cover it.
const PATH_LIFETIME: Duration = Duration::from_millis(250);
/// A new number shows by itself, but an old one is given out again once its mount is gone.
const NUMBER_LIFETIME: Duration = Duration::from_secs(30);

/// One reading, with paths as the process sees them.
#[derive(Default)]
pub(crate) struct Mounts {
    text: String,
    all: Vec<Arc<MountInfo>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Id(i32),
    Device(u64),
}

/// The file is not kept open, since that would keep the process's mounts busy.
pub(crate) struct LiveMounts {
    process: Option<Arc<ProcDir>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    mounts: Arc<Mounts>,
    read_at: Option<Instant>,
    found: FxHashMap<Key, Option<Arc<MountInfo>>>,
}

impl LiveMounts {
    pub fn new(process: Option<Arc<ProcDir>>) -> Self {
        Self {
            process,
            known: Mutex::default(),
        }
    }

    pub fn recent(&self) -> Arc<Mounts> {
        self.no_older_than(PATH_LIFETIME).mounts.clone()
    }

    pub fn current(&self) -> Arc<Mounts> {
        self.no_older_than(Duration::ZERO).mounts.clone()
    }

    /// The table is read again for a key that it lacks, once.
    pub fn find(&self, key: Key) -> Option<Arc<MountInfo>> {
        let mut known = self.no_older_than(NUMBER_LIFETIME);
        if let Some(found) = known.found.get(&key) {
            return found.clone();
        }
        let found = known.mounts.find(key).or_else(|| {
            self.read_into(&mut known);
            known.mounts.find(key)
        });
        known.found.insert(key, found.clone());
        found
    }

    fn no_older_than(&self, age: Duration) -> MutexGuard<'_, Known> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.read_at.is_none_or(|time| time.elapsed() >= age) {
            self.read_into(&mut known);
        }
        known
    }

    fn read_into(&self, known: &mut Known) {
        let read = |process: &Arc<ProcDir>| process.text(&process.shared("mountinfo"));
        let text = match self.process.as_ref().map(read) {
            // The next use tries again.
            Some(Err(error)) if !is_gone(&error) => return,
            text => text.and_then(Result::ok),
        };
        if let Some(text) = text.filter(|text| *text != known.mounts.text) {
            known.mounts = Arc::new(Mounts::parse(text));
            known.found.clear();
        }
        known.read_at = Some(Instant::now());
    }
}

impl Mounts {
    fn parse(text: String) -> Self {
        let mount = |line| {
            let mut mount = MountInfo::from_line(line).ok()?;
            mount.mount_point = mount
                .mount_point
                .to_string_lossy()
                .replace("\\040", " ")
                .into();
            Some(Arc::new(mount))
        };
        Self {
            all: text.lines().filter_map(mount).collect(),
            text,
        }
    }

    pub fn all(&self) -> &[Arc<MountInfo>] {
        &self.all
    }

    fn find(&self, key: Key) -> Option<Arc<MountInfo>> {
        let mut mounts = self.all.iter();
        match key {
            Key::Id(id) => mounts.find(|mount| mount.mnt_id == id).cloned(),
            Key::Device(device) => {
                let number = device_number(device);
                mounts.find(|mount| mount.majmin == number).cloned()
            }
        }
    }

    /// By the path's spelling alone: looking it up is what could block.
    pub fn by_path(&self, path: &Path) -> Option<&MountInfo> {
        let above = self
            .all
            .iter()
            .filter(|mount| path.starts_with(&mount.mount_point));
        above
            .max_by_key(|mount| mount.mount_point.as_os_str().len())
            .map(Arc::as_ref)
    }
}

/// As the table spells it.
pub(super) fn device_number(device: u64) -> String {
    format!("{}:{}", major(device), minor(device))
}
