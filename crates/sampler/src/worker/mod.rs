//! Takes the samples of one process.

mod looking;
mod publishing;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_attach::{
    Change, IdleThreadFilter, Process, ProcessSummary, StopMode, Thread, TidMap, identify, is_gone,
};
use hangprobe_model::{ProcessId, ProcessInfo, SchedulerState, ThreadInfo, ThreadSample};
use rustc_hash::FxHashMap;

use crate::affinity::CpuAffinity;
use crate::observer::Observer;
use crate::probes::{ProbeCaches, Probes};
use crate::shared::Shared;
use crate::unwound_sample::UnwoundSample;
use crate::variables::VariableReader;

/// How often one sample goes back for threads that have taken the place of others.
const MAX_RELISTINGS: usize = 2;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    id: ProcessId,
    process: Arc<Process>,
    stop: StopMode,
    proc_only: bool,
    observer: Observer,
    probe_caches: ProbeCaches,
    variables: VariableReader,
    threads: Vec<Tracked>,
    tid_map: TidMap,
    idle_thread_filter: IdleThreadFilter,
    /// As of the last listing of the threads. `None` when they must be listed again.
    listed: Option<ProcessSummary>,
    has_missed_threads: bool,
    image: Option<(u64, u64)>,
    frozen: Option<(bool, Instant)>,
    last_moved: Option<Instant>,
    /// When to list the connections that it has accepted.
    accepted_due: Duration,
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
    pub fn new(
        shared: Arc<Shared>,
        id: ProcessId,
        process: Arc<Process>,
        stop: StopMode,
        proc_only: bool,
    ) -> Self {
        Self {
            observer: Observer::new(process.clone(), &shared, stop, proc_only),
            tid_map: TidMap::new(process.clone(), []),
            shared,
            id,
            process,
            stop,
            proc_only,
            probe_caches: ProbeCaches::default(),
            variables: VariableReader::default(),
            threads: Vec::new(),
            idle_thread_filter: IdleThreadFilter::default(),
            listed: None,
            has_missed_threads: false,
            image: None,
            frozen: None,
            last_moved: None,
            accepted_due: Duration::ZERO,
            is_first: true,
        }
    }

    /// Returns whether the process is still there.
    pub fn sample(&mut self) -> bool {
        let time = self.shared.start.elapsed();
        let is_alive = self.process.summary().is_some_and(|summary| {
            self.keep_up(summary);
            self.look_at_threads(time);
            // The first sample may be the only one.
            if self.is_first && self.variables.wants_another_round() {
                self.look_at_threads(time);
            }
            self.look_for_successors(time).is_some()
        });
        if is_alive {
            self.publish(time);
            self.publish_accepted(time);
            self.avoid_busy_cpus();
        } else {
            self.shared.affinity.set_busy(self.id, Vec::new());
            self.shared.event_writer().exit(self.id);
        }
        self.is_first = false;
        is_alive
    }

    /// A thread may start another and end, which leaves their count as it was. `None` if the process has ended,
    /// since what was read of it on its way out is not a sample.
    fn look_for_successors(&mut self, time: Duration) -> Option<()> {
        self.has_missed_threads = false;
        for relistings in 0..=MAX_RELISTINGS {
            if self.listed.is_some() {
                break;
            }
            let summary = self.process.summary()?;
            // A main thread that has ended is still counted.
            let pid = self.process.pid();
            let others = self.threads.iter().filter(|it| it.thread.tid() != pid);
            if summary.threads <= Some(1 + others.count()) {
                break;
            }
            if relistings == MAX_RELISTINGS {
                self.has_missed_threads = true;
            } else {
                self.keep_up(summary);
                self.look_at_new_threads(time);
            }
        }
        Some(())
    }

    /// Keeps up with new threads, and with a new program.
    fn keep_up(&mut self, summary: ProcessSummary) {
        if summary.image.is_some()
            && std::mem::replace(&mut self.image, summary.image)
                .is_some_and(|old| Some(old) != summary.image)
        {
            self.observer = Observer::new(
                self.process.clone(),
                &self.shared,
                self.stop,
                self.proc_only,
            );
            self.threads.clear();
            self.probe_caches = ProbeCaches::default();
            self.variables = VariableReader::default();
            if let Ok(info) = identify(self.process.pid()) {
                let mut event_writer = self.shared.event_writer();
                let known = event_writer
                    .process_info(self.id)
                    .cloned()
                    .unwrap_or_default();
                let (rank, followed) = (known.rank, known.followed);
                event_writer.set_process(
                    self.id,
                    ProcessInfo {
                        rank,
                        followed,
                        ..info
                    },
                );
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
        // A short listing is not kept, or the threads that it skipped would stay unseen while their count holds.
        self.listed = (Some(tids.len()) >= summary.threads).then_some(summary);
        let mut known: FxHashMap<_, _> = self
            .threads
            .drain(..)
            .map(|tracked| (tracked.thread.tid(), tracked))
            .collect();
        let new = |tid| Tracked {
            thread: Thread::new(self.process.clone(), tid, self.shared.interval),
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
}
