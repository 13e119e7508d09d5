//! Finds who has the other end of a pipe.

use hangprobe_model::{Direction, OpenFile, Wait, WaitKind};

use super::holders;
use crate::proc::ProcDir;

pub(super) fn wait(
    process: &ProcDir,
    descriptor: i32,
    file: &OpenFile,
    reads: bool,
) -> Option<Wait> {
    let name = process.descriptor_link(descriptor).ok()?;
    let (kind, other_way) = if reads {
        (WaitKind::PipeRead, Direction::Write)
    } else {
        (WaitKind::PipeWrite, Direction::Read)
    };
    Some(Wait {
        kind,
        object: Some(file.name.clone()),
        owners: holders::of(&name, Some(other_way)),
    })
}
