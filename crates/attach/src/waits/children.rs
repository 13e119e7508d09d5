use std::sync::Arc;

use hangprobe_model::{Wait, WaitKind};

use super::process_owner;
use crate::Call;
use crate::proc::{ProcDir, Task};

/// The children whose exit would end a `wait4` or `waitid`.
pub(super) fn wait(call: &Call, process: &ProcDir) -> Option<Wait> {
    let wanted = match (call.name(), call.arguments) {
        ("wait4", [pid, ..]) => u32::try_from(pid as i32).ok().filter(|&pid| pid > 0),
        (_, [kind, pid, ..]) => (kind as u32 == libc::P_PID).then_some(pid as u32),
    };
    let is_wanted = |&child: &u32| {
        let inner_pid = || Some(Task::new(Arc::new(ProcDir::open(child).ok()?), child).status().ok()?.inner_tid);
        wanted.is_none() || wanted == Some(child) || wanted == inner_pid()
    };
    let lists = process.thread_ids().into_iter().filter_map(|tid| process.text(&format!("task/{tid}/children")).ok());
    let lists: String = lists.collect();
    let children = lists.split_ascii_whitespace().filter_map(|child| child.parse().ok());
    Some(Wait {
        kind: WaitKind::Child,
        object: None,
        owners: children.filter(is_wanted).filter_map(process_owner).collect(),
    })
}
