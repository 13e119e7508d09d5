//! A job on this node, as the watchdog sees it.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use anyhow::Result;
use hangprobe_attach::Refusal;
use hangprobe_model::Recording;
use hangprobe_watch::{Ending, Incident, Job, Look, ProcessKey};

use super::{Members, Segment};
use crate::message::say;
use crate::sampling::Asked;

/// What these start runs outside their process tree, and mostly on other nodes.
const REMOTE_LAUNCHERS: [&str; 8] = [
    "srun", "aprun", "jsrun", "flux", "ssh", "pdsh", "docker", "kubectl",
];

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

pub struct LocalJob<'a, H> {
    members: Members,
    segment: Segment,
    saved: Vec<u8>,
    host: &'a mut H,
    told_refusals: Vec<Discriminant<Refusal>>,
    told_launcher: bool,
}

impl<'a, H: Host> LocalJob<'a, H> {
    pub fn new(members: Members, segment: Segment, host: &'a mut H) -> Self {
        Self {
            members,
            segment,
            saved: Vec::new(),
            host,
            told_refusals: Vec::new(),
            told_launcher: false,
        }
    }

    fn tell_blind_spots(&mut self) -> Result<()> {
        let recording = self.segment.recording();
        if !self.told_launcher
            && let Some(launcher) = remote_launcher(recording)
        {
            say(format_args!(
                "what {launcher} starts is not watched from here; `hangprobe job --stall` reaches it"
            ));
            self.told_launcher = true;
        }
        for refusal in &self.segment.refusals {
            if !self.told_refusals.contains(&discriminant(refusal)) {
                self.told_refusals.push(discriminant(refusal));
                self.host.refused(refusal, recording.processes.is_empty())?;
            }
        }
        Ok(())
    }
}

impl<H: Host> Job for LocalJob<'_, H> {
    fn begin_segment(&mut self) -> Result<()> {
        self.saved = Vec::new();
        self.segment.restart();
        Ok(())
    }

    fn look(&mut self, identify: bool) -> Result<Look> {
        let has_changed = self.members.refresh();
        if self.members.is_empty() {
            return Ok(Look::Ended);
        }
        if has_changed || identify {
            self.segment.identify(self.members.pids(), None)?;
        }
        self.segment.sample();
        if identify {
            self.segment.read_gpus_if_stuck(Asked::EveryJob);
        }
        self.tell_blind_spots()?;
        let recording = self.segment.recording();
        Ok(Look::Sampled {
            is_whole: self.segment.refusals.is_empty() && remote_launcher(recording).is_none(),
            recording: recording.clone().into(),
        })
    }

    fn saved_parts(&mut self) -> Vec<Vec<u8>> {
        match self.segment.take_saved() {
            Ok(bytes) => self.saved.extend(bytes),
            Err(error) => {
                say(format_args!("cannot save the recording: {error}"));
                return Vec::new();
            }
        }
        vec![self.saved.clone()]
    }

    fn wait(&mut self, time: Duration) {
        self.host.wait(time);
    }

    fn end(&mut self, stuck: &[ProcessKey], _incident: &Incident) -> Result<Ending> {
        let pids: Vec<_> = stuck.iter().map(|process| process.pid).collect();
        let mut trees = self.members.split_off(&pids);
        if trees.is_empty() {
            return Ok(Ending::Nothing);
        }
        self.host.killing();
        say("ending the job");
        let left = trees.end();
        if !left.is_empty() {
            say(format_args!(
                "SIGKILL did not end {left:?}: they are stuck in the kernel, or another user's"
            ));
        }
        Ok(match self.members.is_empty() {
            true => Ending::Everything,
            // What could not be ended is no member any more.
            false => Ending::Part { has_failed: false },
        })
    }

    fn set_acting(&mut self, is_acting: bool) {
        self.host.set_acting(is_acting);
    }
}

fn remote_launcher(recording: &Recording) -> Option<&str> {
    let live = recording
        .processes
        .iter()
        .filter(|process| !process.exited && !process.info.is_outside_job());
    live.filter_map(|process| process.info.program.as_deref())
        .find(|program| REMOTE_LAUNCHERS.contains(program))
}
