//! Connects the watchdog to the command line: its flags, the processes of this node, the report and the hook.

mod hook;
mod local;
mod members;
mod reporter;
mod segment;
pub mod supervisor;
mod sys;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hangprobe_analyze::Rules;
use hangprobe_model::Recording;
use hangprobe_watch::{Job, Policy, ProgressWatch, Watchdog};

pub use hook::{Hook, JobLocation};
pub use local::Host;
use local::LocalJob;
pub use members::Members;
pub use reporter::Reporter;
pub use segment::Segment;

use crate::output::OutputFlags;
use crate::progress::ProgressFlag;
use crate::rules::RuleFiles;
use crate::sampling::{Probing, parse_duration};
use crate::save::SaveFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Watchdog")]
pub struct WatchdogFlags {
    /// Report once the job has been stalled, hung, deadlocked or crashed for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    stall: Duration,
    #[command(flatten)]
    hook: Hook,
    /// End the job after the report: SIGTERM, and SIGKILL 10s later
    #[arg(long)]
    kill: bool,
    /// Time between samples [default: a twentieth of --stall, between 100ms and 20s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    progress: ProgressFlag,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    save: SaveFlags,
}

/// All that a watch needs, but for the job.
pub struct Setup {
    pub policy: Policy,
    pub rules: Arc<Rules>,
    pub reporter: Reporter,
    pub progress: Option<ProgressWatch>,
}

impl Setup {
    /// Goes on until the job has ended or been killed.
    pub fn watch(mut self, job: &mut dyn Job) -> Result<ExitCode> {
        let judge = |recording: &Recording| hangprobe_analyze::analyze(recording, &self.rules);
        let watchdog = Watchdog::new(self.policy, &judge, job, &mut self.reporter, self.progress)?;
        let has_acted = watchdog.watch()?;
        Ok(self.reporter.output.status(has_acted))
    }
}

/// The watchdog of `run` and `watch`.
pub struct LocalWatchdog {
    setup: Setup,
    probing: Probing,
}

impl WatchdogFlags {
    /// Fails now, and not in a week, if a report could not be made.
    pub fn open(self) -> Result<LocalWatchdog> {
        let output = self.output.open()?;
        let (rules, save) = (self.rules.load(&output)?, self.save.open(&output)?);
        let setup = Setup {
            policy: Policy {
                stall: self.stall,
                interval: self.interval.unwrap_or(Policy::usual_interval(self.stall)),
                act_on: output.act_on,
                kill: self.kill,
            },
            rules,
            reporter: Reporter {
                output: output.into(),
                save: save.into(),
                hook: self.hook,
                location: JobLocation::Here,
            },
            progress: self.progress.start()?,
        };
        Ok(LocalWatchdog {
            setup,
            probing: self.probing,
        })
    }
}

impl LocalWatchdog {
    pub fn watch(self, members: Members, host: &mut impl Host) -> Result<ExitCode> {
        let Self { setup, probing } = self;
        let saves = setup.reporter.save.is_set();
        let segment = Segment::new(&probing, &setup.rules, setup.policy.interval, saves);
        setup.watch(&mut LocalJob::new(members, segment, host))
    }
}
