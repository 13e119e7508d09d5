//! A paused container or a suspended Slurm job looks asleep, and must not be taken for hung.

use std::path::Path;
use std::{fs, io};

use procfs::process::MountInfo;

use super::{ProcDir, is_gone};
use crate::descriptors::retry_while_out_of_files;
use crate::mounts::own_mounts;

pub(crate) fn is_frozen(process: &ProcDir) -> io::Result<bool> {
    let memberships = empty_if_absent(process.text(&process.shared("cgroup")))?;
    let groups = memberships
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    for (controllers, group) in groups {
        for mount in own_mounts().all() {
            let has_freezer =
                controllers.contains("freezer") && mount.super_options.contains_key("freezer");
            let (file, word) = match mount.fs_type.as_str() {
                "cgroup2" if controllers.is_empty() => ("cgroup.events", "frozen 1"),
                "cgroup" if has_freezer => ("freezer.state", "FROZEN"),
                _ => continue,
            };
            if read(mount, group, file)?.contains(word) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn read(mount: &MountInfo, group: &str, file: &str) -> io::Result<String> {
    let Ok(below) = Path::new(group).strip_prefix(&mount.root) else {
        return Ok(String::new());
    };
    let path = mount.mount_point.join(below).join(file);
    empty_if_absent(retry_while_out_of_files(|| fs::read_to_string(&path)))
}

/// A kernel without control groups, and the root group, have no such files and cannot be frozen.
fn empty_if_absent(text: io::Result<String>) -> io::Result<String> {
    match text {
        Err(error) if is_gone(&error) => Ok(String::new()),
        text => text,
    }
}
