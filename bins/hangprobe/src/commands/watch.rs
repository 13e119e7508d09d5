use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hangprobe_attach::{Refusal, identify};

use crate::message::say;
use crate::watchdog::{Host, Members, WatchdogFlags};

/// How soon the end of the job is noticed.
const POLL: Duration = Duration::from_millis(250);

/// Watch running processes and their descendants, and report if they hang
///
/// It ends when they have all ended, or on Ctrl-C.
#[derive(clap::Args)]
pub struct Watch {
    /// The processes to watch: give the launcher's pid to get every rank
    #[arg(required = true, value_name = "PID")]
    pids: Vec<u32>,
    #[command(flatten)]
    watchdog: WatchdogFlags,
}

impl Watch {
    pub fn run(self) -> Result<ExitCode> {
        let watchdog = self.watchdog.open()?;
        let found: Vec<_> = self.pids.iter().map(|&pid| identify(pid)).collect();
        let pids: Vec<_> = found.iter().flatten().filter_map(|info| info.pid).collect();
        let mut host = Unrelated {
            roots: Members::of(&pids),
        };
        for refusal in found.iter().filter_map(|found| found.as_ref().err()) {
            host.refused(refusal, pids.is_empty())?;
        }
        watchdog.watch(Members::of(&pids), &mut host)
    }
}

struct Unrelated {
    roots: Members,
}

impl Host for Unrelated {
    fn wait(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        while Instant::now() < deadline && !self.roots.has_just_emptied() {
            thread::sleep(POLL.min(deadline.saturating_duration_since(Instant::now())));
        }
    }

    fn refused(&mut self, refusal: &Refusal, is_blind: bool) -> Result<()> {
        ensure!(!is_blind, refusal.clone());
        say(refusal);
        Ok(())
    }
}
