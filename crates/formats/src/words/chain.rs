//! The chains of waits behind the findings, as a tree in which each row waits for the rows right under it.

use hangprobe_model::{Finding, FindingKind, Frame, ThreadId};
use rustc_hash::FxHashMap;

use super::Words;
use crate::labels::{self, Labels, count, gather};
use crate::tree::depth_first;

/// Of the rows on the way to a cause, of those of one cycle, and of the other waiters of one finding.
pub(super) const MAX_ROWS: usize = 6;
/// Of a larger crowd of threads, only the first are compared.
pub(super) const MAX_COMPARED: usize = 10_000;

#[derive(Default)]
pub struct ChainRow {
    /// 0 for a row that no other is shown to wait for.
    pub depth: usize,
    /// No later row has the same parent.
    pub is_last: bool,
    /// Such as `ranks 0-4,6`. A row that only counts what is left out has nothing else.
    pub who: String,
    /// Such as `wait in MPI_Barrier for rank 5`.
    pub what: String,
    pub place: ChainPlace,
    pub threads: Vec<ThreadId>,
    pub is_cause: bool,
}

/// Where a row's threads are in the user's code.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChainPlace {
    /// Such as `train.py:88`. Code without lines goes by its function here.
    pub location: String,
    /// The function that the line is in.
    pub function: Option<String>,
}

/// A thread has one row, however many findings it is part of.
pub(super) struct Chains<'a> {
    pub words: Words<'a>,
    labels: Labels<'a>,
    /// Each with the indexes of its children.
    rows: Vec<(ChainRow, Vec<usize>)>,
    roots: Vec<usize>,
    row_of: FxHashMap<ThreadId, usize>,
}

impl Words<'_> {
    /// Each row comes before those that it waits for. A finding that its summary tells whole has none.
    pub fn chains(&self) -> Vec<ChainRow> {
        let mut chains = Chains {
            words: *self,
            labels: Labels::new(self.recording),
            rows: Vec::new(),
            roots: Vec::new(),
            row_of: FxHashMap::default(),
        };
        let (findings, mut jobs) = (&self.diagnosis.findings, FxHashMap::default());
        for (index, finding) in findings.iter().enumerate() {
            let job_of = |finding: &Finding| finding.ranks.map(|subject| subject.comparison);
            match finding.ranks {
                Some(subject) => {
                    let closes_job = findings[index + 1..]
                        .iter()
                        .all(|it| job_of(it) != job_of(finding));
                    let job = (jobs.entry(subject.comparison))
                        .or_insert_with(|| self.with_equal_waits_merged(subject.comparison));
                    chains.add_ranks(finding, job, subject.group, closes_job);
                }
                None => chains.add_threads(finding),
            }
        }
        chains.into_rows()
    }
}

impl Chains<'_> {
    pub fn has(&self, thread: ThreadId) -> bool {
        self.row_of.contains_key(&thread)
    }

    /// Gives the row's index, or that of the row which its first thread already has.
    pub fn add(&mut self, parent: Option<usize>, mut row: ChainRow) -> usize {
        if let Some(&known) = row.threads.first().and_then(|it| self.row_of.get(it)) {
            return known;
        }
        if let (Some(parent), &[thread]) = (parent, &row.threads[..])
            && self.is_of_same_process(parent, thread)
        {
            row.who = self.labels.thread(thread);
        }
        let index = self.rows.len();
        for &thread in &row.threads {
            self.row_of.entry(thread).or_insert(index);
        }
        self.rows.push((row, Vec::new()));
        match parent {
            Some(parent) => self.rows[parent].1.push(index),
            None => self.roots.push(index),
        }
        index
    }

    /// A thread under a row of its own process does not name that process again.
    fn is_of_same_process(&self, row: usize, thread: ThreadId) -> bool {
        let process = |thread: ThreadId| self.words.recording[thread].info.process;
        let threads = &self.rows[row].0.threads;
        !threads.is_empty() && threads.iter().all(|&it| process(it) == process(thread))
    }

    /// One row for all of these that have none yet, which only says how many they are.
    pub fn add_remainder(
        &mut self,
        parent: Option<usize>,
        threads: &[ThreadId],
        noun: &str,
    ) -> Option<usize> {
        let (index, known) = (self.rows.len(), self.row_of.len());
        for &thread in threads {
            self.row_of.entry(thread).or_insert(index);
        }
        let number = self.row_of.len() - known;
        let row = ChainRow {
            who: format!("… {}", count(number, &format!("more {noun}"))),
            ..ChainRow::default()
        };
        (number > 0).then(|| self.add(parent, row)).or(parent)
    }

    fn add_threads(&mut self, finding: &Finding) {
        let is_of_tasks = matches!(
            finding.kind,
            FindingKind::TaskCycle | FindingKind::StuckTask
        );
        if finding.chain.len() < 2 || is_of_tasks {
            return;
        }
        let diagnosis = self.words.diagnosis;
        let (start, root) = (finding.chain[0], diagnosis[finding.chain[0]].root);
        // Other subjects have chains of their own, which are like this one.
        let (behind, elsewhere): (Vec<_>, Vec<_>) = (finding.threads.iter())
            .filter(|&&it| !diagnosis[it].in_cycle || diagnosis[it].root != root)
            .partition(|&&it| diagnosis[it].root == root);
        let waits_alike =
            |&it: &ThreadId| it != start && diagnosis[it].next == diagnosis[start].next;
        let alike: Vec<_> = behind.iter().copied().filter(waits_alike).collect();
        self.add_path(None, &finding.chain, &alike, finding.is_cause);
        self.add_others(&behind, "thread");
        self.add_remainder(None, &elsewhere, "thread");
    }

    /// Each thread of `path` waits for the next. The first shares its row with those of `alike` that do the same.
    pub fn add_path(
        &mut self,
        mut parent: Option<usize>,
        path: &[ThreadId],
        alike: &[ThreadId],
        is_cause: bool,
    ) {
        let diagnosis = self.words.diagnosis;
        let cycle_start = path.iter().position(|&thread| diagnosis[thread].in_cycle);
        let lead = cycle_start.unwrap_or(path.len());
        let skipped = [
            1..(lead + 1).saturating_sub(MAX_ROWS).max(1),
            lead + MAX_ROWS..path.len(),
        ];
        for (index, &thread) in path.iter().enumerate() {
            if let Some(range) = skipped.iter().find(|range| range.contains(&index)) {
                if index == range.start {
                    parent = self.add_remainder(parent, &path[range.clone()], "thread");
                }
                continue;
            }
            let is_next_below = path.get(index + 1).is_some_and(|&next| !self.has(next))
                && skipped.iter().all(|range| !range.contains(&(index + 1)));
            let others = if index == 0 { alike } else { &[] };
            let threads = [&[thread], others].concat();
            let row = ChainRow {
                is_cause: is_cause && (index >= lead || index + 1 == path.len()),
                ..self.rows_of(&threads, !is_next_below).swap_remove(0)
            };
            parent = Some(self.add(parent, row));
        }
    }

    /// Rows of their own for those that have none yet.
    pub fn add_others(&mut self, threads: &[ThreadId], noun: &str) {
        let others: Vec<_> = threads
            .iter()
            .copied()
            .filter(|&it| !self.has(it))
            .collect();
        for row in self.rows_of(&others, true) {
            self.add(None, row);
        }
        self.add_remainder(None, &others, noun);
    }

    /// One for each way in which the threads wait, in their order.
    fn rows_of(&self, threads: &[ThreadId], names_owner: bool) -> Vec<ChainRow> {
        let words = self.words;
        let text = |&thread: &ThreadId| {
            let owned = words.summary(thread).and_then(|it| it.owned.as_deref());
            let (verbs, rest) = match owned {
                Some(wait) if !names_owner => (
                    ["waits for", "wait for"],
                    words.awaited_object(thread, wait),
                ),
                Some(wait) => (["waits for", "wait for"], words.awaited(thread, wait)),
                None => (
                    ["is", "are"],
                    words.activity(thread) + &words.for_whom(thread),
                ),
            };
            (verbs, rest, words.place_of(thread))
        };
        let texts: Vec<_> = threads.iter().take(MAX_COMPARED).map(text).collect();
        let rows = gather(texts.iter().zip(threads.iter().copied()));
        let row = |((verbs, rest, place), threads): (&([&str; 2], String, ChainPlace), Vec<_>)| {
            ChainRow {
                who: self.labels.threads(&threads, 3),
                what: format!("{} {rest}", verbs[usize::from(threads.len() > 1)]),
                place: place.clone(),
                threads,
                ..ChainRow::default()
            }
        };
        rows.take(MAX_ROWS).map(row).collect()
    }

    fn into_rows(mut self) -> Vec<ChainRow> {
        let mut rows = Vec::new();
        depth_first(self.roots, |index: usize, depth, is_last| {
            let (row, children) = std::mem::take(&mut self.rows[index]);
            rows.push(ChainRow {
                depth,
                is_last,
                ..row
            });
            children
        });
        rows
    }
}

impl Words<'_> {
    pub(super) fn place(&self, frame: &Frame) -> ChainPlace {
        let name = labels::name(&self.recording.catalog, frame);
        match labels::short_source(self.diagnosis, frame) {
            Some(location) if frame.line.is_some() => ChainPlace {
                location,
                function: Some(name),
            },
            _ => ChainPlace {
                location: name,
                function: None,
            },
        }
    }

    fn place_of(&self, thread: ThreadId) -> ChainPlace {
        let frame = self
            .summary(thread)
            .and_then(|it| self.frame(thread, it.focus?));
        frame.map(|frame| self.place(frame)).unwrap_or_default()
    }
}
