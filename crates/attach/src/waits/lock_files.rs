//! Examines a lock file that a thread polls. It takes no lock itself.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{LockFile, Moment};

use super::file_locks::FileLocks;
use super::{holders, process_owner};
use crate::Process;
use crate::files::own_link;
use crate::mounts::is_local;

const MAX_MARKER_BYTES: u64 = 512;

pub(super) fn read(process: &Process, path: &Path, is_marker: bool, now: Duration) -> LockFile {
    let path = absolute(process, path).unwrap_or_else(|| path.to_owned());
    let mut lock = LockFile {
        path: path.to_string_lossy().into(),
        is_marker,
        modified: None,
        holders: None,
        shared_file_system: None,
        maker: None,
    };
    let file = path
        .is_absolute()
        .then(|| process.files.locate_in_root(&path));
    if let Some(Ok(file)) = file {
        examine(process, file.into(), now, &mut lock);
    }
    lock
}

fn absolute(process: &Process, path: &Path) -> Option<PathBuf> {
    let link = |name| process.directory.link(&process.directory.shared(name)).ok();
    let (root, directory) = (link("root")?, link("cwd")?);
    let directory = Path::new("/").join(directory.strip_prefix(root).ok()?);
    Some(directory.join(path).components().collect())
}

/// `file` is only located, and not open.
fn examine(process: &Process, file: File, now: Duration, lock: &mut LockFile) -> Option<()> {
    let (metadata, real_path) = (
        file.metadata().ok()?,
        std::fs::read_link(own_link(&file)).ok()?,
    );
    let age = metadata
        .modified()
        .ok()
        .and_then(|time| time.elapsed().ok());
    lock.modified = age.map(|age| Moment::before(now, age));
    let mounts = process.files.mounts.recent();
    let shared = mounts.by_path(&real_path).filter(|mount| !is_local(mount));
    lock.shared_file_system = shared.map(|mount| mount.fs_type.as_str().into());
    lock.holders = Some(if lock.is_marker {
        // The target chooses the path. The kernel's own files, which a read may change, have no size.
        if metadata.is_file() && (1..=MAX_MARKER_BYTES).contains(&metadata.len()) {
            lock.maker = maker(&file);
        }
        // Whoever made the file keeps it open.
        holders::of(&real_path, None)
    } else {
        drop(file);
        let pids = FileLocks::read().holders_of(metadata.ino(), &real_path);
        pids.into_iter().filter_map(process_owner).collect()
    });
    Some(())
}

/// `filelock` writes a pid and a host, a line each. Any other content is none of our business.
fn maker(located: &File) -> Option<(u32, Arc<str>)> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(own_link(located))
        .ok()?;
    let mut text = String::new();
    file.take(MAX_MARKER_BYTES).read_to_string(&mut text).ok()?;
    let mut lines = text.lines();
    let (pid, host) = (lines.next()?.parse().ok()?, lines.next()?);
    let is_in_host_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (!host.is_empty() && host.bytes().all(is_in_host_name)).then(|| (pid, host.into()))
}
