//! The watchdog of `run` and `watch`: looks rarely, and acts once a hang has lasted.

mod kill_list;
mod members;
mod movement;
mod segment;
mod stall;
pub mod supervisor;
mod suspension;
mod sys;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hangprobe_analyze::Rules;
use hangprobe_attach::Refusal;
use hangprobe_formats::duration;
use hangprobe_model::Diagnosis;

pub use kill_list::kill_list;
pub use members::Members;
use movement::has_moved;
use segment::RecordingSegment;
pub use stall::{Hook, JobLocation, Stall};
use suspension::Suspensions;

pub use crate::message::say;
use crate::message::wait_at_most;
use crate::output::{Output, OutputFlags};
use crate::rules::RuleFiles;
use crate::sampling::{Probing, parse_duration};
use crate::save::{SaveFile, SaveFlags};

const LOOKS_PER_STALL: u32 = 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// With fewer, the evidence is still being gathered, and an old hang could pass for progress.
const LOOKS_TO_JUDGE: u32 = 4;
/// As many as a thread's history holds in full.
const SAMPLES_PER_SEGMENT: u32 = 64;
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);
const FILE_TIMEOUT: Duration = Duration::from_secs(120);

pub const NONE_STUCK: &str = "not ending anything: no one job is sure to be stuck";
pub const OTHERS_SPARED: &str =
    "the other processes are not part of the stuck job, and are still watched";

#[derive(clap::Args)]
#[command(next_help_heading = "Watchdog")]
pub struct WatchdogFlags {
    /// Report once the job has been hung, deadlocked or crashed for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    stall: Duration,
    #[command(flatten)]
    hook: Hook,
    /// End the job after the report: SIGTERM, and SIGKILL 10s later
    #[arg(long)]
    kill: bool,
    /// Time between samples [default: a twentieth of --stall, between 100ms and 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    save: SaveFlags,
}

/// What `run` and `watch` do differently.
pub trait Host {
    /// Waits between looks.
    fn wait(&mut self, time: Duration) {
        std::thread::sleep(time);
    }
    /// Told once of each reason for which processes cannot be sampled. An error ends the watch.
    fn refused(&mut self, refusal: &Refusal, _is_blind: bool) -> Result<()> {
        say(refusal);
        Ok(())
    }
    /// Brackets the report, the hook and the kill.
    fn set_acting(&mut self, _is_acting: bool) {}
    fn killing(&mut self) {}
}

pub struct Watchdog {
    flags: WatchdogFlags,
    interval: Duration,
    rules: Arc<Rules>,
    output: Arc<Output>,
    save: Arc<SaveFile>,
    stall: Stall,
    /// By `--check`, as of the last report.
    status: ExitCode,
    told_refusals: Vec<std::mem::Discriminant<Refusal>>,
    told_launcher: bool,
}

impl WatchdogFlags {
    /// Fails now, and not in a week, if a report could not be made.
    pub fn open(self) -> Result<Watchdog> {
        let output = self.output.open()?;
        let (rules, save) = (self.rules.load(&output)?, self.save.open(&output)?);
        let usual = (self.stall / LOOKS_PER_STALL).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        Ok(Watchdog {
            interval: self.interval.unwrap_or(usual),
            rules,
            output: Arc::new(output),
            save: Arc::new(save),
            stall: Stall::new(self.stall),
            status: ExitCode::SUCCESS,
            told_refusals: Vec::new(),
            told_launcher: false,
            flags: self,
        })
    }
}

impl Watchdog {
    /// Goes on until the job has ended or been killed.
    pub fn watch(mut self, mut members: Members, host: &mut impl Host) -> Result<ExitCode> {
        let suspensions = Suspensions::watch(self.flags.stall)?;
        loop {
            let mut segment = RecordingSegment::begin(
                &self.flags.probing,
                &self.rules,
                self.interval,
                self.save.is_set(),
            );
            let report = match self.keep_watch(&mut segment, &mut members, &suspensions, host)? {
                Outcome::Over => return Ok(self.status),
                Outcome::Stale => continue,
                Outcome::Due(report) => report,
            };
            host.set_acting(true);
            let kill_list: Vec<_> = kill_list(segment.recording(), &report)
                .iter()
                .filter_map(|info| info.pid)
                .collect();
            if self.act(&mut segment, &report) {
                let mut stuck = members.split_off(&kill_list);
                if stuck.is_empty() {
                    say(NONE_STUCK);
                } else {
                    host.killing();
                    kill(&mut stuck);
                    if members.is_empty() {
                        return Ok(self.status);
                    }
                    say(OTHERS_SPARED);
                    self.stall.rearm();
                }
            }
            host.set_acting(false);
        }
    }

    fn keep_watch(
        &mut self,
        segment: &mut RecordingSegment,
        members: &mut Members,
        suspensions: &Suspensions,
        host: &mut impl Host,
    ) -> Result<Outcome> {
        let limit = self.flags.stall;
        let mut are_ranks_fresh = false;
        loop {
            let began = Instant::now();
            if members.refresh() || segment.looks == 0 {
                segment.add_members(members)?;
                self.tell_blind_spots(segment, host)?;
            }
            if members.is_empty() {
                return Ok(Outcome::Over);
            }
            segment.look();
            if suspensions.take() {
                return Ok(Outcome::Stale);
            }
            let mut report = segment.judge(&self.rules, limit);
            // A process may have become a rank, or lost its peers, since it was enrolled.
            if report.stuck_for >= Some(limit) && !std::mem::replace(&mut are_ranks_fresh, true) {
                segment.add_members(members)?;
                report = segment.judge(&self.rules, limit);
            }
            if segment.looks >= LOOKS_TO_JUDGE
                && self
                    .stall
                    .is_due(&report, report.stuck_for.unwrap_or_default())
            {
                return Ok(Outcome::Due(Box::new(report)));
            }
            if self.is_stale(segment) {
                return Ok(Outcome::Stale);
            }
            host.wait(self.interval.saturating_sub(began.elapsed()));
        }
    }

    /// A segment in which a hang is building up must go on, or the time would be lost.
    fn is_stale(&self, segment: &RecordingSegment) -> bool {
        let is_building_up = || {
            segment
                .judge(&self.rules, 2 * self.interval)
                .verdict
                .is_stuck()
        };
        let longest = SAMPLES_PER_SEGMENT * self.interval + 2 * self.flags.stall;
        segment.looks >= SAMPLES_PER_SEGMENT && (segment.age() > longest || !is_building_up())
    }

    fn tell_blind_spots(&mut self, segment: &RecordingSegment, host: &mut impl Host) -> Result<()> {
        if let Some(launcher) = segment.remote_launcher().filter(|_| !self.told_launcher) {
            say(format_args!(
                "what {launcher} starts is not watched from here; `hangprobe job --stall` reaches it"
            ));
            self.told_launcher = true;
        }
        for refusal in &segment.refusals {
            let reason = std::mem::discriminant(refusal);
            if !self.told_refusals.contains(&reason) {
                self.told_refusals.push(reason);
                host.refused(refusal, segment.recording().processes.is_empty())?;
            }
        }
        Ok(())
    }

    /// Reports and runs the hook. Returns whether the job is to be killed.
    fn act(&mut self, segment: &mut RecordingSegment, report: &Diagnosis) -> bool {
        match self.write(segment, report) {
            Ok(status) => self.status = status,
            Err(error) => say(format_args!("{error:#}")),
        }
        self.flags
            .hook
            .run(segment.recording(), report, JobLocation::Here);
        let before = segment.recording().clone();

        // The hook may have taken minutes, or have cured the hang.
        segment.look();
        let now = segment.judge(&self.rules, self.flags.stall);
        let is_still_stuck = now.stuck_for >= Some(self.flags.stall)
            || !has_moved((&before, report), (segment.recording(), &now));
        let lives = segment
            .recording()
            .processes
            .iter()
            .any(|process| !process.exited);
        if !is_still_stuck {
            self.stall.rearm();
        }
        match (
            self.flags.kill && lives,
            is_still_stuck,
            report.partial || now.partial,
        ) {
            (false, ..) => {}
            (_, false, _) => say("not ending the job: it has moved since the report"),
            (_, _, true) => say(
                "not ending the job: it may only be waiting for ranks or processes that cannot be seen from here; \
                 `hangprobe job --stall` watches every node",
            ),
            (true, true, false) => return true,
        }
        false
    }

    fn write(&self, segment: &RecordingSegment, report: &Diagnosis) -> Result<ExitCode> {
        if let Some(path) = self.output.path() {
            let time = duration(report.stuck_for.unwrap_or_default());
            say(format_args!(
                "{} for {time}: the report is in {}",
                report.verdict.name(),
                path.display()
            ));
        }
        let (output, save) = (self.output.clone(), self.save.clone());
        let (recording, report, saved) = (
            segment.recording().clone(),
            report.clone(),
            segment.take_saved(),
        );
        let has_files = output.path().is_some() || saved.is_some();
        let write = move || {
            let status = output.write(&recording, &report);
            if let Some(bytes) = saved {
                let mut saver = save.begin()?;
                saver.add_recording(&bytes);
                saver.finish()?;
            }
            status
        };
        wait_at_most(
            if has_files {
                FILE_TIMEOUT
            } else {
                STREAM_TIMEOUT
            },
            write,
        )
        .unwrap_or_else(|| Err(anyhow!("writing the report does not finish")))
    }
}

enum Outcome {
    Over,
    /// It is time for a new segment.
    Stale,
    Due(Box<Diagnosis>),
}

fn kill(members: &mut Members) {
    say("ending the job");
    let left = members.end();
    if !left.is_empty() {
        say(format_args!(
            "SIGKILL did not end {left:?}: they are stuck in the kernel, or another user's"
        ));
    }
}
