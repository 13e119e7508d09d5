//! Samples a job with perf events and with them forbidden, and checks both answers.

use std::path::PathBuf;
use std::{env, fs};

use super::job::{Job, RunningJob};
use crate::support::{Frame, Report, forbid, hangprobe, run};

pub struct Expected {
    pub verdict: &'static str,
    /// Of the first finding, for a fault.
    pub kind: Option<&'static str>,
    /// For a fault, what a thread of the first finding must have on its stack.
    pub culprit: Option<Culprit>,
    /// Where not empty, any of these verdicts will do without perf events.
    pub without_perf: &'static [&'static str],
    /// What the first finding must say.
    pub words: &'static [&'static str],
    /// The kind of `wait` that a thread of the first finding must have.
    pub wait: Option<&'static str>,
}

#[derive(Debug)]
pub enum Culprit {
    /// A line of the program that ends in `culprit: MODE`.
    MarkedLine,
    /// For a thread that runs none of the user's code.
    Function(&'static str),
}

pub const PROGRESSING: Expected = Expected {
    verdict: "progressing",
    kind: None,
    culprit: None,
    without_perf: &[],
    words: &[],
    wait: None,
};
pub const IDLE: Expected = Expected {
    verdict: "idle",
    kind: None,
    culprit: None,
    without_perf: &[],
    words: &[],
    wait: None,
};

pub fn fault(verdict: &'static str, kind: &'static str) -> Expected {
    Expected {
        verdict,
        kind: Some(kind),
        culprit: Some(Culprit::MarkedLine),
        without_perf: &[],
        words: &[],
        wait: None,
    }
}

impl Expected {
    pub fn without_perf(mut self, verdicts: &'static [&'static str]) -> Self {
        self.without_perf = verdicts;
        self
    }

    pub fn saying(mut self, words: &'static [&'static str]) -> Self {
        self.words = words;
        self
    }

    pub fn waiting_for(mut self, kind: &'static str) -> Self {
        self.wait = Some(kind);
        self
    }

    pub fn in_function(mut self, function: &'static str) -> Self {
        self.culprit = Some(Culprit::Function(function));
        self
    }
}

impl Culprit {
    fn is_at(&self, frame: &Frame, job: &Job) -> bool {
        match self {
            Self::MarkedLine => {
                // cloudpickle keeps the line numbers of a function that it sends to a worker, but not its file.
                let files = [job.source.to_str(), Some("<dynamic-code>")];
                let text = fs::read_to_string(&job.source).unwrap();
                let line = frame
                    .line
                    .and_then(|line| text.lines().nth((line as usize).checked_sub(1)?));
                files.contains(&frame.file.as_deref())
                    && line.is_some_and(|line| {
                        line.trim_end_matches(" */")
                            .ends_with(&format!("culprit: {}", job.mode))
                    })
            }
            Self::Function(function) => frame.is(function),
        }
    }
}

/// What is wrong with the report, if anything.
fn mistake(report: &Report, job: &Job, expected: &Expected) -> Option<String> {
    let kind = report.findings.first().map(|finding| finding.kind.as_str());
    if report.verdict != expected.verdict
        || expected.kind.is_some_and(|wanted| kind != Some(wanted))
    {
        return Some(format!(
            "{} by {kind:?}, not {} by {:?}",
            report.verdict, expected.verdict, expected.kind
        ));
    }
    let text = report
        .findings
        .first()
        .map(|it| format!("{} {}", it.text(), it.hint.as_deref().unwrap_or_default()))
        .unwrap_or_default();
    if let Some(words) = expected.words.iter().find(|&words| !text.contains(words)) {
        return Some(format!("the first finding lacks {words:?}"));
    }
    let culprit = expected.culprit.as_ref()?;
    let tids = report.findings[0].tids();
    let threads = || tids.iter().map(|&tid| report.thread(tid));
    if let Some(kind) = expected.wait
        && !threads().any(|thread| thread.json["wait"]["kind"] == kind)
    {
        return Some(format!("no thread of the first finding waits for {kind}"));
    }
    let is_named = threads()
        .filter_map(|thread| thread.stack)
        .flat_map(|stack| &report.stacks[stack].frames)
        .any(|frame| culprit.is_at(frame, job));
    (!is_named).then(|| {
        format!(
            "{}, but no thread of the first finding is at {culprit:?}",
            report.verdict
        )
    })
}

fn sample(name: &str, job: &RunningJob, has_perf: bool, samples: &str) -> Report {
    // From another network namespace, only root learns what a socket has sent and received.
    let mut command = job.network.enter(&hangprobe());
    if !has_perf {
        command = forbid(&[libc::SYS_perf_event_open], &command);
    }
    command
        .args(["attach", "--tree", &job.pid().to_string()])
        .args([
            "--samples",
            samples,
            "--interval",
            "50ms",
            "--format",
            "json",
        ]);
    if let Some(directory) = env::var_os("HANGPROBE_TEST_KEEP").map(PathBuf::from) {
        let suffix = if has_perf { "" } else { "-no-perf" };
        fs::create_dir_all(&directory).unwrap();
        command
            .arg("--save")
            .arg(directory.join(format!("{name}{suffix}.rec")));
    }
    Report::of(run(&mut command).success())
}

pub fn check(name: &str, job: &Job, expected: &Expected) {
    let running = job.start();
    let look = |has_perf: bool| {
        let report = sample(name, &running, has_perf, "24");
        // A running thread is stopped only once it has shown that this is harmless, which takes CPU time.
        let is_too_soon =
            !has_perf && report.verdict == "unknown" && !expected.without_perf.contains(&"unknown");
        match is_too_soon {
            true => sample(name, &running, has_perf, "200"),
            false => report,
        }
    };
    let reports = [true, false].map(|has_perf| (has_perf, look(has_perf)));
    running.assert_alive();
    let wrong: Vec<_> = reports
        .iter()
        .filter(|(has_perf, report)| {
            *has_perf || !expected.without_perf.contains(&&*report.verdict)
        })
        .filter_map(|(has_perf, report)| {
            let mistake = mistake(report, job, expected)?;
            Some(format!(
                "wrong answer (perf: {has_perf}): {mistake}\n{report}"
            ))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Makes a test of each line: `name: the job => the right answer;`.
macro_rules! cases {
    ($($(#[$attribute:meta])* $name:ident: $job:expr => $expected:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            super::case::check(stringify!($name), &$job, &$expected);
        }
    )*};
}
pub(super) use cases;
