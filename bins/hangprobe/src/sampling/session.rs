//! A sampler, and the recording that its events add up to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hangprobe_analyze::{Rules, analyze};
use hangprobe_attach::{Refusal, titles};
use hangprobe_model::{Event, Note, ProcessId, ProcessInfo, Recording, Schedule};
use hangprobe_sampler::Sampler;

use super::follow::Follower;
use super::{Asked, Probing, gpus};
use crate::progress::ProgressEvents;
use crate::select::Selection;

/// How long the end waits for samples that are still being taken.
const GRACE: Duration = Duration::from_millis(2500);

pub struct Session<'a> {
    sampler: Sampler,
    rules: Arc<Rules>,
    interval: Duration,
    recording: Recording,
    sink: Box<dyn FnMut(&Event) + 'a>,
    /// `None` if only the selected processes are to be sampled.
    follower: Option<Follower>,
    pub progress: Option<ProgressEvents>,
}

impl<'a> Session<'a> {
    /// `sink` sees every event, in order.
    pub fn start(
        probing: &Probing,
        rules: &Arc<Rules>,
        interval: Duration,
        sink: impl FnMut(&Event) + 'a,
    ) -> Self {
        let sampler = Sampler::new(probing.settings(rules.clone(), interval));
        let mut session = Self {
            sampler,
            rules: rules.clone(),
            interval,
            recording: Recording::default(),
            sink: Box::new(sink),
            follower: (!probing.no_follow).then(Follower::default),
            progress: None,
        };
        session.record_schedule();
        session
    }

    /// Begins a new recording, of no process yet. Symbols are kept.
    pub fn restart(&mut self) {
        self.sampler.restart();
        self.recording = Recording::default();
        self.follower = self.follower.take().map(|_| Follower::default());
        self.record_schedule();
    }

    /// Samples a process from now on. For one that is sampled already, it only updates `info`.
    pub fn add(&mut self, info: ProcessInfo) -> Result<ProcessId, Refusal> {
        self.sampler.add(info)
    }

    /// See [`Sampler::load_ahead`].
    pub fn load_ahead(&self, pid: u32) {
        self.sampler.load_ahead(pid);
    }

    /// Samples these processes from now on, and learns the ranks of all. Gives the refusals.
    ///
    /// `host` is what the user calls this node.
    pub fn add_selected(
        &mut self,
        selection: &Selection,
        host: Option<&str>,
    ) -> Result<Vec<Refusal>> {
        let mut add = |info: ProcessInfo| {
            let host = host.map(Into::into).or(info.host);
            self.add(ProcessInfo { host, ..info })
        };
        let found = selection.resolve()?.into_iter();
        Ok(found
            .filter_map(|info| info.and_then(&mut add).err())
            .collect())
    }

    /// The same for processes that nobody named, so that it is no fault if one is gone. Other refusals are noted.
    pub fn add_found(&mut self, pids: Vec<u32>, host: Option<&str>) -> Result<Vec<Refusal>> {
        let selection = Selection {
            pids,
            ..Selection::default()
        };
        let mut refusals = self.add_selected(&selection, host)?;
        refusals.retain(|refusal| !refusal.is_gone());
        for refusal in &refusals {
            self.note(match host {
                Some(host) => format!("{host}: {refusal}"),
                None => refusal.to_string(),
            });
        }
        Ok(refusals)
    }

    /// From now on also samples the processes behind each wait that has lasted for `window`. Returns whether it found any.
    pub fn follow_waits(&mut self, window: Duration) -> bool {
        let Some(follower) = &mut self.follower else {
            return false;
        };
        let mut has_added = false;
        for mut lead in follower.leads(&self.recording, &self.rules, window) {
            lead.processes.retain(|info| match self.add(info.clone()) {
                Err(refusal) if !refusal.is_gone() => {
                    self.note(format!(
                        "could not follow the wait of {}: {refusal}",
                        lead.waiter
                    ));
                    false
                }
                added => added.is_ok(),
            });
            has_added |= !lead.processes.is_empty();
            lead.note().into_iter().for_each(|note| self.note(note));
        }
        has_added
    }

    pub fn note(&mut self, text: String) {
        self.record(&Event::Note(Note {
            process: None,
            text,
        }));
    }

    fn record(&mut self, event: &Event) {
        self.recording
            .apply(event)
            .expect("the sampler defines each id before it uses it");
        (self.sink)(event);
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Those that a wait led to do not count.
    pub fn has_live_process(&self) -> bool {
        self.sampler.has_live_process()
    }

    /// Begins a sample of every process.
    pub fn tick(&mut self) {
        self.sampler.tick();
        // The first time, the workers capture meanwhile.
        self.rules.prepare();
        if let Some(event) = self.progress.as_mut().and_then(ProgressEvents::poll) {
            self.record(&event);
        }
    }

    /// Whether all samples that were begun are in the recording, or will be after the next [`Self::receive`].
    pub fn is_idle(&self) -> bool {
        self.sampler.is_idle()
    }

    /// Records what has come in. It waits for some until `deadline`, but for no more than a moment.
    pub fn receive(&mut self, deadline: Instant) {
        self.sampler
            .events(deadline)
            .for_each(|event| self.record(&event));
    }

    /// Waits for the samples that were begun, unless `give_up` says so.
    pub fn settle(&mut self, mut give_up: impl FnMut() -> bool) {
        while !self.is_idle() && !give_up() {
            self.receive(Instant::now() + GRACE);
        }
        self.receive(Instant::now());
    }

    /// Takes one sample of every process, and waits for it.
    pub fn sample(&mut self) {
        self.tick();
        self.settle(|| false);
    }

    /// Reads the GPUs' side if the job seems stuck, once for each time that it does.
    pub fn read_gpus_if_stuck(&mut self, asked: Asked) {
        if !gpus::may_be_in_use(&self.recording) {
            return;
        }
        let Some(stuck_for) = analyze(&self.recording, &self.rules).stuck_for else {
            return;
        };
        let is_read = self.recording.processes.iter().any(|process| {
            let read_at = process.gpu.as_ref().and_then(|gpu| gpu.time);
            read_at.is_some_and(|time| Some(time + stuck_for) >= process.last_time)
        });
        if !is_read {
            for event in gpus::read(&self.recording, asked) {
                self.record(&event);
            }
        }
    }

    pub fn avoid_busy_cpus(&mut self) {
        self.sampler.avoid_busy_cpus();
    }

    /// Counts ticks that fell due while hangprobe itself had no CPU.
    pub fn miss_ticks(&mut self, count: u64) {
        self.sampler.miss_ticks(count);
    }

    pub fn finish(mut self) -> Recording {
        let deadline = Instant::now() + GRACE;
        self.settle(|| Instant::now() > deadline);
        for event in self
            .progress
            .take()
            .into_iter()
            .flat_map(ProgressEvents::finish)
        {
            self.record(&event);
        }
        self.record_titles();
        self.record_schedule();
        self.recording
    }

    /// A title changes with what its process does, so only the one at the end is true of what is judged.
    fn record_titles(&mut self) {
        let processes = (0..).map(ProcessId).zip(&self.recording.processes);
        let (ids, pids): (Vec<_>, Vec<_>) = processes
            .filter(|(_, process)| !process.exited && process.info.may_have_title())
            .filter_map(|(id, process)| Some((id, process.info.pid?)))
            .unzip();
        if ids.is_empty() {
            return;
        }
        for (id, title) in ids.into_iter().zip(titles(pids)) {
            if title.is_some() {
                let info = self.recording[id].info.clone();
                self.record(&Event::Process(id, ProcessInfo { title, ..info }));
            }
        }
    }

    fn record_schedule(&mut self) {
        self.record(&Event::Schedule(Schedule {
            interval: self.interval,
            missed_ticks: self.sampler.missed_ticks(),
            watchdog: None,
        }));
    }
}
