//! The report for people: the verdict first, then as much of the detail as fits on one screen.

pub(crate) mod calls;
mod detail;
mod page;
mod ranks;
mod stack;
mod tasks;
mod variables;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use hangprobe_model::{Diagnosis, Gil, Recording, ThreadGroup, ThreadId, ThreadState, Verdict};

use crate::Options;
use crate::branches::{Branch, branches};
use crate::labels::{Labels, count, gather, some_of};
use crate::words::{FindingText, LoopWords, Paragraph, VariableText, Words};
use detail::Detail;
use page::{BOLD, DIM, Page, WARNING, state_style, verdict_style};
use stack::{Columns, Table};

#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
    pub colour: bool,
}

impl Default for Screen {
    /// For a file or a pipe.
    fn default() -> Self {
        Self {
            columns: 100,
            rows: 60,
            colour: false,
        }
    }
}

pub fn write_text(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let text = Text::new(recording, report, options);
    // The command and the next prompt take a row each.
    let fits = |detail| text.page(detail).height() + 2 <= options.screen.rows;
    let mut page = text.page(if options.all {
        Detail::ALL
    } else {
        Detail::most_that(fits)
    });
    if options.explain {
        explain(&mut page, &text.words.explanation());
    }
    page.write(out)
}

fn explain(page: &mut Page, paragraphs: &[Paragraph]) {
    page.gap();
    page.wrapped("", "Why this verdict", BOLD);
    for (sentence, steps) in paragraphs {
        page.hanging("  ", sentence, Style::new());
        steps
            .iter()
            .for_each(|step| page.wrapped("    - ", step, DIM));
    }
}

struct Text<'a> {
    recording: &'a Recording,
    report: &'a Diagnosis,
    options: &'a Options,
    labels: Labels<'a>,
    words: Words<'a>,
    job: String,
    headline: String,
    findings: Vec<FindingText>,
    variables: Vec<VariableText>,
    caveats: Vec<String>,
    branches: Vec<Branch<'a>>,
    listed: Vec<Listed<'a>>,
    event_loops: Vec<LoopWords<'a>>,
    /// Such as `62 OpenMP workers`.
    idle: Vec<String>,
}

/// A group that is not just counted. The page is laid out many times, and a job may have thousands of these.
struct Listed<'a> {
    group: &'a ThreadGroup,
    who: OnceCell<String>,
    table: OnceCell<Table<'a>>,
}

impl<'a> Text<'a> {
    fn new(recording: &'a Recording, report: &'a Diagnosis, options: &'a Options) -> Self {
        // Idle threads are all that there is to see of an idle process.
        let only_idle = report.verdict == Verdict::Idle;
        let is_counted = |group: &&ThreadGroup| {
            let has_main = || group.threads.iter().any(|&id| recording[id].info.is_main);
            !options.all
                && (group.pool.is_some()
                    || (group.state == ThreadState::Idle && !only_idle && !has_main()))
        };
        let (idle, listed): (Vec<_>, Vec<_>) = report.groups.iter().partition(is_counted);
        let idle = idle.iter().map(|group| {
            (
                group.pool.as_deref().unwrap_or("other thread"),
                group.threads.len(),
            )
        });
        let listed = listed.into_iter().map(|group| Listed {
            group,
            who: OnceCell::new(),
            table: OnceCell::new(),
        });
        let (labels, words) = (Labels::new(recording), Words::new(recording, report));
        let (job, caveats, branches) = (
            labels.job(report),
            words.notes(),
            branches(recording, report),
        );
        Self {
            recording,
            report,
            options,
            labels,
            words,
            job,
            headline: words.headline(),
            findings: words.findings(),
            variables: words.variable_findings(),
            caveats,
            branches,
            listed: listed.collect(),
            event_loops: words.event_loops(),
            idle: tally(idle, count),
        }
    }

    fn page(&self, detail: Detail) -> Page {
        let report = self.report;
        let mut page = Page::new(self.options.screen);
        let headline = format!("{}: {}", self.job, self.headline);
        page.titled(
            &report.verdict.name().to_uppercase(),
            verdict_style(report.verdict),
            &headline,
            BOLD,
        );
        self.findings(&mut page, detail);
        variables::write_findings(
            &mut page,
            &self.variables,
            detail.variables,
            self.options.all,
        );
        page.gap();
        ranks::write(
            &mut page,
            &self.recording.catalog,
            &self.branches,
            detail.branches,
            self.options.all,
        );
        self.groups(&mut page, detail);
        tasks::write(&mut page, &self.event_loops, detail.tasks, self.options.all);

        page.gap();
        let left_out = self.left_out(detail);
        if !self.idle.is_empty() {
            let pointer = if left_out.is_empty() {
                "  (--all shows them)"
            } else {
                ""
            };
            page.titled("idle:", DIM, &(some_of(&self.idle, 6) + pointer), DIM);
        }
        if !left_out.is_empty() {
            page.titled("--all also shows:", DIM, &left_out.join(", "), DIM);
        }
        for caveat in self.caveats.iter().take(detail.caveats) {
            page.titled("note:", WARNING, caveat, Style::new());
        }
        page
    }

    fn findings(&self, page: &mut Page, detail: Detail) {
        let mut last_hint = None;
        for (index, finding) in self.findings.iter().take(detail.findings).enumerate() {
            if index <= detail.explained {
                page.gap();
            }
            page.hanging("  ", &finding.summary, Style::new());
            if index < detail.explained {
                finding
                    .evidence
                    .iter()
                    .take(detail.evidence)
                    .for_each(|evidence| page.wrapped("    - ", evidence, DIM));
                let hint = finding.hint.as_ref().filter(|_| detail.hints);
                if let Some(hint) = hint.filter(|&hint| last_hint.replace(hint) != Some(hint)) {
                    page.wrapped("    Next: ", hint, Style::new());
                }
            }
        }
    }

    fn groups(&self, page: &mut Page, detail: Detail) {
        let (catalog, all) = (&self.recording.catalog, self.options.all);
        let shown = &self.listed[..self.listed.len().min(detail.groups)];
        let tables = shown.iter().take(if all { 0 } else { detail.stacks });
        let tables: Vec<_> = tables
            .map(|listed| {
                listed
                    .table
                    .get_or_init(|| Table::new(catalog, listed.group))
            })
            .collect();
        let columns = Columns::fit(
            tables
                .iter()
                .enumerate()
                .map(|(index, &table)| (table, detail.frames(index))),
            page,
        );

        for (index, Listed { group, who, .. }) in shown.iter().enumerate() {
            if index <= detail.stacks {
                page.gap();
            }
            let who = who.get_or_init(|| {
                self.labels
                    .threads(&group.threads, if all { usize::MAX } else { 3 })
            });
            let holds_gil = |&id: &ThreadId| {
                self.recording[id]
                    .latest()
                    .is_some_and(|sample| sample.gil == Some(Gil::Holds))
            };
            let keeps_gil =
                group.state != ThreadState::Progressing && group.threads.iter().all(holds_gil);
            let activity = format!(
                "{}{}",
                self.words.group_activity(group),
                if keeps_gil { ", holding the GIL" } else { "" }
            );
            page.titled(who, BOLD, &activity, state_style(group.state));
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

    fn left_out(&self, detail: Detail) -> Vec<String> {
        let more =
            |total: usize, shown: usize, noun| (total > shown).then(|| count(total - shown, noun));
        let threads = self.listed.iter().skip(detail.groups);
        let threads = threads.map(|listed| (listed.group.state.name(), listed.group.threads.len()));
        let mut explained = self.findings.iter().take(detail.explained);
        let rest = [
            more(self.findings.len(), detail.findings, "finding"),
            explained
                .any(|finding| finding.evidence.len() > detail.evidence)
                .then(|| "more evidence".to_owned()),
            more(
                tasks::left_out(&self.event_loops, detail.tasks, self.options.all),
                0,
                "task",
            ),
            (!self.options.all && !self.report.variables.shown.is_empty())
                .then(|| "every variable".to_owned()),
            more(self.caveats.len(), detail.caveats, "note"),
            (self.branches.len() > detail.branches.max(1))
                .then(|| "the whole rank tree".to_owned()),
        ];
        let threads = tally(threads, |number, state| {
            count(
                number,
                &format!("{} thread", state.replace("unknown", "other")),
            )
        });
        threads
            .into_iter()
            .chain(rest.into_iter().flatten())
            .collect()
    }
}

/// Sums by name, largest first.
fn tally<'a>(
    amounts: impl Iterator<Item = (&'a str, usize)>,
    phrase: fn(usize, &str) -> String,
) -> Vec<String> {
    let mut sums: Vec<(_, usize)> = gather(amounts)
        .map(|(name, amounts)| (name, amounts.iter().sum()))
        .collect();
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums.into_iter()
        .map(|(name, sum)| phrase(sum, name))
        .collect()
}
