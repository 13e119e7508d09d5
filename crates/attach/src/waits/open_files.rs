//! Names the file, socket or device that a call works on, without touching it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;

use hangprobe_model::{FileKind, Memory, OpenFile};

use crate::calls::Subject;
use crate::mounts::{Key, is_local};
use crate::net::socket_inode;
use crate::proc::field;
use crate::{Call, Process};

/// To sleep on one of their files is to wait for an event, and not for storage.
const EVENT_SOURCES: &[&str] = &[
    "proc", "sysfs", "tracefs", "debugfs", "cgroup", "cgroup2", "mqueue",
];

pub(super) struct OpenFiles {
    process: Arc<Process>,
    proc_only: bool,
}

impl OpenFiles {
    pub fn new(process: Arc<Process>, proc_only: bool) -> Self {
        Self { process, proc_only }
    }

    /// The descriptor, if the call has one, and its file.
    pub fn of(&self, call: &Call) -> Option<(Option<i32>, Option<OpenFile>)> {
        let descriptor = match call.subject()? {
            Subject::Descriptor(descriptor) => descriptor,
            _ if self.proc_only => return None,
            Subject::Polled(address) => self.process.memory.read_u32(address)?.cast_signed(),
            Subject::Path { directory, address } => {
                return Some((None, self.at_path(directory, address)));
            }
        };
        Some((Some(descriptor), self.by_descriptor(descriptor)))
    }

    fn at_path(&self, directory: i32, address: u64) -> Option<OpenFile> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.process.memory.read(address, &mut bytes);
        let path = OsStr::from_bytes(
            CStr::from_bytes_until_nul(&bytes[..length])
                .ok()?
                .to_bytes(),
        );
        let base = if directory == libc::AT_FDCWD {
            "cwd".to_owned()
        } else {
            format!("fd/{directory}")
        };
        let base = self
            .process
            .directory
            .link(&self.process.directory.shared(&base))
            .unwrap_or_default();
        let path = if path.is_empty() {
            base
        } else {
            base.join(path)
        };
        // A path that looks local may lead anywhere by a symbolic link.
        let mounts = self.process.files.mounts.recent();
        let file_system = mounts
            .by_path(&path)
            .filter(|mount| !is_local(mount))
            .map(|mount| mount.fs_type.as_str().into());
        Some(OpenFile {
            file_system,
            ..OpenFile::new(kind_of_path(&path), path.to_string_lossy())
        })
    }

    pub fn by_descriptor(&self, descriptor: i32) -> Option<OpenFile> {
        Some(OpenFile {
            descriptor: Some(descriptor),
            ..self.describe(descriptor)?
        })
    }

    fn describe(&self, descriptor: i32) -> Option<OpenFile> {
        let directory = self.process.directory.clone();
        let link = directory.shared(&format!("fd/{descriptor}"));
        let path = directory.link(&link).ok()?;
        let name = path.to_string_lossy();
        let unnamed = |kind, name: Arc<str>| Some(OpenFile::new(kind, name));
        if let Some(inode) = socket_inode(&path) {
            let listed = self.process.network.socket(inode);
            let unlisted = || OpenFile::new(FileKind::Socket, name);
            return Some(listed.map_or_else(unlisted, |socket| socket.describe(inode)));
        } else if !path.is_absolute() {
            return unnamed(
                if name.starts_with("pipe:") {
                    FileKind::Pipe
                } else {
                    FileKind::Other
                },
                name.into(),
            );
        } else if kind_of_path(&path) != FileKind::File {
            return unnamed(kind_of_path(&path), name.into());
        }

        let info = directory
            .text(&directory.shared(&format!("fdinfo/{descriptor}")))
            .unwrap_or_default();
        let mount_id = field(&info, "mnt_id").and_then(|id| id.parse().ok());
        let mount = mount_id.and_then(|id| self.process.files.mounts.find(Key::Id(id)));
        let mount = mount.as_deref();
        // Asking a remote file system for the file's type could block.
        let metadata = || std::fs::metadata(format!("/proc/{}/{link}", directory.pid()));
        if mount.is_some_and(is_local) && metadata().is_ok_and(|file| file.file_type().is_fifo()) {
            return unnamed(FileKind::Pipe, name.into());
        }
        let file_system = mount.map(|mount| mount.fs_type.as_str());
        let kind = if file_system.is_some_and(|kind| EVENT_SOURCES.contains(&kind)) {
            FileKind::Other
        } else {
            FileKind::File
        };
        Some(OpenFile {
            file_system: file_system.map(Arc::from),
            ..OpenFile::new(kind, name)
        })
    }
}

fn kind_of_path(path: &Path) -> FileKind {
    let path = path.to_string_lossy();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix));
    if starts(&["/dev/pts/", "/dev/tty", "/dev/console", "/dev/ptmx"]) {
        FileKind::Terminal
    } else if starts(&["/dev/"]) && !starts(&["/dev/shm/", "/dev/hugepages/", "/dev/mqueue/"]) {
        FileKind::Device
    } else {
        FileKind::File
    }
}
