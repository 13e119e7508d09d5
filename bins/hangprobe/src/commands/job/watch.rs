//! A job on many nodes, as the watchdog sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_cluster::{Nodes, SlurmState};
use hangprobe_model::{ProcessRecord, Recording, Verdict};
use hangprobe_watch::{Ending, Incident, Job, Look, Policy, ProcessKey};

use super::SLOW_START;
use crate::message::say;
use crate::sampling::Timing;

/// Time for SIGTERM and then SIGKILL to take effect.
const KILL_TIME: Duration = Duration::from_secs(20);
const SLURM_POLL: Duration = Duration::from_secs(1);

pub struct ClusterJob<'a> {
    flags: &'a super::Job,
    policy: Policy,
    nodes: Nodes,
    is_first_look: bool,
    /// The nodes that the user knows to be lost.
    told_lost: Vec<Arc<str>>,
    /// How long it took to read what the nodes had sent.
    reading_time: Duration,
}

impl<'a> ClusterJob<'a> {
    pub fn new(flags: &'a super::Job, policy: Policy, rule_texts: Vec<String>) -> Self {
        let timing = Timing {
            interval: Some(policy.interval),
            ..Timing::default()
        };
        Self {
            flags,
            policy,
            nodes: flags.nodes(&timing, rule_texts),
            is_first_look: true,
            told_lost: Vec::new(),
            reading_time: Duration::ZERO,
        }
    }

    fn state(&self, recording: &Recording) -> SlurmState {
        let is_empty = recording.processes.iter().all(|process| process.exited);
        let has_lost_nodes = !recording.unreached.is_empty();
        match &self.flags.slurm_job {
            // A Slurm job may be between its steps.
            Some(job) if is_empty || has_lost_nodes => job.state(self.flags.timeout),
            None if is_empty && !has_lost_nodes => SlurmState::Ended,
            _ => SlurmState::Running,
        }
    }

    fn tell_lost_nodes(&mut self, recording: &Recording) {
        let lost = &recording.unreached;
        for node in lost.iter().filter(|it| !self.told_lost.contains(&it.host)) {
            say(format_args!("cannot sample {}: {}", node.host, node.reason));
        }
        self.told_lost = lost.iter().map(|node| node.host.clone()).collect();
    }
}

impl Job for ClusterJob<'_> {
    fn begin_segment(&mut self) -> Result<()> {
        // Only now, so that every node's recording covers the same time.
        self.nodes.connect(&|_| ());
        self.nodes.begin_segment(self.policy.stall);
        Ok(())
    }

    fn look(&mut self, identify: bool) -> Result<Look> {
        let was_suspended = self.nodes.look(identify, SLOW_START * self.flags.timeout);
        let began = Instant::now();
        let results = self.flags.results(&self.nodes);
        self.reading_time = began.elapsed();
        let state = self.state(&results.recording);
        let has_reached_none = results.parts.is_empty() && state != SlurmState::Suspended;
        let must_have_samples = self.flags.slurm.is_none() || has_reached_none;
        if std::mem::take(&mut self.is_first_look) && must_have_samples {
            self.flags.require_samples(&results)?;
        }
        let (recording, is_whole) = (results.recording, results.is_whole);
        Ok(match state {
            SlurmState::Ended => Look::Ended,
            SlurmState::Running if was_suspended => Look::Suspended,
            SlurmState::Running => {
                self.tell_lost_nodes(&recording);
                Look::Sampled {
                    recording: recording.into(),
                    is_whole,
                }
            }
            SlurmState::Suspended => {
                // This may last for days, and meanwhile each try to connect would only burden Slurm.
                while self.state(&recording) == SlurmState::Suspended {
                    std::thread::sleep(self.policy.interval.max(SLURM_POLL));
                }
                Look::Suspended
            }
        })
    }

    fn saved_parts(&mut self) -> Vec<Vec<u8>> {
        let parts = self.nodes.results().parts;
        parts.into_iter().map(<[u8]>::to_vec).collect()
    }

    /// This may be a login node, so a huge job gets fewer looks rather than a whole processor.
    fn wait(&mut self, time: Duration) {
        std::thread::sleep(time.max(2 * self.reading_time));
    }

    fn end(&mut self, stuck: &[ProcessKey], incident: &Incident) -> Result<Ending> {
        if let Some(job) = &self.flags.slurm_job {
            say("ending the job");
            job.cancel(self.flags.timeout)?;
            return Ok(Ending::Everything);
        }
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for process in stuck {
            let host = process.host.clone().unwrap_or_default();
            by_host.entry(host).or_default().push(process.pid);
        }
        if by_host.is_empty() {
            return Ok(Ending::Nothing);
        }
        say("ending the job");
        let failures = self.nodes.kill(&by_host, KILL_TIME + self.flags.timeout);
        for node in &failures {
            say(format_args!(
                "could not end the job on {}: {}",
                node.host, node.reason
            ));
        }
        Ok(match has_other_jobs(stuck, incident) {
            true => Ending::Part {
                has_failed: !failures.is_empty(),
            },
            false => Ending::Everything,
        })
    }
}

/// What else matches the pattern, such as an editor, is no reason to go on watching.
fn has_other_jobs(ended: &[ProcessKey], incident: &Incident) -> bool {
    let processes = &incident.recording.processes;
    let has_ranks = processes.iter().any(|process| process.info.rank.is_some());
    let is_job = |process: &ProcessRecord, verdict: &Verdict| match &process.info.rank {
        Some(rank) => !rank.helper,
        None => !has_ranks && verdict.is_stuck(),
    };
    (processes.iter().zip(&incident.diagnosis.process_verdicts))
        .filter(|(process, verdict)| !process.exited && is_job(process, verdict))
        .filter_map(|(process, _)| ProcessKey::of(&process.info))
        .any(|process| ended.binary_search(&process).is_err())
}
