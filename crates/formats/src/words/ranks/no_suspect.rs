//! Says why no rank is blamed.

use hangprobe_model::{FindingKind, RankComparison, RankGroup, Scope, Standing};

use super::{Narrator, label, plain};
use crate::words::{FindingText, capitalize};

impl Narrator<'_> {
    pub(super) fn no_suspect(&self, kind: FindingKind, crowd: &RankGroup) -> FindingText {
        let RankComparison { job, groups, .. } = self.comparison;
        let is_alike = crowd.members.len() == job.ranks.len();
        let waits = capitalize(&self.waits(crowd, is_alike));
        let other_place = groups
            .iter()
            .filter(|group| group.standing == Standing::Waiting)
            .nth(1);
        let rendezvous = crowd
            .threads()
            .find_map(|thread| self.words.of_rendezvous(thread));
        if let Some(rendezvous) = rendezvous.filter(|_| !self.comparison.not_joined.is_empty()) {
            let hint = "Check that every rank was started, with the same address and size, and that its node can reach that address.";
            plain(format!("{waits}. {rendezvous}"), hint.to_owned())
        } else if kind == FindingKind::UnsampledRanks {
            let unsampled = match job.unsampled.is_empty() {
                true => "The job may have ranks that were not sampled, and those may only be slow."
                    .to_owned(),
                false => format!("{}, and may only be slow.", capitalize(&self.unsampled())),
            };
            // A rank that is alone has a finding of its own, which says where it waits.
            let (summary, waits) = match job.ranks.len() {
                1 => (
                    unsampled,
                    Vec::from_iter(
                        self.comparison
                            .waits
                            .is_empty()
                            .then(|| format!("{waits}.")),
                    ),
                ),
                _ => (format!("{waits}. {unsampled}"), Vec::new()),
            };
            let hint = match self.words.recording.unreached.is_empty() {
                true => format!("Include every rank: {}", self.command()),
                false => "Look first at the nodes that did not answer.".to_owned(),
            };
            FindingText {
                waits,
                ..plain(summary, hint)
            }
        } else if self.comparison.waits.iter().any(|wait| wait.may_be_moving) {
            let summary = "The ranks wait for messages that may only be slow: their other sides may have been begun, and no counter shows whether data moves.";
            let hint = "Compare the time waited with the size of the messages, and look at the traffic on the links.";
            plain(summary.to_owned(), hint.to_owned())
        } else if let Some(wait) = self.unexplained_wait() {
            let hint = "Compare the paths to these calls, and what each rank did before them.";
            plain(
                format!(
                    "Other ranks wait for {}, and who holds that up could not be read.",
                    label(&wait.ranks())
                ),
                hint.to_owned(),
            )
        } else if let Some(other) = other_place {
            let summary = "The ranks wait in different places, and neither side stands out.";
            let hint = "Not all peers could be read. Compare the paths to these calls.";
            FindingText {
                waits: vec![format!("{waits}, and {}.", self.waits(other, false))],
                ..plain(summary.to_owned(), hint.to_owned())
            }
        } else if is_alike && job.ranks.len() > 1 {
            plain(
                format!("{waits}, and none stands out."),
                self.alike_hint(crowd),
            )
        } else {
            plain(
                format!("{waits}."),
                "Nothing shows what the other ranks do.".to_owned(),
            )
        }
    }

    fn alike_hint(&self, crowd: &RankGroup) -> String {
        let is_read = !self.comparison.waits.is_empty();
        match crowd.scope() {
            _ if self.comparison.nccl.as_ref().is_some_and(|nccl| nccl.launched > 0 && nccl.lags.is_empty()) => {
                "Look for collectives of different sizes, a send with no receive, a kernel that does not end, or a fault of a GPU or a link."
            }
            _ if is_read => "Not all that these calls wait for could be read.",
            Scope::Any => "Their peers could not be read. Check whether each waits for another to go first.",
            _ => "The call's arguments could not be read. Compare them on each rank, such as counts and communicators.",
        }
        .to_owned()
    }
}
