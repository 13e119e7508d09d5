//! What NCCL says of a job's ranks.

use hangprobe_model::{NcclComparison, NcclFault, NcclLag, NcclState, RankSet};

use super::super::{FindingText, capitalize};
use super::{Narrator, label};

/// Of lags, of faults, and of the places of ranks that were not sampled.
const MAX_LISTED: usize = 3;

impl Narrator<'_> {
    pub(super) fn behind(&self, nccl: &NcclComparison) -> FindingText {
        let job = &self.comparison.job;
        let sole = nccl.suspects.last().filter(|_| nccl.suspects.len() == 1);
        let who = match sole.and_then(|number| job.index_of(number)) {
            Some(index) => self.named(job.ranks[index].0, job.ranks[index].1),
            None => label(&nccl.suspects),
        };
        let is_lost = nccl
            .faults
            .first()
            .is_some_and(|it| it.state <= NcclState::Unresponsive);
        let verb = |one, many| if sole.is_some() { one } else { many };
        let (what, hint) = match (is_lost, nccl.is_by_minority) {
            (true, _) => (
                format!("{} not answer NCCL", verb("does", "do")),
                "Check that its node is up, and that the process lives and is not stopped.",
            ),
            (_, true) => (
                format!(
                    "{} in another collective than most, and probably to blame",
                    verb("is", "are")
                ),
                "Every rank must make the same collective calls in the same order. Look for a branch or a skipped step.",
            ),
            _ => (
                format!(
                    "{} not launched a collective that the others wait in",
                    verb("has", "have")
                ),
                "Look for what keeps it from that call: an earlier kernel that does not end, a branch, or fewer batches.",
            ),
        };
        let unsampled = nccl
            .places
            .iter()
            .filter(|place| job.index_of(place.0).is_none());
        let places = (unsampled.take(MAX_LISTED)).map(|(number, host, pid)| {
            format!("Rank {number} is pid {pid} on {host}, and was not sampled.")
        });
        let stacks = (self.comparison.suspect_groups().take(MAX_LISTED))
            .filter(|group| {
                self.comparison
                    .crowd_group()
                    .is_none_or(|crowd| crowd.site != group.site)
            })
            .map(|group| {
                format!(
                    "Rank {} is {}.",
                    group.members[0].number,
                    self.doing(&group.members[0])
                )
            });
        FindingText {
            summary: format!("{} {what}.", capitalize(&who)),
            evidence: places.collect(),
            waits: stacks.collect(),
            hint: Some(hint.to_owned()),
            ..FindingText::default()
        }
    }
}

pub(super) fn evidence(nccl: &NcclComparison) -> Vec<String> {
    let faults = nccl.faults.iter().take(MAX_LISTED).map(of_fault);
    let mut sentences: Vec<_> = faults
        .chain(nccl.lags.iter().take(MAX_LISTED).map(of_lag))
        .collect();
    if sentences.is_empty() && nccl.launched > 0 {
        sentences.push("By NCCL's counts, every rank has launched the same collectives. It does not count sends, receives or CUDA graphs.".to_owned());
    }
    sentences
}

fn of_lag(
    NcclLag {
        communicator,
        collective,
        behind,
        ahead,
    }: &NcclLag,
) -> String {
    let has = |ranks: &RankSet| if ranks.len() == 1 { "has" } else { "have" };
    let others = match ahead.0.is_empty() {
        true => "others have".to_owned(),
        false => format!("{} {}", label(&ahead.0), has(&ahead.0)),
    };
    format!(
        "On NCCL communicator {communicator}, {others} launched {collective} number {}, and {} {} launched only {}.",
        ahead.1,
        label(&behind.0),
        has(&behind.0),
        behind.1
    )
}

fn of_fault(
    NcclFault {
        state,
        error,
        ranks,
    }: &NcclFault,
) -> String {
    let ranks = label(ranks);
    match (state, error) {
        (NcclState::Dead, _) => format!("NCCL has given up {ranks} as dead."),
        (NcclState::Unresponsive, _) => format!("NCCL got no answer from {ranks}."),
        (_, Some(code)) => format!("NCCL reports {} on {ranks}.", error_name(*code)),
        (_, None) => format!("An NCCL communicator was aborted on {ranks}."),
    }
}

fn error_name(code: u32) -> String {
    let name = match code {
        1 => "ncclUnhandledCudaError",
        2 => "ncclSystemError",
        3 => "ncclInternalError",
        4 => "ncclInvalidArgument",
        5 => "ncclInvalidUsage",
        6 => "ncclRemoteError",
        _ => return format!("error {code}"),
    };
    name.to_owned()
}
