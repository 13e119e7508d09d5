//! The report as one web page that needs nothing else. The verdict and findings are markup, and so show where scripts
//! are forbidden. The other views are drawn from data, a screenful at a time.

mod cards;
mod findings;
mod flame;
mod ranks;
mod stacks;
mod tasks;
mod threads;
mod timeline;
mod variables;
mod waits;

use std::io::{self, Write};

use askama::Template;
use hangprobe_model::{Diagnosis, Recording};
use serde::Serialize;

use crate::labels::{self, Labels, count};
use crate::profile::Numbering;
use crate::words::{Paragraph, VariableText, Words};
use crate::{Options, plain};

/// Findings and notes past these many start folded away.
const OPEN_ITEMS: usize = 4;

/// They make one module, in this order.
const SCRIPTS: [&str; 10] = [
    include_str!("scripts/elements.js"),
    include_str!("scripts/threads.js"),
    include_str!("scripts/search.js"),
    include_str!("scripts/stack.js"),
    include_str!("scripts/cards.js"),
    include_str!("scripts/waits.js"),
    include_str!("scripts/ranks.js"),
    include_str!("scripts/timeline.js"),
    include_str!("scripts/flame.js"),
    include_str!("scripts/page.js"),
];

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    verdict: &'a str,
    job: String,
    headline: String,
    facts: Vec<String>,
    findings: Vec<findings::Item>,
    explanation: Vec<Paragraph>,
    caveats: Vec<String>,
    variables: Vec<VariableText>,
    /// What the page has no room for.
    left_out: Vec<String>,
    tasks_come_first: bool,
    /// JSON without a `<`, which could end the element that holds it.
    data: String,
    style: &'a str,
}

/// All its text is plain.
#[derive(Serialize)]
struct Data<'a> {
    texts: Vec<String>,
    processes: Vec<threads::Process>,
    threads: threads::Threads,
    stacks: stacks::Stacks,
    cards: Vec<cards::Card>,
    loops: Vec<tasks::EventLoop>,
    findings: Vec<findings::Subjects>,
    waits: Vec<waits::Cluster>,
    ranks: Vec<ranks::Branch<'a>>,
    timeline: Option<timeline::Timeline>,
    flame: flame::Flame,
}

/// What every view is made from.
struct Report<'a> {
    recording: &'a Recording,
    diagnosis: &'a Diagnosis,
    labels: Labels<'a>,
    words: Words<'a>,
    /// For each thread, the index of its group, which is also that of its card.
    group_of: Vec<Option<usize>>,
}

/// Text that many threads or frames share is in the page once.
#[derive(Default)]
struct Texts(Numbering<String>);

/// An index into [`Data::texts`].
type TextId = usize;

impl Texts {
    fn add(&mut self, text: &str) -> TextId {
        self.0.number(owned(text))
    }
}

pub fn write_html(
    recording: &Recording,
    diagnosis: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let report = Report::new(recording, diagnosis);
    let tasks = tasks::Tasks::new(report.words, diagnosis.groups.len());
    let (mut texts, mut stacks) = (Texts::default(), stacks::Builder::new(diagnosis));

    let mut cards = cards::of_groups(&report, &mut stacks, &mut texts);
    cards.extend(tasks.cards(diagnosis, &mut stacks, &mut texts));
    let (timeline, lanes) = timeline::timeline(&report);
    let (flame, leaves) = flame::flame(&report, options);
    let (variables, more_variables) = variables::variables(&report, &mut texts);
    let parts = threads::Parts {
        lanes,
        leaves,
        variables,
    };
    let (findings, subjects) = findings::findings(&report, &tasks, &cards);
    let data = Data {
        processes: threads::processes(recording, &mut texts),
        threads: threads::threads(&report, parts, &mut stacks, &mut texts),
        waits: waits::clusters(&report, &tasks, &mut texts),
        texts: texts.0.into_items(),
        stacks: stacks.finish(),
        cards,
        loops: tasks.event_loops(),
        findings: subjects,
        ranks: ranks::tree(&report),
        timeline,
        flame,
    };
    let words = report.words;
    let page = Page {
        verdict: diagnosis.verdict.name(),
        job: report.labels.job(diagnosis),
        headline: words.headline(),
        facts: facts(recording, diagnosis),
        findings,
        explanation: if options.explain {
            words.explanation()
        } else {
            Vec::new()
        },
        caveats: words.notes(options),
        variables: words.variable_findings(),
        left_out: more_variables.into_iter().chain(tasks.left_out()).collect(),
        tasks_come_first: diagnosis
            .findings
            .first()
            .is_some_and(findings::is_of_tasks),
        data: serde_json::to_string(&data)?.replace('<', r"\u003c"),
        style: include_str!("page.css"),
    };
    page.write_into(out)
}

impl<'a> Report<'a> {
    fn new(recording: &'a Recording, diagnosis: &'a Diagnosis) -> Self {
        let mut group_of = vec![None; recording.threads.len()];
        for (index, group) in diagnosis.groups.iter().enumerate() {
            for thread in &group.threads {
                group_of[thread.index()] = Some(index);
            }
        }
        Self {
            recording,
            diagnosis,
            labels: Labels::new(recording),
            words: Words::new(recording, diagnosis),
            group_of,
        }
    }
}

fn owned(text: &str) -> String {
    plain(text).into_owned()
}

fn facts(recording: &Recording, report: &Diagnosis) -> Vec<String> {
    let suspects = &report.suspect_ranks;
    let samples = recording
        .processes
        .iter()
        .map(|process| process.samples)
        .max()
        .unwrap_or(0);
    let facts = [
        (!suspects.is_empty()).then(|| format!("suspect {}", labels::ranks(suspects, 12))),
        (!recording.threads.is_empty()).then(|| count(recording.threads.len(), "thread")),
        (samples > 1).then(|| format!("sampled {samples} times")),
        report
            .observed
            .filter(|time| !time.is_zero())
            .map(|time| format!("observed for {}", labels::duration(time))),
    ];
    facts.into_iter().flatten().collect()
}
