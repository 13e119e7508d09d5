//! The report as one web page that needs nothing else. The verdict and findings are markup, and so show where scripts
//! are forbidden. The other views are drawn from data, a screenful at a time.

mod flame;
mod stacks;
mod tasks;
mod timeline;
mod variables;
mod waits;

use std::io::{self, Write};

use askama::Template;
use hangprobe_model::{Diagnosis, Recording, short_name};
use serde::Serialize;

use crate::branches::branches;
use crate::labels::{self, Labels, count};
use crate::origin::is_in_system_library;
use crate::words::{FindingText, Paragraph, VariableText, Words};
use crate::{Options, plain};

/// Findings and notes past these many start folded away.
const OPEN_ITEMS: usize = 6;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    verdict: &'a str,
    job: String,
    headline: String,
    facts: Vec<String>,
    findings: Vec<FindingText>,
    explanation: Vec<Paragraph>,
    caveats: Vec<String>,
    event_loops: Vec<tasks::EventLoop>,
    more_loops: Option<String>,
    variables: Vec<VariableText>,
    thread_variables: Vec<variables::Thread>,
    more_variables: Option<String>,
    /// JSON without a `<`, which could end the element that holds it.
    data: String,
    style: &'a str,
    scripts: [&'a str; 3],
}

/// All its text is plain.
#[derive(Serialize)]
struct Data {
    waits: Vec<waits::Cluster>,
    ranks: Vec<Branch>,
    timeline: Option<timeline::Timeline>,
    stacks: stacks::Stacks,
    flame: flame::Flame,
}

#[derive(Serialize)]
struct Branch {
    depth: usize,
    ranks: String,
    count: usize,
    /// A function and its place.
    calls: Vec<(String, String)>,
    suspect: bool,
}

pub fn write_html(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let labels = Labels::new(recording);
    let words = Words::new(recording, report);
    let data = Data {
        waits: waits::clusters(&labels, words, report),
        ranks: rank_tree(recording, report),
        timeline: timeline::timeline(&labels, recording, report),
        stacks: stacks::stacks(&labels, recording, report),
        flame: flame::flame(recording, report, options),
    };
    let (event_loops, more_loops) = tasks::event_loops(words);
    let (thread_variables, more_variables) = variables::threads(&labels, words, report);
    let page = Page {
        verdict: report.verdict.name(),
        job: labels.job(report),
        headline: words.headline(),
        facts: facts(recording, report),
        findings: words.findings(),
        explanation: if options.explain {
            words.explanation()
        } else {
            Vec::new()
        },
        caveats: words.notes(),
        event_loops,
        more_loops,
        variables: words.variable_findings(),
        thread_variables,
        more_variables,
        data: serde_json::to_string(&data)?.replace('<', r"\u003c"),
        style: include_str!("page.css"),
        scripts: [
            include_str!("page.js"),
            include_str!("waits.js"),
            include_str!("flame.js"),
        ],
    };
    page.write_into(out)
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
        Some(count(recording.threads.len(), "thread")),
        Some(count(samples as usize, "sample")),
        report
            .observed
            .filter(|time| !time.is_zero())
            .map(|time| format!("observed for {:.1} s", time.as_secs_f64())),
    ];
    facts.into_iter().flatten().collect()
}

fn rank_tree(recording: &Recording, report: &Diagnosis) -> Vec<Branch> {
    let call = |frame| {
        let place = labels::source(frame)
            .filter(|_| !is_in_system_library(&recording.catalog, frame))
            .unwrap_or_default();
        (
            owned(&short_name(&labels::function(&recording.catalog, frame))),
            owned(labels::file_name(&place)),
        )
    };
    let branches = branches(recording, report)
        .into_iter()
        .map(|branch| Branch {
            depth: branch.depth,
            ranks: labels::ranks(branch.ranks, usize::MAX),
            count: branch.ranks.len(),
            calls: branch.calls.into_iter().map(call).collect(),
            suspect: branch.is_suspect,
        });
    branches.collect()
}
