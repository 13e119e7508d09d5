//! The command of `--on-hang`.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use hangprobe_formats::{Options, write_text};
use hangprobe_model::{ProcessInfo, Recording};
use hangprobe_watch::Incident;
use nix::sys::signal::SigSet;

use super::sys;
use crate::message::{say, wait_at_most};

/// A hook that hangs too must not keep the job from being ended.
const HOOK_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel refuses a variable of over 128 KiB.
const MAX_PIDS_BYTES: usize = 120 << 10;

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
    pub fn run(&self, incident: &Incident, location: JobLocation) {
        let Some(script) = &self.on_hang else { return };
        if let Err(error) = run_script(script, incident, &pids(&incident.recording, location)) {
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

fn run_script(script: &str, incident: &Incident, pids: &str) -> io::Result<()> {
    let (recording, report) = (&incident.recording, &incident.diagnosis);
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
            (
                "HANGPROBE_PARTIAL",
                if incident.is_doubtful { "1" } else { "0" },
            ),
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
