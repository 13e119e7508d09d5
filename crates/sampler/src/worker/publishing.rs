//! Adds to each thread's latest look what may change while it sleeps, and sends the sample.

use std::time::{Duration, Instant};

use hangprobe_attach::{Change, CpuTimer, Owners, Sleeper, Suspected};
use hangprobe_model::{SchedulerState, ThreadSample};

use super::{Tracked, Worker};
use crate::probes::Tools;

const FREEZER_CHECK: Duration = Duration::from_millis(250);
const MAX_ACCEPTED: usize = 64;
const ACCEPTED_PERIOD: Duration = Duration::from_secs(10);
const ACCEPTED_PERIOD_PER_COST: u32 = 1000;

impl Worker {
    /// `None` where that could not be read.
    fn is_frozen(&mut self) -> Option<bool> {
        let any_ran = self
            .threads
            .iter()
            .any(|tracked| tracked.change == Change::Ran);
        if self.threads.iter().any(Tracked::is_running) {
            self.frozen = None;
            return Some(false);
        }
        self.frozen
            .take_if(|(_, time)| any_ran || time.elapsed() > FREEZER_CHECK);
        if self.frozen.is_none() {
            match self.process.is_frozen() {
                Ok(is_frozen) => self.frozen = Some((is_frozen, Instant::now())),
                Err(error) => self.note_failure(
                    "its control group, which may be frozen, could not be read",
                    &error,
                ),
            }
        }
        self.frozen.map(|(is_frozen, _)| is_frozen)
    }

    /// A client on another node is matched with its server by these.
    pub(super) fn publish_accepted(&mut self, time: Duration) {
        if self.is_first || self.proc_only || time < self.accepted_due {
            return;
        }
        let timer = CpuTimer::start();
        let mut accepted = self.process.accepted_from_other_hosts();
        accepted.truncate(MAX_ACCEPTED);
        self.accepted_due = time + ACCEPTED_PERIOD.max(timer.used() * ACCEPTED_PERIOD_PER_COST);
        self.shared.event_writer().set_accepted(self.id, accepted);
    }

    pub(super) fn publish(&mut self, time: Duration) {
        let is_frozen = self.is_frozen();
        let mut threads = Vec::with_capacity(self.threads.len());
        let mut suspicions = Vec::new();
        for Tracked {
            thread,
            last,
            probes,
            ..
        } in &mut self.threads
        {
            let Some(last) = last else { continue };
            let (mut info, mut sample) = (last.info.clone(), last.sample.clone());
            sample.has_missed_threads = info.is_main && self.has_missed_threads;
            if !self.proc_only {
                let mut tools =
                    Tools::live(&mut self.observer, &self.shared, &mut self.probe_caches);
                probes.record(thread, &last.unwound, time, &mut sample, &mut tools);
            }
            self.observer.decoder.python.annotate(
                thread.inner_tid(),
                &last.unwound,
                |tid| self.tid_map.owner(tid),
                &mut info,
                &mut sample,
            );
            if is_frozen != Some(false) {
                sample = ThreadSample {
                    scheduler: is_frozen
                        .map_or(SchedulerState::Unknown, |_| SchedulerState::Stopped),
                    call: None,
                    wait: None,
                    ..sample
                };
            } else if let Some(sleeper) = last
                .unwound
                .sleeper
                .as_ref()
                .filter(|_| sample.wait.is_none())
            {
                suspicions.extend(
                    self.observer
                        .inspector
                        .wait_of(sleeper, &self.tid_map)
                        .map(|wait| (threads.len(), wait)),
                );
            }
            threads.push((info, sample));
        }
        if is_frozen == Some(false) {
            suspicions.extend(self.destroyed_conditions());
        }

        let mut event_writer = self.shared.event_writer();
        for (index, suspected) in suspicions {
            let (_, sample) = &mut threads[index];
            if suspected.is_borne_out(sample.stack, &event_writer.catalog) {
                sample.wait = Some(suspected.wait);
            }
        }
        if self.proc_only {
            event_writer.note(self.id, PROC_ONLY_NOTE.to_owned());
            for (info, sample) in &mut threads {
                let earlier = event_writer.last_sample(self.id, info.tid.unwrap_or_default());
                let has_not_run = |earlier: &ThreadSample| {
                    earlier.scheduler != SchedulerState::Running
                        && earlier.counters.is_some()
                        && earlier.counters == sample.counters
                };
                if let Some(earlier) = earlier.filter(|(_, earlier)| has_not_run(earlier)) {
                    (*info, *sample) = earlier.clone();
                }
            }
        }
        self.observer
            .take_notes()
            .for_each(|note| event_writer.note(self.id, note));
        event_writer.publish(self.id, time, threads);
    }

    /// With the place of each destroyer in the sample.
    fn destroyed_conditions(&self) -> impl Iterator<Item = (usize, Suspected)> {
        let looks = self.threads.iter().filter_map(|it| it.last.as_ref());
        let sleepers = looks.map(|last| last.unwound.sleeper.as_ref());
        Sleeper::destroyed_conditions(self.process.pid(), sleepers)
    }
}

const PROC_ONLY_NOTE: &str = "the process's memory did not answer, so stacks are missing: a thread holds its mmap lock, or a \
                     page is on a file system or device that does not answer";
