//! Findings that rest on the peers of the ranks' calls.

use hangprobe_model::{
    Basis, Blame, Finding, OperationKind, Pattern, RankComparison, RankGroup, RankPosition,
    RankSet, RankWait, ThreadId,
};
use rustc_hash::FxHashMap;

use super::super::{FindingText, WaitEdge, Words, capitalize};
use super::chain::verb;
use super::operations::{arrived, details, object};
use super::{MAX_LISTED, Narrator, label};
use crate::labels::{count, gather};

/// Of the ranks in a cycle that is spelled out.
const MAX_ROUND: usize = 8;

impl Words<'_> {
    /// The thread that shows a rank may be that of its data loader, for which the other ranks do not wait themselves.
    fn own_thread(&self, rank: &RankPosition) -> Option<ThreadId> {
        let mut threads = self.recording[rank.process].live_threads.iter().copied();
        let own = rank
            .thread
            .filter(|&it| self.recording[it].info.process == rank.process);
        own.or_else(|| threads.find(|&it| self.recording[it].info.is_main))
    }

    /// From each rank whose call was read to the first rank that it waits for.
    pub(in crate::words) fn rank_edges(&self) -> Vec<WaitEdge> {
        let mut edges = Vec::new();
        for comparison in &self.diagnosis.comparisons {
            let waits = || comparison.waits.iter();
            let in_cycle = RankWait::ranks_in_cycle(&comparison.waits);
            let members = comparison.groups.iter().flat_map(|group| &group.members);
            let thread_of: FxHashMap<_, _> = members
                .map(|member| (member.number, self.own_thread(member)))
                .collect();
            for wait in waits().filter(|wait| !wait.awaited.is_empty()) {
                let (object, owner_label) = (object(&wait.operation), awaited(wait));
                for waiter in &wait.waiters {
                    let is_in_cycle = in_cycle.contains(waiter.number);
                    // One arrow cannot say "any of these".
                    let first = (wait.awaited.iter().take(MAX_ROUND))
                        .min_by_key(|&rank| !(is_in_cycle && in_cycle.contains(rank)))
                        .filter(|_| wait.operation.peer != Some(Pattern::Any));
                    edges.extend(waiter.thread.map(|thread| WaitEdge {
                        waiter: thread,
                        object: object.clone(),
                        owner: first.and_then(|rank| *thread_of.get(&rank)?),
                        owner_label: owner_label.clone(),
                        in_cycle: is_in_cycle,
                    }));
                }
            }
        }
        edges
    }
}

impl Narrator<'_> {
    pub(super) fn cycle(&self, finding: &Finding) -> FindingText {
        let cycles = self.cycles();
        let cycle = &cycles[0];
        let members: RankSet = cycle
            .iter()
            .flat_map(|wait| &wait.in_cycle)
            .copied()
            .collect();
        let probably = if finding.basis == Basis::Proven {
            ""
        } else {
            "probably "
        };
        let rank_of = |&thread| {
            Some(
                self.words
                    .recording
                    .process_of(thread)
                    .info
                    .rank
                    .as_ref()?
                    .number
                    .to_string(),
            )
        };
        let round: Vec<_> = finding.chain.iter().filter_map(rank_of).collect();
        let who = capitalize(&label(&members));
        let mut summary = match members.len() {
            1 => format!("{who} {probably}waits for itself."),
            ranks @ 3..=MAX_ROUND if ranks == round.len() => format!(
                "{who} {probably}wait for each other in a cycle: {} → {}.",
                round.join(" → "),
                round[0]
            ),
            _ => format!("{who} {probably}wait for each other."),
        };
        let mut waits: Vec<_> = self
            .waits_in_cycle()
            .take(MAX_ROUND)
            .map(|wait| self.sentence(wait))
            .collect();
        if let Some(arrived) = near_miss(cycle[0]) {
            let who = capitalize(&label(&cycle[0].ranks()));
            summary = format!(
                "{summary} {who} wants {}. {arrived}",
                object(&cycle[0].operation)
            );
        }
        if let [_, others @ ..] = &cycles[..]
            && !others.is_empty()
        {
            let ranks = others
                .iter()
                .flatten()
                .flat_map(|wait| &wait.in_cycle)
                .copied();
            summary = format!(
                "{summary} Apart from that, {} {}.",
                label(&ranks.collect()),
                match others {
                    [only] if only.len() == 1 && only[0].in_cycle.len() == 1 =>
                        "waits for itself".to_owned(),
                    _ => format!("are in {}", count(others.len(), "more cycle")),
                }
            );
        }
        waits.extend(self.outside_cycle());
        let all = |kind| cycle.iter().all(|wait| wait.operation.kind == kind);
        let hint = match &cycle[0].near_miss {
            Some(message) if message.communicator != cycle[0].operation.communicator => {
                "A message matches only on its own communicator. Compare those of the send and the receive."
            }
            Some(_) => {
                "Either the send has the wrong tag, or it was skipped and this message is a later one."
            }
            None if all(OperationKind::Send) => {
                "A large send waits for its receive. Post the receives first, or send without blocking."
            }
            None if all(OperationKind::Receive) => {
                "Look for a send that was skipped, or that comes only after the receive."
            }
            None => {
                "Look for a send or a receive that was skipped, or for a branch that depends on the rank."
            }
        };
        FindingText {
            summary,
            waits,
            hint: Some(hint.to_owned()),
            ..FindingText::default()
        }
    }

    pub(super) fn mismatch(&self) -> FindingText {
        let mut calls: Vec<_> = self.waits_in_cycle().collect();
        calls.sort_by_key(|wait| std::cmp::Reverse(wait.waiters.len()));
        let (most, odd) = (calls[0], calls[calls.len() - 1]);
        let (ours, theirs) = (&odd.operation, &most.operation);
        let (difference, hint) = if ours.communicator != theirs.communicator {
            (
                "are on different communicators",
                "Every rank must use its communicators in the same order. Look for a step that one rank skipped.",
            )
        } else if name(odd) != name(most) {
            (
                "are different collectives",
                "Every rank must make the same collective calls in the same order. Look for a branch or an early return.",
            )
        } else if ours.root != theirs.root {
            (
                "have different roots",
                "Every rank must give the same root.",
            )
        } else {
            (
                "have different sizes",
                "Every rank must give the same amount of data. Look for a count that each works out for itself.",
            )
        };
        let in_full = name(odd) == name(most);
        let sentence = |wait: &&RankWait| {
            let call = self.call_of(wait) + &details(&wait.operation, in_full);
            format!("{} {call}.", capitalize(&subject(wait)))
        };
        let summary = if odd.waiters.len() < most.waiters.len() {
            let (who, is, its) = match &odd.waiters[..] {
                [one] => (self.named(one.number, one.process), "is", "its"),
                _ => (label(&odd.ranks()), "are", "their"),
            };
            format!(
                "{} {is} probably to blame: {its} call and the others' {difference}, so each side waits for the other.",
                capitalize(&who)
            )
        } else {
            format!(
                "The ranks' calls {difference}, so each side waits for the other, and neither side stands out."
            )
        };
        let listed = calls[..calls.len() - 1]
            .iter()
            .take(MAX_LISTED)
            .chain([&odd]);
        let slow = calls.iter().find(|wait| wait.may_be_moving).map(|wait| {
            format!(
                "{} may instead be slow with its data, and the other ranks already through it.",
                name(wait).unwrap_or_default()
            )
        });
        FindingText {
            summary,
            evidence: slow.into_iter().collect(),
            waits: (listed.map(sentence).chain(self.places_of(most)))
                .chain(self.outside_cycle())
                .collect(),
            hint: Some(hint.to_owned()),
            ..FindingText::default()
        }
    }

    pub(super) fn transfer(&self) -> FindingText {
        let (matched, others): (Vec<_>, Vec<_>) = self
            .comparison
            .waits
            .iter()
            .partition(|wait| wait.is_matched);
        let sentences = matched
            .iter()
            .chain(&others)
            .take(MAX_LISTED)
            .map(|wait| self.sentence(wait));
        let mut threads = matched
            .iter()
            .flat_map(|wait| &wait.waiters)
            .filter_map(|it| it.thread);
        let transport = threads
            .find_map(|thread| {
                self.words
                    .summary(thread)?
                    .wait
                    .as_ref()?
                    .transport
                    .as_ref()
            })
            .map(|name| format!(" ({name})"));
        FindingText {
            summary: format!(
                "The calls match and still do not end, so the transport{} is probably to blame{}.",
                transport.unwrap_or_default(),
                if matched.iter().any(|wait| wait.may_be_moving) {
                    ", unless a message is very large"
                } else {
                    ""
                }
            ),
            waits: sentences.collect(),
            hint: Some(
                "Check the links between these ranks' nodes, and the kernel's log there."
                    .to_owned(),
            ),
            ..FindingText::default()
        }
    }

    /// The wait for which the others wait, and whose own peer is not known.
    pub(super) fn unexplained_wait(&self) -> Option<&RankWait> {
        let RankComparison { waits, blame, .. } = self.comparison;
        let first = waits
            .first()
            .filter(|_| *blame == Blame::Peers && waits.len() > 1)?;
        let is_awaited = waits
            .iter()
            .any(|it| it.awaited.contains(first.waiters[0].number));
        (first.awaited.is_empty() && !first.is_matched && is_awaited).then_some(first)
    }

    /// The largest wait that is for a rank of this group.
    pub(super) fn wait_for(&self, group: &RankGroup) -> Option<&RankWait> {
        let waits = self.comparison.waits.iter().rev();
        waits
            .filter(|wait| wait.awaited.contains(group.members[0].number))
            .max_by_key(|wait| {
                (
                    wait.operation.peer != Some(Pattern::Any),
                    wait.waiters.len(),
                )
            })
    }

    /// Such as `Rank 1 waits in MPI_Recv at solver.c:12 for tag 11 from rank 0.`
    pub(super) fn sentence(&self, wait: &RankWait) -> String {
        let near_miss = near_miss(wait).map(|sentence| format!(" {sentence}"));
        format!(
            "{} {}{}.{}",
            capitalize(&subject(wait)),
            self.call_of(wait),
            self.awaits(wait, false),
            near_miss.unwrap_or_default()
        )
    }

    /// Follows the call: ` for tag 11 from rank 0`. `in_full` adds what is only news where calls differ.
    pub(super) fn awaits(&self, wait: &RankWait, in_full: bool) -> String {
        let (details, object) = (details(&wait.operation, in_full), object(&wait.operation));
        match (is_collective(wait), wait.is_matched) {
            (true, true) => format!("{details}, and every member has come"),
            (true, false) if wait.awaited.is_empty() || in_full => details,
            (true, false) => format!("{details} for {}", awaited(wait)),
            (false, true) => format!(" for {object}, and the other side has made its call"),
            (false, false) if wait.may_be_moving => {
                format!(" for {object}, whose data may be on the way")
            }
            (false, false) => format!(" for {object}"),
        }
    }

    /// The waits of each cycle, the most telling first.
    pub(super) fn cycles(&self) -> Vec<Vec<&RankWait>> {
        let waits = self.waits_in_cycle().map(|wait| (wait.cycle, wait));
        gather(waits).map(|(_, waits)| waits).collect()
    }

    fn waits_in_cycle(&self) -> impl Iterator<Item = &RankWait> {
        (self.comparison.waits.iter()).filter(|wait| !wait.in_cycle.is_empty())
    }

    fn outside_cycle(&self) -> Option<String> {
        let outside: Vec<_> = (self.comparison.waits.iter())
            .filter(|wait| wait.in_cycle.is_empty())
            .collect();
        let ranks: RankSet = outside
            .iter()
            .flat_map(|wait| &wait.waiters)
            .map(|it| it.number)
            .collect();
        match outside[..] {
            [] => None,
            [one] => Some(self.sentence(one)),
            _ => Some(format!(
                "{} wait too, and are not part of the cycle.",
                capitalize(&label(&ranks))
            )),
        }
    }

    /// Where the ranks came to one collective by different paths: a sentence for each.
    pub(super) fn places_of(&self, wait: &RankWait) -> Vec<String> {
        let ranks = wait.ranks();
        let groups = self.comparison.groups.iter();
        let groups: Vec<_> = groups
            .filter(|group| group.members.iter().all(|it| ranks.contains(it.number)))
            .collect();
        if groups.iter().all(|group| group.site == groups[0].site) {
            return Vec::new();
        }
        let sentence = |group: &&RankGroup| format!("{}.", capitalize(&self.waits(group, false)));
        groups.iter().take(MAX_LISTED).map(sentence).collect()
    }

    /// The line is left out where the ranks came to one collective from several.
    fn call_of(&self, wait: &RankWait) -> String {
        let place = |group: &RankGroup| {
            group
                .site
                .as_ref()
                .map(|site| (site.call.clone(), site.place))
        };
        let mut groups = self.groups_of(wait);
        match groups.next() {
            Some(first) if groups.all(|other| place(other) == place(first)) => self.call(first),
            _ => format!("in {}", self.call_name(wait)),
        }
    }

    pub(super) fn call_name(&self, wait: &RankWait) -> &str {
        let summary = wait.waiters[0].thread.and_then(|it| self.words.summary(it));
        let call = summary.and_then(|summary| summary.wait.as_ref());
        call.map_or("a call", |call| &call.name)
    }

    /// The groups that have any of the waiters.
    pub(super) fn groups_of(&self, wait: &RankWait) -> impl Iterator<Item = &RankGroup> {
        let ranks = wait.ranks();
        (self.comparison.groups.iter())
            .filter(move |group| group.members.iter().any(|it| ranks.contains(it.number)))
    }
}

fn subject(wait: &RankWait) -> String {
    format!("{} {}", label(&wait.ranks()), verb(wait.waiters.len()))
}

pub(super) fn near_miss(wait: &RankWait) -> Option<String> {
    Some(arrived(wait.near_miss.as_ref()?, &wait.operation))
}

fn awaited(wait: &RankWait) -> String {
    match (&wait.operation.kind, wait.operation.peer) {
        (_, Some(Pattern::Any)) => "any rank".to_owned(),
        // The others may have done their part and gone on.
        (
            OperationKind::Collective {
                synchronizes: false,
                ..
            },
            _,
        ) if wait.awaited.len() > 1 => {
            format!("some of {}", label(&wait.awaited))
        }
        _ => label(&wait.awaited),
    }
}

pub(super) fn is_collective(wait: &RankWait) -> bool {
    name(wait).is_some()
}

fn name(wait: &RankWait) -> Option<&str> {
    match &wait.operation.kind {
        OperationKind::Collective { name, .. } => Some(name),
        _ => None,
    }
}
