//! What Open MPI's `mpirun`, and the `mpiexec` of MPICH and Intel MPI, say of a rank that has ended the job.

use hangprobe_model::FailureKind;

use super::Format;
use crate::dumps::failure;
use crate::dumps::line::{Facts, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::Tool;

pub const FORMAT: Format = Format::new(parse);

static SIGNALLED: Pattern = Pattern::new(
    r"^\S+ noticed that process rank ([0-9]+) with PID ([0-9]+) on node (\S+) exited on(?: signal ([0-9]+))?",
);
/// Open MPI 5 breaks that line before `signal`.
static REST: Pattern = Pattern::new(r"^signal ([0-9]+) \([^()]+\)\.$");
static EXITED: Pattern = Pattern::new(r"^Process name: \[(?:\[[0-9]+,[0-9]+\]|[^ ,]+),([0-9]+)\]$");
static STATUS: Pattern = Pattern::new(r"^(?:Exit code|= +EXIT (?:CODE|STATUS)): +([0-9]+)$");
static ABORT: Pattern = Pattern::new(concat!(
    r"^MPI_ABORT was invoked on rank ([0-9]+) in communicator MPI_COMM_WORLD",
    r"|^Abort\(-?[0-9]+\) on node ([0-9]+) .*application called MPI_Abort",
    r"|^application called MPI_Abort\(MPI_COMM_WORLD, -?[0-9]+\) - process ([0-9]+)",
));
/// An error in a call, with MPI's default handler. MPICH calls the loss of a peer "Other", so that one is no cause.
static FATAL: Pattern = Pattern::new(
    r"^Abort\(-?[0-9]+\) on node ([0-9]+) \(rank [^)]*\): Fatal error in \S+: (Other MPI error|Unknown error)?",
);
static REPORTER: Pattern = Pattern::new(r"^\*\*\* reported by process \[[0-9]+,([0-9]+)\]$");
static ERROR_CLASS: Pattern = Pattern::new(r"^\*\*\* (MPI_ERR_[A-Z_]+): ");
static HYDRA: Pattern = Pattern::new(r"^= +(?:RANK ([0-9]+) )?PID ([0-9]+) RUNNING AT (\S+)$");
static KILLED: Pattern = Pattern::new(r"^= +KILLED BY SIGNAL: ([0-9]+)");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if let Some(found) = SIGNALLED.captures(text).or_else(|| HYDRA.captures(text)) {
        let who = Facts {
            rank: found.get(1).and_then(|rank| rank.as_str().parse().ok()),
            // Open MPI 4 has often forgotten the pid by then.
            pid: found[2].parse().ok().filter(|&pid| pid > 0),
            host: Some(found[3].into()),
            // Open MPI names one rank, and Intel MPI each.
            launcher: (!text.starts_with('=')).then_some(0),
            ..Facts::default()
        };
        return Some(match found.get(4) {
            Some(signal) => Line::Ended(who, FailureKind::Signal(signal.as_str().parse().ok()?)),
            None => Line::Names(who),
        });
    }
    if let Some(found) = REST.captures(text).or_else(|| KILLED.captures(text)) {
        return Some(Line::Ended(
            Facts::default(),
            FailureKind::Signal(found[1].parse().ok()?),
        ));
    }
    if let Some(found) = EXITED.captures(text) {
        return Some(Line::Names(Facts {
            launcher: Some(0),
            ..Facts::of_rank(found[1].parse().ok())
        }));
    }
    if let Some(found) = STATUS.captures(text) {
        let status = found[1].parse().ok()?;
        // MPICH gives a signal's number as the code, and so cannot be taken at its word.
        let is_unclear = text.contains("EXIT CODE") && (3..=15).contains(&status);
        return Some(match is_unclear {
            true => Line::Known,
            false => Line::Ended(Facts::default(), failure::of_status(status)),
        });
    }
    if let Some(rest) = text.strip_prefix("YOUR APPLICATION TERMINATED WITH THE EXIT STRING: ") {
        return Some(Line::Ended(
            Facts::default(),
            FailureKind::Signal(failure::signal(rest)?),
        ));
    }
    if let Some(found) = REPORTER.captures(text) {
        return Some(Line::Names(Facts::of_rank(found[1].parse().ok())));
    }
    if let Some(found) = ERROR_CLASS.captures(text) {
        return Some(Line::Ended(
            Facts::default(),
            failure::runtime_error(&found[1]),
        ));
    }
    if let Some(found) = FATAL.captures(text).filter(|it| it.get(2).is_none()) {
        let who = Facts::of_rank(found[1].parse().ok());
        return Some(Line::Ended(who, failure::runtime_error("an MPI error")));
    }
    let found = ABORT.captures(text)?;
    let rank = found.iter().skip(1).flatten().next()?.as_str().parse().ok();
    Some(Line::Ended(Facts::of_rank(rank), FailureKind::MpiAbort))
}
