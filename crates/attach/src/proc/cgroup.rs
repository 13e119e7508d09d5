//! What a process's control groups say about it.

use std::path::Path;
use std::{fs, io};

use procfs::process::MountInfo;

use super::{ProcDir, is_gone};
use crate::descriptors::retry_while_out_of_files;
use crate::mounts::own_mounts;

/// A paused container or a suspended Slurm job looks asleep, and must not be taken for hung.
pub(crate) fn is_frozen(process: &ProcDir) -> io::Result<bool> {
    let texts = read_all(process, "freezer", "freezer.state", "cgroup.events")?;
    let is_frozen = |text: &String| text.contains("FROZEN") || text.contains("frozen 1");
    Ok(texts.iter().any(is_frozen))
}

/// How many processes of its group the out-of-memory killer has ended.
pub(crate) fn oom_kills(process: &ProcDir) -> Option<u64> {
    let texts = read_all(process, "memory", "memory.oom_control", "memory.events").ok()?;
    let mut lines = texts.iter().flat_map(|text| text.lines());
    lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// Whether its sockets get the same traffic class and priority as ours would.
pub(crate) fn has_our_network_class(process: &ProcDir) -> bool {
    let classes = |process: &ProcDir| {
        let memberships = empty_if_absent(process.text(&process.shared("cgroup"))).ok()?;
        let classes = groups(&memberships).filter(|(controllers, _)| controllers.contains("net_"));
        Some(Vec::from_iter(classes.map(|(_, group)| group.to_owned())))
    };
    let ours = ProcDir::own().ok().and_then(|own| classes(&own));
    ours.is_some() && ours == classes(process)
}

/// The controllers of each hierarchy, and the process's group in it.
fn groups(memberships: &str) -> impl Iterator<Item = (&str, &str)> {
    memberships
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// A controller's file, which has another name in each version of control groups.
fn read_all(
    process: &ProcDir,
    controller: &str,
    version_1: &str,
    version_2: &str,
) -> io::Result<Vec<String>> {
    let memberships = empty_if_absent(process.text(&process.shared("cgroup")))?;
    let mut texts = Vec::new();
    for (controllers, group) in groups(&memberships) {
        for mount in own_mounts().all() {
            let has_controller =
                controllers.contains(controller) && mount.super_options.contains_key(controller);
            let file = match mount.fs_type.as_str() {
                "cgroup2" if controllers.is_empty() => version_2,
                "cgroup" if has_controller => version_1,
                _ => continue,
            };
            texts.push(read(mount, group, file)?);
        }
    }
    Ok(texts)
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
