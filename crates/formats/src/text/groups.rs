//! The groups of threads: which get a stack, and which are only counted.

use std::cell::OnceCell;

use hangprobe_model::{
    Diagnosis, Gil, Recording, Role, ThreadGroup, ThreadId, ThreadState, Verdict,
};

use super::detail::Detail;
use super::page::{BOLD, Page, state_style};
use super::stack::{self, Columns, Table};
use super::{Text, variables};
use crate::words::ChainRow;

/// A group that is not just counted. The page is laid out many times, and a job may have thousands of these.
pub struct Listed<'a> {
    pub group: &'a ThreadGroup,
    heading: OnceCell<Heading>,
    table: OnceCell<Table<'a>>,
}

struct Heading {
    who: String,
    activity: String,
    /// How many rows of the chains, or how many findings, it takes to say what all its threads do.
    told_by_rows: Option<usize>,
    told_by_findings: Option<usize>,
}

/// Where the report says what each thread does.
pub struct Mentions {
    rows: Vec<Option<usize>>,
    findings: Vec<Option<usize>>,
}

impl Mentions {
    pub fn new(report: &Diagnosis, chains: &[ChainRow]) -> Self {
        let first_of = |lists: &mut dyn DoubleEndedIterator<Item = (usize, &[ThreadId])>| {
            let mut counts = vec![None; report.threads.len()];
            for (index, threads) in lists.rev() {
                threads
                    .iter()
                    .for_each(|it| counts[it.index()] = Some(index + 1));
            }
            counts
        };
        // A finding about ranks that has no chain is about all that wait.
        let subjects = report.findings.iter().map(|finding| match finding.ranks {
            Some(_) if chains.is_empty() => &finding.threads[..],
            _ => &finding.threads[..finding.subjects],
        });
        Self {
            rows: first_of(&mut chains.iter().map(|row| &row.threads[..]).enumerate()),
            findings: first_of(&mut subjects.enumerate()),
        }
    }

    pub fn has(&self, thread: ThreadId) -> bool {
        self.rows[thread.index()]
            .or(self.findings[thread.index()])
            .is_some()
    }
}

impl<'a> Listed<'a> {
    pub fn new(group: &'a ThreadGroup) -> Self {
        Self {
            group,
            heading: OnceCell::new(),
            table: OnceCell::new(),
        }
    }
}

/// What the group's threads are called if they are only counted, such as `OpenMP worker`.
pub fn counted_as<'a>(
    recording: &Recording,
    report: &Diagnosis,
    mentions: &Mentions,
    group: &'a ThreadGroup,
) -> Option<&'a str> {
    let threads = || group.threads.iter().copied();
    let runs_program = |thread: ThreadId| {
        let rank = recording.process_of(thread).info.rank.as_ref();
        report[thread].role == Role::Main && rank.is_none_or(|rank| !rank.helper)
    };
    match group.pool.as_deref() {
        Some(pool) => Some(pool),
        None if threads().any(|thread| mentions.has(thread)) => None,
        None if group.are_launchers => Some("launcher thread"),
        // Idle threads are all that there is to see of an idle process.
        None if group.state != ThreadState::Idle || report.verdict == Verdict::Idle => None,
        None if threads().any(runs_program) => None,
        None => Some("idle thread"),
    }
}

impl Text<'_> {
    pub(super) fn groups(&self, page: &mut Page, detail: Detail) {
        let (catalog, all) = (&self.recording.catalog, self.options.all);
        let shown = &self.listed[..self.listed.len().min(detail.groups)];
        let tables = shown.iter().take(if all { 0 } else { detail.stacks });
        let tables: Vec<_> = tables
            .map(|it| {
                it.table
                    .get_or_init(|| Table::new(catalog, self.report, it.group))
            })
            .collect();
        let limits = (0..).map(|index| detail.frames(index));
        let columns = Columns::fit(tables.iter().copied().zip(limits), page);

        for (index, Listed { group, heading, .. }) in shown.iter().enumerate() {
            let heading = heading.get_or_init(|| self.heading(group));
            let is_told = heading
                .told_by_rows
                .is_some_and(|rows| rows <= detail.waits)
                || heading
                    .told_by_findings
                    .is_some_and(|it| it <= detail.findings);
            if is_told && !all && index >= detail.stacks {
                continue;
            }
            if index <= detail.stacks {
                page.gap();
            }
            let activity = match group.state {
                _ if all || !is_told => &heading.activity,
                // That it burns a CPU meanwhile is the one thing not yet said.
                ThreadState::Spinning => "spinning",
                _ => "",
            };
            let activity = match (activity, keeps_gil(self.recording, group)) {
                ("", true) => "holding the GIL".to_owned(),
                (_, true) => format!("{activity}, holding the GIL"),
                (_, false) => activity.to_owned(),
            };
            page.titled(&heading.who, BOLD, &activity, state_style(group.state));
            match tables.get(index) {
                Some(table) => {
                    table.write(page, columns, detail.frames(index));
                    let limit = detail.variable_frames;
                    variables::write_brief(
                        page,
                        self.words,
                        self.report,
                        &self.labels,
                        group,
                        limit,
                    );
                }
                None if all => {
                    stack::write_whole(page, catalog, group);
                    variables::write_whole(page, self.words, self.report, &self.labels, group);
                }
                None => {}
            }
        }
    }

    fn heading(&self, group: &ThreadGroup) -> Heading {
        let needed = |counts: &[Option<usize>]| {
            let mut counts = group.threads.iter().map(|it| counts[it.index()]);
            counts.try_fold(0, |most, count| Some(count?.max(most)))
        };
        Heading {
            who: (self.labels).threads(
                &group.threads,
                if self.options.all { usize::MAX } else { 3 },
            ),
            activity: self.words.group_activity(group),
            told_by_rows: needed(&self.mentions.rows),
            told_by_findings: needed(&self.mentions.findings),
        }
    }
}

fn keeps_gil(recording: &Recording, group: &ThreadGroup) -> bool {
    let holds = |&id: &ThreadId| {
        recording[id]
            .latest()
            .is_some_and(|it| it.gil == Some(Gil::Holds))
    };
    group.state != ThreadState::Progressing && group.threads.iter().all(holds)
}
