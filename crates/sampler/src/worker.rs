//! Takes the samples of one process.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_attach::{
    Change, IdleThreadFilter, Process, ProcessSummary, SchedulerClock, StackCopy, StopMode,
    Suspected, Thread, TidMap, identify, is_gone,
};
use hangprobe_model::{
    Catalog, FrameKind, ProcessId, ProcessInfo, SchedulerState, StackId, ThreadId, ThreadInfo,
    ThreadSample,
};
use hangprobe_symbols::Site;
use rustc_hash::FxHashMap;

use crate::affinity::CpuAffinity;
use crate::observer::Observer;
use crate::probes::{ProbeCaches, Probes, Tools};
use crate::shared::Shared;
use crate::unwound_sample::UnwoundSample;

/// The first sample may be the only one, so it waits longer for threads that are hard to catch.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// A thread may have to wait for a CPU, and a late stack is better than none.
const MIN_TIMEOUT: Duration = Duration::from_millis(25);
const MAX_TIMEOUT: Duration = Duration::from_millis(250);
const MANY_THREADS: usize = 256;
const FREEZER_CHECK: Duration = Duration::from_millis(250);
/// How many of the innermost frames may show that a wait is for a lock.
const PROOF_DEPTH: usize = 8;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    id: ProcessId,
    process: Arc<Process>,
    proc_only: bool,
    observer: Observer,
    probe_caches: ProbeCaches,
    threads: Vec<Tracked>,
    tid_map: TidMap,
    idle_thread_filter: IdleThreadFilter,
    /// As of the last listing of the threads. `None` when they must be listed again.
    listed: Option<ProcessSummary>,
    image: Option<(u64, u64)>,
    frozen: Option<(bool, Instant)>,
    last_moved: Option<Instant>,
    is_first: bool,
}

struct Tracked {
    thread: Thread,
    change: Change,
    last: Option<Last>,
    probes: Probes,
}

impl Tracked {
    fn is_running(&self) -> bool {
        self.last
            .as_ref()
            .is_some_and(|last| last.sample.scheduler == SchedulerState::Running)
    }
}

/// The latest look at a thread, which holds until the thread runs.
struct Last {
    info: ThreadInfo,
    sample: ThreadSample,
    unwound: UnwoundSample,
    capture: u64,
}

impl Worker {
    /// A `proc_only` worker reads nothing but /proc.
    pub fn new(shared: Arc<Shared>, id: ProcessId, process: Arc<Process>, proc_only: bool) -> Self {
        Self {
            observer: Observer::new(process.clone(), &shared, proc_only),
            tid_map: TidMap::new(process.clone(), []),
            shared,
            id,
            process,
            proc_only,
            probe_caches: ProbeCaches::default(),
            threads: Vec::new(),
            idle_thread_filter: IdleThreadFilter::default(),
            listed: None,
            image: None,
            frozen: None,
            last_moved: None,
            is_first: true,
        }
    }

    /// Returns whether the process is still there.
    pub fn sample(&mut self) -> bool {
        let time = self.shared.start.elapsed();
        let is_alive = self.process.summary().is_some_and(|summary| {
            self.follow(summary);
            self.look_at_threads(time);
            // What was read of a process on its way out is not a sample of it.
            self.listed.is_some() || self.process.summary().is_some()
        });
        if is_alive {
            self.publish(time);
            self.avoid_busy_cpus();
        } else {
            self.shared.affinity.set_busy(self.id, Vec::new());
            self.shared.event_writer().exit(self.id);
        }
        self.is_first = false;
        is_alive
    }

    /// Keeps up with new threads, and with a new program.
    fn follow(&mut self, summary: ProcessSummary) {
        if summary.image.is_some()
            && std::mem::replace(&mut self.image, summary.image)
                .is_some_and(|old| Some(old) != summary.image)
        {
            self.observer = Observer::new(self.process.clone(), &self.shared, self.proc_only);
            self.threads.clear();
            self.probe_caches = ProbeCaches::default();
            if let Ok(info) = identify(self.process.pid()) {
                let mut event_writer = self.shared.event_writer();
                let rank = event_writer
                    .process_info(self.id)
                    .and_then(|info| info.rank.clone());
                event_writer.set_process(self.id, ProcessInfo { rank, ..info });
            }
        }
        if summary.threads.is_some() && self.listed == Some(summary) {
            return;
        }
        let tids = match self.observer.decoder.target.thread_ids() {
            Ok(tids) => tids,
            Err(error) => {
                self.note_failure("its threads could not be listed", &error);
                self.listed = None;
                return;
            }
        };
        self.listed = Some(summary);
        let mut known: FxHashMap<_, _> = self
            .threads
            .drain(..)
            .map(|tracked| (tracked.thread.tid(), tracked))
            .collect();
        let new = |tid| Tracked {
            thread: Thread::new(self.process.clone(), tid),
            change: Change::Ran,
            last: None,
            probes: Probes::default(),
        };
        self.threads = tids
            .into_iter()
            .map(|tid| known.remove(&tid).unwrap_or_else(|| new(tid)))
            .collect();
        // They are kept until they are seen to be gone, since a listing can skip a thread while others exit.
        self.threads.extend(known.into_values());
    }

    fn note_failure(&self, what: &str, error: &io::Error) {
        if !is_gone(error) {
            let note = format!("{what}: {error}");
            self.shared.event_writer().note(self.id, note);
        }
    }

    fn look_at_threads(&mut self, time: Duration) {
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
            let (shared, early) = (self.shared.clone(), self.early_sites());
            let unwound_samples = std::thread::scope(|scope| {
                if !early.is_empty() {
                    std::thread::Builder::new()
                        .spawn_scoped(scope, || shared.event_writer().symbolizer.prepare(&early))
                        .ok();
                }
                self.observe()
            });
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
        if !self.is_first || self.threads.len() < MANY_THREADS || self.shared.stop == StopMode::All
        {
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
        let mut tries_left = if self.shared.stop == StopMode::All {
            2
        } else {
            0
        };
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
            if !self.proc_only {
                let mut tools = Tools {
                    observer: &mut self.observer,
                    shared: &self.shared,
                    caches: &mut self.probe_caches,
                };
                tracked
                    .probes
                    .examine(thread, &last.unwound, last.sample.stack, time, &mut tools);
            }
            last.unwound.stack = StackCopy::default();
        }
    }

    fn avoid_busy_cpus(&mut self) {
        if self.shared.is_frequent()
            && self
                .last_moved
                .is_none_or(|time| time.elapsed() >= CpuAffinity::PERIOD)
        {
            self.last_moved = Some(Instant::now());
            let running = self.threads.iter().filter(|tracked| tracked.is_running());
            self.shared.affinity.set_busy(
                self.id,
                running.filter_map(|tracked| tracked.thread.cpu()).collect(),
            );
            self.shared.affinity.avoid_busy_cpus();
        }
    }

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

    fn publish(&mut self, time: Duration) {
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
            if !self.proc_only {
                let mut tools = Tools {
                    observer: &mut self.observer,
                    shared: &self.shared,
                    caches: &mut self.probe_caches,
                };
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

        let mut event_writer = self.shared.event_writer();
        for (index, suspected) in suspicions {
            let (_, sample) = &mut threads[index];
            sample.wait = is_borne_out(&suspected, sample.stack, &event_writer.catalog)
                .then_some(suspected.wait);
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
}

const PROC_ONLY_NOTE: &str = "the process's memory did not answer, so stacks are missing: a thread holds its mmap lock, or a \
                     page is on a file system or device that does not answer";

fn is_borne_out(suspected: &Suspected, stack: StackId, catalog: &Catalog) -> bool {
    let frames = catalog
        .frames_of(stack)
        .filter(|frame| frame.kind != FrameKind::Kernel)
        .take(PROOF_DEPTH);
    let mut names = frames.filter_map(|frame| frame.function.as_deref());
    suspected.proof.is_empty()
        || names.any(|name| suspected.proof.iter().any(|part| name.contains(part)))
}
