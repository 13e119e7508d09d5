//! The kernel's report of a task that has been in state D for too long.

use std::time::Duration;

use hangprobe_model::{FailureKind, FrameKind, SchedulerState};

use super::Format;
use crate::dumps::line::{Entry, Facts, Header, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::{Tool, Traits};

pub const FORMAT: Format = Format::new(parse);

const KERNEL: Tool = &Traits::report("the kernel");

static HUNG: Pattern = Pattern::new(
    r"^(?:INFO: )?task (.{1,64}):([0-9]+) blocked (?:in I/O wait )?for more than ([0-9]+) seconds",
);
static LEADER: Pattern = Pattern::new(r"^task:.* tgid: *([0-9]+)");
/// A `?` marks an address that is on the stack, but that the unwinder did not come by.
static FRAME: Pattern = Pattern::new(
    r"^(?:\[<[0-9a-f]+>\] )?(\? )?([A-Za-z_][0-9A-Za-z_]*)[0-9A-Za-z_.]*\+0x[0-9a-f]+/0x[0-9a-f]+(?: \[([0-9A-Za-z_-]+)[^\]]*\])?(?: \([A-Z]\))?$",
);

fn parse(text: &str, context: Option<Tool>) -> Option<Line> {
    if let Some(found) = HUNG.captures(text) {
        let header = Header {
            tid: found[2].parse().ok(),
            name: Some(found[1].into()),
            scheduler: Some(SchedulerState::Uninterruptible),
            ..Header::default()
        };
        let kind = FailureKind::Blocked(Duration::from_secs(found[3].parse().ok()?));
        return Some(Line::Report(
            KERNEL,
            Facts::of_pid(header.tid),
            header,
            Some(kind),
        ));
    }
    if context != Some(KERNEL) {
        return None;
    }
    if let Some(found) = LEADER.captures(text) {
        return Some(Line::Leader(found[1].parse().ok()?));
    }
    if let Some(found) = FRAME.captures(text) {
        let mut entry =
            Entry::native(&found[2]).in_module(found.get(3).map_or("", |it| it.as_str()));
        entry.frame.kind = FrameKind::Kernel;
        return Some(match found.get(1) {
            Some(_) => Line::Known,
            None => Line::Frame(KERNEL, entry),
        });
    }
    match text {
        "Call Trace:" | "Call trace:" => Some(Line::Frames(KERNEL, Header::default())),
        "</TASK>" => Some(Line::Close),
        _ if text == "<TASK>" || text.starts_with("? 0x") => Some(Line::Known),
        _ => None,
    }
}
