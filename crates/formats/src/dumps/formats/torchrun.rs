//! What torchrun and `torch.multiprocessing.spawn` say of their workers' ends.
//!
//! torchrun's "root cause" is the first dead worker that it came upon, which is often one that only followed. So it is not used.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::failure;
use crate::dumps::line::{Facts, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::Tool;

pub const FORMAT: Format = Format::new(parse);

static HOST: Pattern = Pattern::new(r"^host +: (\S+)$");
static RANK: Pattern = Pattern::new(r"^rank +: ([0-9]+) \(local_rank: ");
static EXIT: Pattern = Pattern::new(
    r"(?:^exitcode +:|failed \(exitcode:) (-?[0-9]+)(?:\) local_rank: [0-9]+)? \(pid: ([0-9]+)\)",
);
/// The agent's pid follows the time.
static AGENT: Pattern =
    Pattern::new(r"(?-u:\b)E[0-9]{4} [0-9:.]+ ([0-9]+) \S+\] failed \(exitcode:");
static CLOSING: Pattern = Pattern::new(r"Sending process ([0-9]+) closing signal (SIG[A-Z0-9]+)");
static RAISED: Pattern =
    Pattern::new(r"^-- Process ([0-9]+) terminated with the following error:$");
static SPAWNED: Pattern = Pattern::new(
    r"ProcessExitedException: process ([0-9]+) terminated with (?:signal (SIG[A-Z0-9]+)|exit code ([0-9]+))",
);

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if let Some(found) = HOST.captures(text) {
        let host = (&found[1] != "localhost").then(|| found[1].into());
        return Some(Line::Names(Facts {
            host,
            ..Facts::default()
        }));
    }
    if let Some(found) = RANK.captures(text) {
        return Some(Line::Names(Facts::of_rank(found[1].parse().ok())));
    }
    let worker = |pid: &str| Facts {
        has_agent: true,
        ..Facts::of_pid(pid.parse().ok())
    };
    if let Some(found) = EXIT.captures(text) {
        let who = Facts {
            launcher: AGENT.captures(text).and_then(|it| it[1].parse().ok()),
            ..worker(&found[2])
        };
        return Some(Line::Ended(who, failure::of_status(found[1].parse().ok()?)));
    }
    if let Some(found) = CLOSING.captures(text) {
        return Some(Line::Ended(
            worker(&found[1]),
            FailureKind::Signal(failure::signal(&found[2])?),
        ));
    }
    let spawned = |index: &str| Facts {
        has_agent: true,
        ..Facts::of_rank(index.parse().ok())
    };
    if let Some(found) = RAISED.captures(text) {
        return Some(Line::Heading(spawned(&found[1])));
    }
    let found = SPAWNED.captures(text)?;
    let kind = match found.get(2) {
        Some(name) => FailureKind::Signal(failure::signal(name.as_str())?),
        None => FailureKind::Status(found[3].parse().ok()?),
    };
    Some(Line::Ended(spawned(&found[1]), kind))
}
