//! Captures the threads that have run since the last sample, and shows them to the probes.

use std::time::Duration;

use hangprobe_attach::{Change, SchedulerClock, Sleeper, StackCopy, StopMode, Thread, TidMap};
use hangprobe_model::{SchedulerState, StackId, ThreadId, ThreadInfo, ThreadSample};
use hangprobe_symbols::Site;

use super::{Last, Worker};
use crate::unwound_sample::UnwoundSample;

/// The first sample may be the only one, so it waits longer for threads that are hard to catch.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// A thread may have to wait for a CPU, and a late stack is better than none.
const MIN_TIMEOUT: Duration = Duration::from_millis(25);
const MAX_TIMEOUT: Duration = Duration::from_millis(250);
const MANY_THREADS: usize = 256;

impl Worker {
    pub(super) fn look_at_threads(&mut self, time: Duration) {
        let mut threads: Vec<_> = self
            .threads
            .iter_mut()
            .map(|tracked| &mut tracked.thread)
            .collect();
        let changes = match self.shared.is_frequent() {
            true => self.idle_thread_filter.changes(&self.process, &mut threads),
            false => threads.into_iter().map(Thread::change).collect(),
        };
        for (tracked, change) in self.threads.iter_mut().zip(changes) {
            // A look for evidence may since have found it asleep, in a place that no sample has shown.
            let is_latest = tracked
                .last
                .as_ref()
                .is_some_and(|last| last.capture == tracked.thread.capture_count());
            tracked.change = match change {
                Change::None if !is_latest => Change::Ran,
                change => change,
            };
        }
        self.capture_those_that_ran(time);
    }

    /// The others have had their look for this sample.
    pub(super) fn look_at_new_threads(&mut self, time: Duration) {
        for tracked in self.threads.iter_mut().filter(|it| it.last.is_some()) {
            tracked.change = Change::None;
        }
        self.capture_those_that_ran(time);
    }

    fn capture_those_that_ran(&mut self, time: Duration) {
        if self
            .threads
            .iter()
            .any(|tracked| tracked.change == Change::Ran)
        {
            let (unwound_samples, stacks) = self.observe_and_name();
            self.take_in(unwound_samples, stacks, time);
        }
        let mut is_tid_map_stale = false;
        for gone in self
            .threads
            .extract_if(.., |tracked| tracked.change == Change::Gone)
        {
            self.observer.forget(gone.thread.tid());
            gone.thread.forget();
            (self.listed, is_tid_map_stale) = (None, true);
        }
        if is_tid_map_stale || self.tid_map.thread_count() != self.threads.len() {
            let ids = self
                .threads
                .iter()
                .map(|tracked| (tracked.thread.inner_tid(), tracked.thread.tid()));
            self.tid_map = TidMap::new(self.process.clone(), ids);
        }
    }

    fn observe_and_name(&mut self) -> (Vec<Option<UnwoundSample>>, Vec<Option<StackId>>) {
        loop {
            self.observer.prepare();
            if self.is_first && !self.proc_only {
                let sites = self.observer.decoder.sure_sites();
                // Whoever has the lock for long is naming frames, most likely of the same modules.
                if let Ok(mut event_writer) = self.shared.event_writer.try_lock() {
                    event_writer.symbolizer.load_ahead(&sites);
                }
            }
            let (shared, early) = (self.shared.clone(), self.early_sites());
            let unwound_samples = std::thread::scope(|scope| {
                if !early.is_empty() {
                    std::thread::Builder::new()
                        .spawn_scoped(scope, || shared.event_writer().symbolizer.prepare(&early))
                        .ok();
                }
                self.observe()
            });
            // The first names are slow to come, and the owners of waits can be looked for meanwhile.
            let sleepers = unwound_samples.iter().flatten().flat_map(|it| &it.sleeper);
            sleepers.for_each(Sleeper::prepare_wait);
            let stacks = self
                .observer
                .decoder
                .name(&unwound_samples, &mut self.shared.event_writer());
            if !self.observer.decoder.has_found_python() {
                return (unwound_samples, stacks);
            }
            for tracked in self
                .threads
                .iter_mut()
                .filter(|tracked| tracked.change == Change::None)
            {
                tracked.change = Change::Ran;
            }
        }
    }

    /// A few threads' frames, so that the debug information of their modules loads while very many others are read.
    fn early_sites(&mut self) -> Vec<Site> {
        if !self.is_first || self.threads.len() < MANY_THREADS || self.stop == StopMode::All {
            return Vec::new();
        }
        let mut few: Vec<_> = self
            .threads
            .iter_mut()
            .rev()
            .take(8)
            .map(|tracked| &mut tracked.thread)
            .collect();
        let unwound_samples = self
            .observer
            .observe(&mut few, Duration::ZERO)
            .into_iter()
            .flatten();
        unwound_samples
            .flat_map(|unwound| unwound.walk.frames)
            .map(|frame| frame.site)
            .collect()
    }

    /// One result for each thread that ran.
    fn observe(&mut self) -> Vec<Option<UnwoundSample>> {
        let timeout = if self.is_first {
            FIRST_TIMEOUT
        } else {
            (self.shared.interval / 2).clamp(MIN_TIMEOUT, MAX_TIMEOUT)
        };
        let mut tries_left = if self.stop == StopMode::All { 2 } else { 0 };
        loop {
            let ran = self
                .threads
                .iter_mut()
                .filter(|tracked| tracked.change == Change::Ran);
            let unwound_samples = self.observer.observe(
                &mut ran.map(|tracked| &mut tracked.thread).collect::<Vec<_>>(),
                timeout,
            );
            // A sleeper belongs to the instant at which the others were held only if it has slept through it.
            let mut any_woke = false;
            for tracked in self
                .threads
                .iter_mut()
                .filter(|tracked| tries_left > 0 && tracked.change == Change::None)
            {
                tracked.change = tracked.thread.change();
                any_woke |= tracked.change == Change::Ran;
            }
            if !any_woke {
                return unwound_samples;
            }
            tries_left -= 1;
        }
    }

    fn take_in(
        &mut self,
        unwound_samples: Vec<Option<UnwoundSample>>,
        stacks: Vec<Option<StackId>>,
        time: Duration,
    ) {
        let clock = self.is_first.then(SchedulerClock::read).flatten();
        let now = self.shared.start.elapsed();
        self.variables.begin_round();
        let ran = self
            .threads
            .iter_mut()
            .filter(|tracked| tracked.change == Change::Ran);
        for ((tracked, unwound), stack) in ran.zip(unwound_samples).zip(stacks) {
            let Some((unwound, stack)) = unwound.zip(stack) else {
                tracked.change = Change::Gone;
                continue;
            };
            let thread = &mut tracked.thread;
            let is_asleep = unwound.scheduler != SchedulerState::Running;
            let asleep_for = clock
                .as_ref()
                .filter(|_| is_asleep)
                .and_then(|clock| clock.time_asleep(thread));
            let sample = ThreadSample {
                scheduler: unwound.scheduler,
                counters: unwound.counters,
                asleep_before: asleep_for.and_then(|asleep| asleep.checked_sub(now)),
                call: unwound
                    .sleeper
                    .as_ref()
                    .map(|sleeper| sleeper.description.clone()),
                ..ThreadSample::new(ThreadId(0), stack)
            };
            let info = ThreadInfo {
                process: self.id,
                tid: Some(thread.tid()),
                is_main: thread.tid() == self.process.pid(),
                name: Some(thread.name().into()),
                python_name: None,
            };
            let last = tracked.last.insert(Last {
                info,
                sample,
                unwound,
                capture: thread.capture_count(),
            });
            if self.shared.locals && !self.proc_only {
                let wanted = self.variables.wanted_frames(&self.shared, stack);
                let (decoder, unwound) = (&mut self.observer.decoder, &last.unwound);
                let (reader, live) = (&mut self.variables, &self.process.memory);
                last.sample.variables =
                    Some(reader.read_live(decoder, unwound, &wanted, thread, live));
                // The probes' own looks read no variables, and so are worth no stop.
                self.observer.set_wants_floats(thread.tid(), false);
            }
            if !self.proc_only {
                let tools = (&mut self.observer, &*self.shared, &mut self.probe_caches);
                tracked
                    .probes
                    .examine(thread, &last.unwound, last.sample.stack, time, tools);
            }
            if self.variables.has_needed_floats() {
                self.observer.set_wants_floats(thread.tid(), true);
            }
            last.unwound.stack = StackCopy::default();
        }
    }
}
