//! `job --stall`: takes a short look at every node now and then, and a long one when the job seems stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_analyze::{Rules, analyze_last};
use hangprobe_cluster::{NodeResults, Nodes, SlurmState};
use hangprobe_model::{Diagnosis, ProcessInfo, Recording, Verdict};

use super::{Job, RECONSIDER, SLOW_START, deliver};
use crate::output::Output;
use crate::sampling::{FIRST_LOOK, Timing};
use crate::save::SaveFile;
use crate::watchdog::{JobLocation, NONE_STUCK, OTHERS_SPARED, Stall, kill_list, say};

const SAMPLES_PER_STALL: u32 = 40;
const LOOKS_PER_STALL: u32 = 5;
/// With fewer, the evidence is still being gathered.
const SAMPLES_TO_JUDGE: u32 = 5;
/// Time for SIGTERM and then SIGKILL to take effect.
const KILL_TIME: Duration = Duration::from_secs(20);

struct Watcher<'a> {
    job: &'a Job,
    rules: &'a Rules,
    interval: Duration,
    nodes: Nodes,
}

/// Goes on until the job has ended or been killed.
pub fn watch(
    job: &Job,
    limit: Duration,
    rules: &Rules,
    rule_texts: Vec<String>,
    output: &Output,
    save: &SaveFile,
) -> Result<ExitCode> {
    let usual =
        (limit / SAMPLES_PER_STALL).clamp(Duration::from_millis(100), Duration::from_secs(1));
    let interval = job.timing.interval.unwrap_or(usual);
    let nodes = job.nodes(
        &Timing {
            interval: Some(interval),
            ..Timing::default()
        },
        rule_texts,
    );
    let mut watcher = Watcher {
        job,
        rules,
        interval,
        nodes,
    };
    let (mut stall, mut status, mut silent) = (Stall::new(limit), ExitCode::SUCCESS, Vec::new());

    for look in 0_u64.. {
        watcher.look(limit);
        let (results, report) = watcher.judge(limit);
        // A Slurm job may be between its steps.
        if look == 0 && (job.slurm.is_none() || results.parts.is_empty()) {
            job.require_samples(&results)?;
        }
        if has_ended(job, &results.recording) {
            break;
        }
        let unreached = &results.recording.unreached;
        for node in unreached.iter().filter(|node| !silent.contains(&node.host)) {
            say(format_args!("cannot sample {}: {}", node.host, node.reason));
        }
        silent = unreached.iter().map(|node| node.host.clone()).collect();

        if stall.is_due(&report, report.stuck_for.unwrap_or_default()) {
            match deliver(&results, &report, output, save) {
                Ok(checked) => status = checked,
                Err(error) => say(format_args!("{error:#}")),
            }
            job.hook
                .run(&results.recording, &report, JobLocation::OnNodes);
            let reported = stuck_pids(&results.recording, &report);
            if job.kill && watcher.end_job(&report, &reported, &mut stall)? {
                break;
            }
        }
        std::thread::sleep(limit / LOOKS_PER_STALL);
    }
    Ok(status)
}

fn has_ended(job: &Job, recording: &Recording) -> bool {
    let is_empty = recording.processes.iter().all(|process| process.exited);
    match &job.slurm_job {
        Some(slurm) => {
            (is_empty || !recording.unreached.is_empty())
                && slurm.state(job.timeout) == SlurmState::Ended
        }
        None => is_empty && recording.unreached.is_empty(),
    }
}

impl Watcher<'_> {
    /// Samples until the job is seen to move, or has been stuck for `limit`.
    fn look(&mut self, limit: Duration) {
        self.nodes.connect(&|_| ());
        self.nodes.sample();
        let least = FIRST_LOOK.min(limit).max(self.interval * SAMPLES_TO_JUDGE);
        let (began, mut pause) = (Instant::now(), least);
        let longest = 2 * limit + least + SLOW_START * self.job.timeout;
        while self.nodes.busy() > 0 && began.elapsed() < longest {
            self.nodes.receive(Instant::now() + pause);
            let results = self.nodes.results();
            if results.shortest < Some(least) {
                pause = RECONSIDER;
                continue;
            }
            match analyze_last(&results.recording, self.rules, limit.max(least)).stuck_for {
                // Each look reads all that has come, so they grow rarer.
                Some(stuck_for) if stuck_for < limit => {
                    pause = (limit - stuck_for).min(began.elapsed()) + self.interval;
                }
                _ => break,
            }
        }
        self.nodes.stop(self.job.timeout);
    }

    fn judge(&self, window: Duration) -> (NodeResults<'_>, Diagnosis) {
        let results = self.job.results(&self.nodes);
        let mut report = analyze_last(&results.recording, self.rules, window);
        report.partial |= report.verdict == Verdict::Hung && !results.is_whole;
        (results, report)
    }

    /// Ends what the report found stuck and still is. Returns whether that leaves nothing to watch.
    fn end_job(&mut self, report: &Diagnosis, reported: &Pids, stall: &mut Stall) -> Result<bool> {
        // The hook may have taken minutes, or have cured the hang.
        self.look(Duration::ZERO);
        let (results, now) = self.judge(Duration::MAX);
        if !now.verdict.is_stuck() {
            say("not ending the job: it no longer looks stuck");
            stall.rearm();
            return Ok(false);
        }
        if report.partial || now.partial {
            say(
                "not ending the job: it may only be waiting for ranks or processes that were not sampled",
            );
            return Ok(false);
        }
        if let Some(slurm) = &self.job.slurm_job {
            say("ending the job");
            slurm.cancel(self.job.timeout)?;
            return Ok(true);
        }
        let stuck = &stuck_pids(&results.recording, &now) & reported;
        if stuck.is_empty() {
            say(NONE_STUCK);
            return Ok(false);
        }
        let has_ranks = results
            .recording
            .processes
            .iter()
            .any(|process| process.info.rank.is_some());
        let spares_others = results
            .recording
            .processes
            .iter()
            .zip(&now.process_verdicts)
            .any(|(process, verdict)| {
                let is_of_a_job = process
                    .info
                    .rank
                    .as_ref()
                    .map_or(!has_ranks && verdict.is_stuck(), |rank| !rank.helper);
                is_of_a_job
                    && !process.exited
                    && place(&process.info).is_some_and(|place| !stuck.contains(&place))
            });
        say("ending the job");
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        stuck
            .into_iter()
            .for_each(|(host, pid)| by_host.entry(host).or_default().push(pid));
        let failures = self.nodes.kill(&by_host, KILL_TIME + self.job.timeout);
        for node in &failures {
            say(format_args!(
                "could not end the job on {}: {}",
                node.host, node.reason
            ));
        }
        if spares_others {
            say(OTHERS_SPARED);
        }
        // What could not be ended is not reported again.
        if failures.is_empty() {
            stall.rearm();
        }
        Ok(!spares_others)
    }
}

type Pids = BTreeSet<(Arc<str>, u32)>;

fn stuck_pids(recording: &Recording, report: &Diagnosis) -> Pids {
    kill_list(recording, report)
        .into_iter()
        .filter_map(place)
        .collect()
}

fn place(info: &ProcessInfo) -> Option<(Arc<str>, u32)> {
    info.host.clone().zip(info.pid)
}
