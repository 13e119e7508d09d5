//! The report for people: the verdict first, then as much of the detail as fits on one screen.

mod chain;
mod detail;
mod groups;
mod listing;
mod page;
mod ranks;
mod stack;
mod tasks;
mod variables;

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use hangprobe_model::{Diagnosis, Recording};
use rustc_hash::FxHashSet;

use crate::Options;
use crate::branches::{Branch, branches};
use crate::labels::{Labels, count, gather};
use crate::words::{ChainRow, FindingText, LoopWords, Paragraph, VariableText, Words};
use detail::Detail;
use groups::{Listed, Mentions, counted_as};
pub use listing::write_stacks;
use page::{BOLD, DIM, Page, WARNING, verdict_style, width};

/// Of the threads that are only counted.
const MAX_KINDS: usize = 4;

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
    chains: Vec<ChainRow>,
    mentions: Mentions,
    variables: Vec<VariableText>,
    caveats: Vec<String>,
    branches: Vec<Branch<'a>>,
    listed: Vec<Listed<'a>>,
    event_loops: Vec<LoopWords<'a>>,
    /// Such as `62 OpenMP workers`.
    counted: Vec<String>,
}

impl<'a> Text<'a> {
    fn new(recording: &'a Recording, report: &'a Diagnosis, options: &'a Options) -> Self {
        let (labels, words) = (Labels::new(recording), Words::new(recording, report));
        let chains = words.chains();
        let mentions = Mentions::new(report, &chains);
        let (mut listed, mut counted) = (Vec::new(), Vec::new());
        for group in &report.groups {
            match counted_as(recording, report, &mentions, group) {
                Some(name) if !options.all => counted.push((name, group.threads.len())),
                _ => listed.push(Listed::new(group)),
            }
        }
        // The tree would only say again where the ranks are.
        let ranks = report.comparisons.iter().take(1).flat_map(|it| &it.groups);
        let are_ranks_told = ranks.flat_map(|it| it.threads()).all(|it| mentions.has(it));
        Self {
            recording,
            report,
            options,
            job: labels.job(report),
            labels,
            words,
            headline: words.headline(),
            findings: words.findings(),
            chains,
            mentions,
            variables: words.variable_findings(),
            caveats: words.notes(options),
            branches: match are_ranks_told && !options.all {
                true => Vec::new(),
                false => branches(recording, report),
            },
            listed,
            event_loops: words.event_loops(),
            counted: census(counted),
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
        chain::write(
            &mut page,
            &self.chains[..self.chains.len().min(detail.waits)],
        );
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
            report,
            &self.branches,
            detail.branches,
            self.options.all,
        );
        // The stack of a thread that only runs its event loop says less than its tasks.
        let (stuck, others) = self
            .event_loops
            .split_at((self.event_loops).partition_point(LoopWords::has_only_stuck_tasks));
        let room = tasks::write(&mut page, stuck, detail.tasks, self.options.all);
        self.groups(&mut page, detail);
        tasks::write(&mut page, others, room, self.options.all);

        page.gap();
        let not_shown = self.not_shown(detail);
        let not_shown = (!not_shown.is_empty())
            .then(|| format!("Not shown: {} (--all).", not_shown.join(", ")));
        let why = (!self.options.explain).then_some("Why this verdict: --explain");
        let footer: Vec<_> = not_shown.as_deref().into_iter().chain(why).collect();
        match footer.join(" ") {
            line if footer.len() == 2 && width(&line) <= page.columns => {
                page.hanging("", &line, DIM)
            }
            _ => footer.iter().for_each(|line| page.hanging("", line, DIM)),
        }
        for caveat in self.caveats.iter().take(detail.caveats) {
            page.titled("note:", WARNING, caveat, Style::new());
        }
        page
    }

    fn findings(&self, page: &mut Page, detail: Detail) {
        let mut said = FxHashSet::default();
        for (index, finding) in self.findings.iter().take(detail.findings).enumerate() {
            if index <= detail.explained {
                page.gap();
            }
            page.hanging("  ", &finding.summary, Style::new());
            if index < detail.explained {
                let mut is_new = |text: &&String| self.options.all || said.insert(text.to_string());
                let evidence = finding
                    .evidence
                    .iter()
                    .take(detail.evidence)
                    .filter(&mut is_new);
                evidence.for_each(|fact| page.wrapped("    - ", fact, Style::new()));
                let measurements = match self.options {
                    Options { all: true, .. } | Options { explain: true, .. } => usize::MAX,
                    _ => usize::from(detail.measurements),
                };
                let measurements = finding
                    .measurements
                    .iter()
                    .take(measurements)
                    .filter(&mut is_new);
                measurements.for_each(|it| page.wrapped("    - ", it, DIM));
                let hint = finding.hint.as_ref().filter(|_| detail.hints);
                if let Some(hint) = hint.filter(is_new) {
                    page.wrapped("    Next: ", hint, Style::new());
                }
            }
        }
    }

    fn not_shown(&self, detail: Detail) -> Vec<String> {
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
                .then(|| "more variables".to_owned()),
            (self.listed.len().min(detail.groups) > detail.stacks)
                .then(|| "more stacks".to_owned()),
            (self.chains.len() > detail.waits).then(|| "more waits".to_owned()),
            more(self.caveats.len(), detail.caveats, "note"),
            (self.branches.len() > detail.branches.max(1))
                .then(|| "the whole rank tree".to_owned()),
        ];
        let threads = tally(threads).into_iter().map(|(state, number)| {
            count(
                number,
                &format!("{} thread", state.replace("unknown", "other")),
            )
        });
        threads
            .chain(self.counted.iter().cloned())
            .chain(rest.into_iter().flatten())
            .collect()
    }
}

/// Such as `62 OpenMP workers`, for the commonest kinds of thread.
fn census(amounts: Vec<(&str, usize)>) -> Vec<String> {
    let mut sums = tally(amounts.into_iter());
    if sums.len() > MAX_KINDS {
        let rest = sums.drain(MAX_KINDS - 1..).map(|(_, sum)| sum).sum();
        sums.push(("other helper", rest));
    }
    sums.into_iter()
        .map(|(name, sum)| count(sum, name))
        .collect()
}

/// Sums by name, largest first.
fn tally<'a>(amounts: impl Iterator<Item = (&'a str, usize)>) -> Vec<(&'a str, usize)> {
    let mut sums: Vec<(_, usize)> = gather(amounts)
        .map(|(name, amounts)| (name, amounts.iter().sum()))
        .collect();
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums
}
