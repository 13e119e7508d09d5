//! A paused container or a suspended Slurm job looks asleep, and must not be taken for hung.

use std::fs;
use std::path::Path;

use procfs::process::MountInfo;

use super::ProcDir;
use crate::mounts::own_mounts;

pub(crate) fn is_frozen(process: &ProcDir) -> bool {
    let memberships = process.text(&process.shared("cgroup")).unwrap_or_default();
    memberships
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        .any(|(controllers, group)| {
            own_mounts()
                .all()
                .iter()
                .any(|mount| match mount.fs_type.as_str() {
                    "cgroup2" if controllers.is_empty() => {
                        says(mount, group, "cgroup.events", "frozen 1")
                    }
                    "cgroup"
                        if controllers.contains("freezer")
                            && mount.super_options.contains_key("freezer") =>
                    {
                        says(mount, group, "freezer.state", "FROZEN")
                    }
                    _ => false,
                })
        })
}

fn says(mount: &MountInfo, group: &str, file: &str, word: &str) -> bool {
    let path = Path::new(group)
        .strip_prefix(&mount.root)
        .map(|below| mount.mount_point.join(below).join(file));
    path.is_ok_and(|path| fs::read_to_string(path).is_ok_and(|text| text.contains(word)))
}
