//! When a watchdog acts, and the hook that it runs. Nothing here depends on where the samples come from.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use hangprobe_formats::{Options, write_text};
use hangprobe_model::{Diagnosis, ProcessInfo, Recording, Verdict};
use nix::sys::signal::SigSet;

use super::{say, sys, wait_at_most};

/// A hook that hangs too must not keep the job from being ended.
const HOOK_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel refuses a variable of over 128 KiB.
const MAX_PIDS_BYTES: usize = 120 << 10;

/// Says once for each hang that it has lasted long enough.
pub struct Stall {
    limit: Duration,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Armed,
    /// The report said that the hang may be a wait for ranks that were not sampled.
    ReportedDoubtful,
    Reported,
}

impl Stall {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            state: State::Armed,
        }
    }

    /// Whether to act now. `stuck_for` is how long the job has been seen stuck, with no progress in between.
    pub fn is_due(&mut self, report: &Diagnosis, stuck_for: Duration) -> bool {
        self.advance(report.verdict, report.partial, stuck_for)
    }

    /// The job has got on since the last report, so the next hang is a new one.
    pub fn rearm(&mut self) {
        self.state = State::Armed;
    }

    fn advance(&mut self, verdict: Verdict, is_doubtful: bool, stuck_for: Duration) -> bool {
        if matches!(verdict, Verdict::Progressing | Verdict::Idle) {
            self.rearm();
        }
        let is_news =
            self.state == State::Armed || self.state == State::ReportedDoubtful && !is_doubtful;
        let is_due = is_news && verdict.is_stuck() && stuck_for >= self.limit;
        if is_due {
            self.state = if is_doubtful {
                State::ReportedDoubtful
            } else {
                State::Reported
            };
        }
        is_due
    }
}

#[derive(clap::Args, Clone, Debug)]
pub struct Hook {
    /// Run this shell command on a hang, with the report as its standard input
    #[arg(long, value_name = "COMMAND")]
    on_hang: Option<String>,
}

/// Where the job's processes are, and so what a pid alone would mean to the hook.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobLocation {
    Here,
    OnNodes,
}

impl Hook {
    /// Waits for the command. Its failure is told, and changes nothing.
    pub fn run(&self, recording: &Recording, report: &Diagnosis, location: JobLocation) {
        let Some(script) = &self.on_hang else { return };
        if let Err(error) = run_script(script, recording, report, &pids(recording, location)) {
            say(format_args!("the --on-hang command failed: {error}"));
        }
    }
}

fn pids(recording: &Recording, location: JobLocation) -> String {
    let name = |info: &ProcessInfo| match location {
        JobLocation::Here => Some(info.pid?.to_string()),
        JobLocation::OnNodes => Some(format!("{}:{}", info.host.as_ref()?, info.pid?)),
    };
    let live = recording.processes.iter().filter(|process| !process.exited);
    let mut length = 0;
    let fits = |name: &String| {
        length += name.len() + 1;
        length <= MAX_PIDS_BYTES
    };
    live.filter_map(|process| name(&process.info))
        .take_while(fits)
        .collect::<Vec<_>>()
        .join(" ")
}

fn run_script(
    script: &str,
    recording: &Recording,
    report: &Diagnosis,
    pids: &str,
) -> io::Result<()> {
    let mut text = Vec::new();
    write_text(recording, report, &Options::default(), &mut text)?;
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(io::stderr())
        .envs([
            ("HANGPROBE_VERDICT", report.verdict.name()),
            ("HANGPROBE_SUSPECT_RANKS", &report.suspect_ranks.to_string()),
            ("HANGPROBE_PARTIAL", if report.partial { "1" } else { "0" }),
            ("HANGPROBE_PIDS", pids),
        ]);
    let mut child = sys::with_mask(&mut command, SigSet::empty()).spawn()?;

    let outcome = wait_at_most(HOOK_TIMEOUT, move || {
        // The command need not read the report.
        child.stdin.take().map(|mut stdin| stdin.write_all(&text));
        child.wait()
    });
    match outcome.transpose()? {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(io::Error::other(status.to_string())),
        None => Err(io::Error::other(format!(
            "it still runs after {}",
            humantime::format_duration(HOOK_TIMEOUT)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use Verdict::*;

    use super::*;

    /// Which of the looks lead to a report, with a limit of 10 s.
    fn due(looks: &[(Verdict, bool, u64)]) -> Vec<usize> {
        let mut stall = Stall::new(Duration::from_secs(10));
        let is_due = |&(_, &(verdict, doubtful, seconds)): &(usize, &(Verdict, bool, u64))| {
            stall.advance(verdict, doubtful, Duration::from_secs(seconds))
        };
        looks
            .iter()
            .enumerate()
            .filter(is_due)
            .map(|(index, _)| index)
            .collect()
    }

    #[test]
    fn a_hang_is_reported_once_and_only_progress_arms_again() {
        let hung = |seconds| (Hung, false, seconds);
        let looks = [
            hung(9),
            hung(10),
            hung(20),
            (Unknown, false, 0),
            hung(10),
            (Progressing, false, 0),
            hung(10),
        ];
        assert_eq!(due(&looks), [1, 6]);
    }

    #[test]
    fn only_stuck_verdicts_count() {
        let looks =
            [Idle, Stopped, Unknown, Progressing, Crashed].map(|verdict| (verdict, false, 99));
        assert_eq!(due(&looks), [4]);
    }

    #[test]
    fn a_doubtful_hang_is_reported_again_once_it_is_sure() {
        assert_eq!(
            due(&[
                (Hung, true, 10),
                (Hung, true, 20),
                (Deadlock, false, 30),
                (Hung, true, 40)
            ]),
            [0, 2]
        );
    }
}
