//! The file descriptors that a thread in `poll`, `select` or `epoll_wait` watches.

use hangprobe_model::{FileKind, Memory, OpenFile, SocketRole};

use crate::{Call, Process};

/// Of a larger set only the lowest are looked at. A server opens its listener before its connections.
pub(super) const MAX_DESCRIPTORS: usize = 256;
const MAX_READ: u64 = 1 << 16;
/// How many go into a recording.
const MAX_KEPT: usize = 8;

/// In order.
pub(super) fn descriptors(call: &Call, process: &Process) -> Option<Vec<i32>> {
    let [first, second, third, ..] = call.arguments;
    let read = |address, length: u64| {
        let mut bytes = vec![0; length as usize];
        process
            .memory
            .read_exact(address, &mut bytes)
            .map(|()| bytes)
    };
    let mut descriptors: Vec<i32> = match call.name() {
        // Of these calls, only `poll` goes on under the name `restart_syscall`.
        "poll" | "ppoll" | "restart_syscall" => {
            let entries = read(
                first,
                second.min(MAX_READ) * size_of::<libc::pollfd>() as u64,
            )?;
            let entries = entries.as_chunks::<8>().0.iter();
            entries
                .map(|&[a, b, c, d, ..]| i32::from_ne_bytes([a, b, c, d]))
                .collect()
        }
        "select" | "pselect6" => {
            let count = u64::from(first as u32).min(MAX_READ);
            let sets = [second, third].into_iter().filter(|&set| set != 0);
            let sets: Vec<_> = sets
                .map(|set| read(set, count.div_ceil(8)))
                .collect::<Option<_>>()?;
            let is_set = |&at: &i32| {
                sets.iter()
                    .any(|set| set[at as usize / 8] >> (at % 8) & 1 == 1)
            };
            (0..count as i32).filter(is_set).collect()
        }
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
            let directory = &process.directory;
            let info = directory
                .text(&directory.shared(&format!("fdinfo/{}", first as i32)))
                .ok()?;
            let number = |line: &str| {
                line.strip_prefix("tfd:")?
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            };
            info.lines().filter_map(number).collect()
        }
        _ => return None,
    };
    descriptors.retain(|&descriptor| descriptor >= 0);
    descriptors.sort_unstable();
    descriptors.dedup();
    Some(descriptors)
}

/// Those by which clients come, then connections to servers, then the rest.
pub(super) fn most_telling(files: impl Iterator<Item = OpenFile>) -> Vec<OpenFile> {
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|file| {
        (
            !file.admits_clients(),
            file.socket != Some(SocketRole::Connected),
            // An event loop wakes itself through a pair of Unix sockets.
            !file.name.starts_with("tcp "),
            file.kind == FileKind::Other,
        )
    });
    files.truncate(MAX_KEPT);
    files
}
