//! Judges a program with perf events and with them forbidden, and counts the wrong answers.
//!
//! A plain run does that once. `scripts/test --long verdicts::` does it 20 times on a fresh start of each program,
//! and 20 more with every core overloaded.

use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::subject::Subject;
use crate::support::{Report, forbid, hangprobe, is_long, run};

/// By count, so that a slow start under load does not use up the window.
pub const BRIEFLY: &[&str] = &["--samples", "24", "--interval", "50ms"];

pub struct Expected {
    /// One verdict, or `one or another`.
    pub verdict: &'static str,
    /// The first finding's kind, and then the names of calls or files that it must give.
    pub facts: &'static [&'static str],
    pub timing: &'static [&'static str],
}

pub fn hangprobe_with_perf(has_perf: bool) -> Command {
    if has_perf {
        hangprobe()
    } else {
        forbid(&[libc::SYS_perf_event_open], &hangprobe())
    }
}

pub fn attach(subject: &Subject, flags: &[&str], has_perf: bool) -> Report {
    let mut command = hangprobe_with_perf(has_perf);
    Report::of(
        run(command
            .arg("attach")
            .args(&subject.selection)
            .args(["--format", "json"])
            .args(flags))
        .success(),
    )
}

pub fn score(start: impl Fn() -> Subject, expected: &Expected) {
    let runs = std::env::var("HANGPROBE_VERDICT_RUNS")
        .map_or(if is_long() { 20 } else { 1 }, |runs| runs.parse().unwrap());
    let (mut wrong, mut total) = (Vec::new(), 0);
    for is_overloaded in [false, true]
        .into_iter()
        .take(if is_long() { 2 } else { 1 })
    {
        let _overload = is_overloaded.then(Overload::start);
        for _ in 0..runs {
            let subject = start();
            if !expected.verdict.contains("progressing") {
                subject.settle();
            }
            for has_perf in [true, false] {
                let report = attach(&subject, expected.timing, has_perf);
                total += 1;
                if subject.needs_perf && !has_perf && report.verdict == "unknown" {
                    continue;
                }
                if let Some(fault) = fault(&report, &subject, expected) {
                    wrong.push((
                        format!("{fault} (perf: {has_perf}, overloaded: {is_overloaded})"),
                        report,
                    ));
                }
            }
        }
    }
    if let Some((_, report)) = wrong.first() {
        let faults: Vec<_> = wrong.iter().map(|(fault, _)| fault).collect();
        panic!(
            "{} of {total} answers were wrong: {faults:#?}\nThe first:\n{report}",
            wrong.len()
        );
    }
}

fn fault(report: &Report, subject: &Subject, expected: &Expected) -> Option<String> {
    if !expected
        .verdict
        .split(" or ")
        .any(|verdict| verdict == report.verdict)
    {
        return Some(format!("{}, not {}", report.verdict, expected.verdict));
    }
    let text = report
        .findings
        .first()
        .map(|finding| format!("{} {}", finding.summary, finding.evidence.join(" ")));
    let (kind, names) = expected.facts.split_first().unzip();
    let found = report.findings.first().map(|finding| finding.kind.as_str());
    if kind.is_some_and(|&kind| found != Some(kind)) {
        return Some(format!("the first finding is {found:?}, not {kind:?}"));
    }
    if let Some((file, text)) = subject.file_without_line.as_ref().zip(text.as_ref())
        && text.contains(&format!("{file}:"))
    {
        return Some(format!("the first finding guesses a line of {file}"));
    }
    let wanted = names
        .into_iter()
        .flatten()
        .copied()
        .chain(subject.culprit.as_deref());
    let missing: Vec<_> = wanted
        .filter(|words| !text.as_ref().is_some_and(|text| text.contains(words)))
        .collect();
    (!missing.is_empty()).then(|| format!("the first finding lacks {missing:?}"))
}

/// While any of these exists, two threads for each core do nothing but run.
struct Overload;

static OVERLOADS: AtomicUsize = AtomicUsize::new(0);

impl Overload {
    fn start() -> Self {
        static HOGS: Once = Once::new();
        OVERLOADS.fetch_add(1, Relaxed);
        HOGS.call_once(|| {
            for _ in 0..2 * thread::available_parallelism().unwrap().get() {
                thread::spawn(|| {
                    loop {
                        while OVERLOADS.load(Relaxed) > 0 {}
                        thread::sleep(std::time::Duration::from_millis(10));
                    }
                });
            }
        });
        Self
    }
}

impl Drop for Overload {
    fn drop(&mut self) {
        OVERLOADS.fetch_sub(1, Relaxed);
    }
}

/// Makes a test of each line: `name: how to start it => verdict, facts of the first finding;`.
macro_rules! scored {
    ($($(#[$attribute:meta])* $name:ident: $start:expr => $verdict:literal $(, $facts:literal)*;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            use super::score::{BRIEFLY, Expected, score};
            score(|| $start, &Expected { verdict: $verdict, facts: &[$($facts),*], timing: BRIEFLY });
        }
    )*};
}
pub(super) use scored;
