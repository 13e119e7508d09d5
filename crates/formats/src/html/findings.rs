//! The findings, with links to the stacks that they are about.

use hangprobe_model::{Finding, FindingKind, RankSet, ThreadId};
use serde::Serialize;

use super::Report;
use super::cards::Card;
use super::tasks::Tasks;
use crate::words::FindingText;

const MAX_LINKS: usize = 4;
/// More evidence is folded, so that the chain of waits stays near the top.
const OPEN_EVIDENCE: usize = 4;

pub struct Item {
    pub index: usize,
    pub text: FindingText,
    pub more_evidence: Vec<String>,
    /// The finding before it gives the same advice.
    pub repeats_hint: bool,
    /// The index of a card, and its title.
    pub links: Vec<(usize, String)>,
}

/// A search keeps the finding if it keeps any of these. One that has none is about the whole job.
#[derive(Serialize)]
pub struct Subjects {
    threads: Vec<ThreadId>,
    ranks: RankSet,
}

pub fn is_of_tasks(finding: &Finding) -> bool {
    matches!(
        finding.kind,
        FindingKind::TaskCycle | FindingKind::StuckTask
    )
}

pub fn findings(report: &Report, tasks: &Tasks, cards: &[Card]) -> (Vec<Item>, Vec<Subjects>) {
    let texts = report.words.findings().into_iter().enumerate();
    let mut last_hint = None;
    let describe = |(finding, (index, mut text)): (&Finding, (usize, FindingText))| {
        let (subjects, waiters) = finding.threads.split_at(finding.subjects);
        // The end of a chain is nearest to the cause.
        let threads = subjects.iter().chain(finding.chain.iter().rev());
        let threads = threads.chain(waiters).copied();
        let of_threads = threads.clone().filter_map(|it| report.group_of[it.index()]);
        let of_tasks = (subjects.first().into_iter()).flat_map(|&it| tasks.stuck_cards(it));
        let mut links: Vec<(usize, String)> = Vec::new();
        let of_threads = of_threads.filter(|_| !is_of_tasks(finding));
        for card in of_threads.chain(of_tasks) {
            if links.len() < MAX_LINKS && links.iter().all(|link| link.0 != card) {
                links.push((card, cards[card].who.clone()));
            }
        }
        let subjects = match finding.ranks {
            Some(subject) => {
                let job = &report.diagnosis.comparisons[subject.comparison].job;
                Subjects {
                    threads: finding.chain.clone(),
                    ranks: job.ranks.iter().map(|&(number, _)| number).collect(),
                }
            }
            None => Subjects {
                threads: threads.collect(),
                ranks: RankSet::default(),
            },
        };
        // The wait graph shows the waits, so here they are folded.
        let mut more_evidence = text
            .evidence
            .split_off(text.evidence.len().min(OPEN_EVIDENCE));
        let mut measurements = text.measurements.drain(..);
        text.evidence.extend(measurements.next());
        more_evidence.extend(measurements.chain(text.waits.drain(..)));
        let item = Item {
            index,
            more_evidence,
            repeats_hint: std::mem::replace(&mut last_hint, text.hint.clone()) == text.hint,
            text,
            links,
        };
        (item, subjects)
    };
    let findings = report.diagnosis.findings.iter();
    findings.zip(texts).map(describe).unzip()
}
