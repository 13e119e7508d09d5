use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use hangprobe_model::{ChildEnd, DeadChild, Owner, Wait, WaitKind};
use rustc_hash::FxHashMap;

use super::process_owner;
use crate::Call;
use crate::proc::{ProcDir, Task};

const MAX_EXAMINED: usize = 256;
const MAX_DEAD: usize = 8;

/// A process's live children. Each thread lists only its own, and may wait for any.
pub(super) struct Children {
    any: Arc<Wait>,
    /// By pid, both as we see it and in the child's own namespace.
    by_pid: FxHashMap<u32, Vec<Owner>>,
}

impl Children {
    pub fn of(process: &ProcDir) -> Self {
        let (mut all, mut by_pid) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for child in list(process) {
            let Some(owner) = process_owner(child) else {
                continue;
            };
            for pid in inner_pid(child)
                .filter(|&inner| inner != child)
                .into_iter()
                .chain([child])
            {
                by_pid.entry(pid).or_default().push(owner.clone());
            }
            all.push(owner);
        }
        Self {
            any: wait_for(all),
            by_pid,
        }
    }

    /// Its owners are the children whose exit would end a `wait4` or `waitid`.
    pub fn wait(&self, call: &Call) -> Arc<Wait> {
        let wanted = match (call.name(), call.arguments) {
            ("wait4", [pid, ..]) => u32::try_from(pid as i32).ok().filter(|&pid| pid > 0),
            (_, [kind, pid, ..]) => (kind as u32 == libc::P_PID).then_some(pid as u32),
        };
        wanted.map_or_else(
            || self.any.clone(),
            |pid| wait_for(self.by_pid.get(&pid).cloned().unwrap_or_default()),
        )
    }
}

/// The wait of a thread in `vfork`. The kernel lists its children in the order of their births.
pub(super) fn newest(process: &ProcDir, tid: u32) -> Option<Arc<Wait>> {
    let list = process.text(&format!("task/{tid}/children")).ok()?;
    let child = list.split_ascii_whitespace().next_back()?.parse().ok()?;
    Some(wait_for(vec![process_owner(child)?]))
}

pub struct ChildList {
    /// In order, and with those that have exited and wait to be collected.
    pub pids: Vec<u32>,
    /// Some of those that wait to be collected, if they failed.
    pub dead: Vec<DeadChild>,
}

pub(super) fn examine(process: &ProcDir) -> ChildList {
    let dead = |&pid: &u32| {
        let stat = ProcDir::open(pid)
            .ok()?
            .stat("stat")
            .ok()
            .filter(|stat| stat.state == 'Z' && stat.num_threads == 1)?;
        let status = ExitStatus::from_raw(stat.exit_code.filter(|&code| code != 0)?);
        let end = status
            .signal()
            .map(ChildEnd::Signal)
            .or(status.code().map(ChildEnd::Status))?;
        Some(DeadChild {
            pid,
            program: stat.comm.into(),
            end,
        })
    };
    let mut pids = list(process);
    pids.sort_unstable();
    let examined = pids.iter().take(MAX_EXAMINED);
    ChildList {
        dead: examined.filter_map(dead).take(MAX_DEAD).collect(),
        pids,
    }
}

fn list(process: &ProcDir) -> Vec<u32> {
    let of_thread = |tid| process.text(&format!("task/{tid}/children")).ok();
    let lists: String = process
        .thread_ids()
        .into_iter()
        .filter_map(of_thread)
        .collect();
    lists
        .split_ascii_whitespace()
        .filter_map(|child| child.parse().ok())
        .collect()
}

fn inner_pid(pid: u32) -> Option<u32> {
    Some(
        Task::new(Arc::new(ProcDir::open(pid).ok()?), pid)
            .status()
            .ok()?
            .inner_tid,
    )
}

fn wait_for(owners: Vec<Owner>) -> Arc<Wait> {
    Arc::new(Wait {
        kind: WaitKind::Child,
        object: None,
        owners,
    })
}
