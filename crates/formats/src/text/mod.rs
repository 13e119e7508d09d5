//! The report for people: the verdict first, then as much of the detail as fits on one screen.

mod page;
mod ranks;
mod stack;

use std::cmp::Reverse;
use std::io::{self, Write};

use anstyle::Style;
use hangprobe_model::{Finding, Recording, Report, ThreadGroup, ThreadState};

use crate::Options;
use crate::branches::{Branch, branches};
use crate::labels::{Labels, count, gather, some_of};
use page::{BOLD, DIM, Page, WARNING, state_style, verdict_style};

#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
    pub colour: bool,
}

impl Default for Screen {
    /// For a file or a pipe.
    fn default() -> Self {
        Self { columns: 100, rows: 60, colour: false }
    }
}

/// How much of each part to show.
#[derive(Clone, Copy)]
struct Detail {
    findings: usize,
    /// The findings that come with their evidence and hint.
    explained: usize,
    groups: usize,
    /// The groups that come with a stack.
    stacks: usize,
    first_frames: usize,
    later_frames: usize,
    rank_lines: usize,
    caveats: usize,
}

impl Detail {
    /// Fullest first. The last is shown even where it does not fit.
    const LEVELS: [Self; 8] = [
        Self::new([8, 8, 16, 16, 20, 14, 24, 8]),
        Self::new([6, 4, 12, 10, 14, 9, 20, 6]),
        Self::new([5, 3, 10, 7, 11, 6, 16, 5]),
        Self::new([4, 2, 8, 5, 9, 5, 14, 4]),
        Self::new([4, 1, 6, 4, 7, 4, 12, 3]),
        Self::new([3, 1, 5, 3, 6, 3, 10, 3]),
        Self::new([3, 1, 4, 2, 4, 2, 8, 2]),
        Self::new([2, 1, 3, 1, 4, 2, 6, 2]),
    ];
    const ALL: Self = Self::new([usize::MAX; 8]);

    const fn new(limits: [usize; 8]) -> Self {
        let [findings, explained, groups, stacks, first_frames, later_frames, rank_lines, caveats] = limits;
        Self { findings, explained, groups, stacks, first_frames, later_frames, rank_lines, caveats }
    }
}

pub fn write_text(recording: &Recording, report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let labels = Labels::new(recording);
    let text = Text {
        recording,
        report,
        options,
        job: labels.job(),
        caveats: labels.caveats(),
        branches: branches(recording, report),
        labels,
    };
    let page = if options.all {
        text.page(Detail::ALL)
    } else {
        // The command and the next prompt take a row each.
        let fits = |page: &Page| page.height() + 2 <= options.screen.rows;
        let [fuller @ .., least] = Detail::LEVELS;
        fuller.into_iter().map(|detail| text.page(detail)).find(fits).unwrap_or_else(|| text.page(least))
    };
    page.write(out)
}

struct Text<'a> {
    recording: &'a Recording,
    report: &'a Report,
    options: &'a Options,
    labels: Labels<'a>,
    job: String,
    caveats: Vec<String>,
    branches: Vec<Branch<'a>>,
}

impl Text<'_> {
    fn page(&self, detail: Detail) -> Page {
        let report = self.report;
        let mut page = Page::new(self.options.screen);
        let rest =
            if report.headline.is_empty() { self.job.clone() } else { format!("{}: {}", self.job, report.headline) };
        page.titled(&report.verdict.name().to_uppercase(), verdict_style(report.verdict), &rest, BOLD);

        page.gap();
        for (index, finding) in report.findings.iter().take(detail.findings).enumerate() {
            Self::finding(&mut page, finding, index < detail.explained);
        }
        if let Some(more @ 1..) = report.findings.len().checked_sub(detail.findings) {
            page.wrapped("  ", &format!("… {}  (--all shows them)", count(more, "more finding")), DIM);
        }
        page.gap();
        ranks::write(&mut page, &self.recording.catalog, &self.branches, detail.rank_lines);
        self.threads(&mut page, detail);

        page.gap();
        for caveat in self.caveats.iter().take(detail.caveats) {
            page.titled("note:", WARNING, caveat, Style::new());
        }
        if let Some(more @ 1..) = self.caveats.len().checked_sub(detail.caveats) {
            page.wrapped("", &format!("… {}  (--all shows them)", count(more, "more note")), DIM);
        }
        page
    }

    fn finding(page: &mut Page, finding: &Finding, explained: bool) {
        page.wrapped("  ", &finding.summary, Style::new());
        if explained {
            for evidence in &finding.evidence {
                page.wrapped("    - ", evidence, DIM);
            }
            if let Some(hint) = &finding.hint {
                page.wrapped("    Next: ", hint, Style::new());
            }
        }
    }

    fn threads(&self, page: &mut Page, detail: Detail) {
        let all = self.options.all;
        // Idle threads are all that there is to see of an idle process.
        let only_idle = self.report.groups.iter().all(|group| group.state == ThreadState::Idle);
        let is_counted = |group: &&ThreadGroup| {
            let has_main = || group.threads.iter().any(|&id| self.recording[id].info.is_main);
            !all && (group.pool.is_some() || (group.state == ThreadState::Idle && !only_idle && !has_main()))
        };
        let (idle, listed): (Vec<_>, Vec<_>) = self.report.groups.iter().partition(is_counted);

        for (index, group) in listed.iter().take(detail.groups).enumerate() {
            if index <= detail.stacks {
                page.gap();
            }
            let who = self.labels.threads(&group.threads, if all { usize::MAX } else { 3 });
            page.titled(&who, BOLD, &group.activity, state_style(group.state));
            if all {
                stack::write_whole(page, &self.recording.catalog, group);
            } else if index < detail.stacks {
                let frames = if index == 0 { detail.first_frames } else { detail.later_frames };
                stack::write_brief(page, &self.recording.catalog, group, frames);
            }
        }
        if listed.len() <= detail.stacks {
            page.gap();
        }
        let unlisted = listed.iter().skip(detail.groups).map(|group| (group.state.name(), group.threads.len()));
        let unlisted = tally(unlisted, |number, state| format!("{number} {state}"));
        let idle = idle.iter().map(|group| (group.pool.as_deref().unwrap_or("other thread"), group.threads.len()));
        let idle = tally(idle, count);
        for (title, list) in [("more threads:", unlisted), ("idle:", idle)] {
            if !list.is_empty() {
                page.titled(title, DIM, &format!("{}  (--all shows them)", some_of(list, 6)), DIM);
            }
        }
    }
}

/// Sums by name, largest first.
fn tally<'a>(amounts: impl Iterator<Item = (&'a str, usize)>, phrase: fn(usize, &str) -> String) -> Vec<String> {
    let mut sums: Vec<(_, usize)> = gather(amounts).map(|(name, amounts)| (name, amounts.iter().sum())).collect();
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums.into_iter().map(|(name, sum)| phrase(sum, name)).collect()
}
