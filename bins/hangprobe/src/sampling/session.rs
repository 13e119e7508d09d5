//! A sampler, and the recording that its events add up to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_analyze::Rules;
use hangprobe_attach::Refusal;
use hangprobe_model::{Event, ProcessId, ProcessInfo, Recording, Schedule};
use hangprobe_sampler::Sampler;

use super::Probing;

/// How long the end waits for samples that are still being taken.
const GRACE: Duration = Duration::from_millis(2500);

pub struct Session<'a> {
    sampler: Sampler,
    interval: Duration,
    recording: Recording,
    sink: Box<dyn FnMut(&Event) + 'a>,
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
            interval,
            recording: Recording::default(),
            sink: Box::new(sink),
        };
        session.record_schedule();
        session
    }

    /// Samples a process from now on. For one that is sampled already, it only updates `info`.
    pub fn add(&mut self, info: ProcessInfo) -> Result<ProcessId, Refusal> {
        self.sampler.add(info)
    }

    /// Takes in an event that does not come from sampling, such as a note.
    pub fn record(&mut self, event: &Event) {
        self.recording
            .apply(event)
            .expect("the sampler defines each id before it uses it");
        (self.sink)(event);
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    pub fn has_live_process(&self) -> bool {
        self.sampler.has_live_process()
    }

    /// Begins a sample of every process.
    pub fn tick(&mut self) {
        self.sampler.tick();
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

    /// Counts ticks that fell due while hangprobe itself had no CPU.
    pub fn avoid_busy_cpus(&mut self) {
        self.sampler.avoid_busy_cpus();
    }

    pub fn miss_ticks(&mut self, count: u64) {
        self.sampler.miss_ticks(count);
    }

    pub fn finish(mut self) -> Recording {
        let deadline = Instant::now() + GRACE;
        self.settle(|| Instant::now() > deadline);
        self.record_schedule();
        self.recording
    }

    fn record_schedule(&mut self) {
        self.record(&Event::Schedule(Schedule {
            interval: self.interval,
            missed_ticks: self.sampler.missed_ticks(),
        }));
    }
}
