//! Starts a worker for each process, and stands in for one that gets stuck.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender};
use hangprobe_attach::{Process, Refusal, StopMode, SupervisedThread, set_short_timeslice};
use hangprobe_model::{Event, KnownWaits, Note, ProcessId, ProcessInfo};
use hangprobe_symbols::{DebugSearch, ModuleCache, Symbolizer};

use crate::affinity::CpuAffinity;
use crate::decoder::Decoder;
use crate::event_writer::EventWriter;
use crate::shared::Shared;
use crate::worker::Worker;

#[derive(Clone)]
pub struct Settings {
    pub stop: StopMode,
    pub debug_search: DebugSearch,
    /// The time between ticks, which bounds how long a sample waits for a thread that is hard to catch.
    pub interval: Duration,
    pub waits: Arc<dyn KnownWaits>,
    /// Whether to read the variables of frames.
    pub locals: bool,
}

pub struct Sampler {
    settings: Settings,
    shared: Arc<Shared>,
    targets: Vec<Sampled>,
    next_id: usize,
    sender: Sender<Vec<Event>>,
    events: Receiver<Vec<Event>>,
    missed_ticks: u64,
    last_supervised: Instant,
    last_moved: Instant,
}

struct Sampled {
    id: ProcessId,
    process: Arc<Process>,
    stop: StopMode,
    is_selected: bool,
    worker: Handle,
    /// Samples without touching memory or files, for as long as `worker` is stuck in them.
    fallback: Option<Handle>,
}

struct Handle {
    ticks: Sender<()>,
    flags: Arc<Flags>,
    thread: SupervisedThread,
}

#[derive(Default)]
struct Flags {
    /// Samples asked for and not yet sent.
    owed: AtomicU32,
    ended: AtomicBool,
}

impl Sampler {
    pub fn new(settings: Settings) -> Self {
        hangprobe_attach::reserve_files();
        hangprobe_attach::reserve_heaps();
        set_short_timeslice();
        let modules = ModuleCache::new(settings.debug_search.clone());
        Self::with_symbols(settings, modules, Symbolizer::default())
    }

    /// Begins a new recording, of no process yet. The symbols that the last one used are not read again.
    pub fn restart(&mut self) {
        let modules = self.shared.modules.clone();
        // A worker may be stuck with the lock.
        let symbolizer = match self.shared.event_writer.try_lock() {
            Ok(mut writer) => std::mem::take(&mut writer.symbolizer),
            Err(_) => Symbolizer::default(),
        };
        let symbolizer = symbolizer.carried_over(&modules);
        let next = Self::with_symbols(self.settings.clone(), modules, symbolizer);
        for pid in self.targets.iter().map(|target| target.process.pid()) {
            let watch = self.shared.with_child_watch(pid, std::mem::take);
            next.shared.with_child_watch(pid, |new| *new = watch);
        }
        *self = next;
    }

    fn with_symbols(settings: Settings, modules: Arc<ModuleCache>, symbolizer: Symbolizer) -> Self {
        let (sender, events) = crossbeam_channel::unbounded();
        let shared = Arc::new(Shared {
            interval: settings.interval,
            start: Instant::now(),
            waits: settings.waits.clone(),
            locals: settings.locals,
            modules,
            affinity: CpuAffinity::new(),
            event_writer: Mutex::new(EventWriter::new(sender.clone(), symbolizer)),
            child_watches: Mutex::default(),
        });
        Self {
            settings,
            shared,
            targets: Vec::new(),
            next_id: 0,
            sender,
            events,
            missed_ticks: 0,
            last_supervised: Instant::now(),
            last_moved: Instant::now(),
        }
    }

    /// Begins to load the debug information that a process is sure to need, while the caller finds out what to sample.
    pub fn load_ahead(&self, pid: u32) {
        let (shared, events) = (self.shared.clone(), self.sender.clone());
        let load = move || {
            let process = Arc::new(Process::open(pid).ok()?);
            process.memory.refresh();
            let mut decoder = Decoder::new(process, shared.modules.clone());
            let sites = decoder.sure_sites();
            shared.event_writer().symbolizer.load_ahead(&sites);
            // What is wrong with a module is told only to the first that loads it.
            let note = |text| {
                Event::Note(Note {
                    process: None,
                    text,
                })
            };
            events
                .send(decoder.take_notes().into_iter().map(note).collect())
                .ok()
        };
        // The process's map may never answer, so nothing waits for this.
        let thread = std::thread::Builder::new().name("loader".into());
        thread.spawn(load).ok();
    }

    /// Samples a process from the next tick on. For one that is sampled already, it only updates `info`.
    pub fn add(&mut self, info: ProcessInfo) -> Result<ProcessId, Refusal> {
        let pid = info.pid.unwrap_or_default();
        let is_it =
            |target: &&Sampled| target.process.pid() == pid && target.process.summary().is_some();
        let id = match self.targets.iter().find(is_it) {
            Some(target) => target.id,
            None => {
                let (id, process) = (
                    ProcessId::from_index(self.next_id),
                    Arc::new(Process::open(pid)?),
                );
                // Nobody has asked for a process outside the job to be touched.
                let stop = if info.is_outside_job() {
                    StopMode::None
                } else {
                    self.settings.stop
                };
                let worker = Handle::spawn(&self.shared, &self.sender, id, &process, stop, false);
                let worker = worker.ok_or(Refusal::Other {
                    pid,
                    reason: "no thread could be started for it".into(),
                })?;
                self.targets.push(Sampled {
                    id,
                    process,
                    stop,
                    is_selected: info.followed.is_none(),
                    worker,
                    fallback: None,
                });
                self.next_id += 1;
                id
            }
        };
        self.shared.event_writer().set_process(id, info);
        Ok(id)
    }

    /// Begins a sample of each process, unless it is two behind.
    pub fn tick(&mut self) {
        self.supervise();
        for target in &self.targets {
            self.missed_ticks += u64::from(!target.active().tick());
        }
    }

    /// Keeps the calling thread off the CPUs that the targets work on. A child that it then starts would inherit that.
    pub fn avoid_busy_cpus(&mut self) {
        if self.shared.is_frequent() && self.last_moved.elapsed() >= CpuAffinity::PERIOD {
            self.last_moved = Instant::now();
            self.shared.affinity.avoid_busy_cpus();
        }
    }

    pub fn miss_ticks(&mut self, count: u64) {
        self.missed_ticks += count * self.targets.len() as u64;
    }

    pub fn missed_ticks(&self) -> u64 {
        self.missed_ticks
    }

    /// Whether every sample that was begun has been sent.
    pub fn is_idle(&self) -> bool {
        self.targets.iter().all(|target| !target.active().is_busy())
    }

    /// Of those that were selected.
    pub fn has_live_process(&self) -> bool {
        self.targets
            .iter()
            .any(|target| target.is_selected && !target.active().flags.ended.load(SeqCst))
    }

    /// Waits for events, until `deadline` at the latest. It may come back early with none.
    pub fn events(&mut self, deadline: Instant) -> impl Iterator<Item = Event> + use<> {
        let limit = if self.is_idle() {
            4 * SupervisedThread::PERIOD
        } else {
            SupervisedThread::PERIOD
        };
        let first = receive(&self.events, Some(deadline.min(Instant::now() + limit)));
        if self.last_supervised.elapsed() >= SupervisedThread::PERIOD {
            self.supervise();
        }
        first
            .into_iter()
            .chain(self.events.try_iter())
            .collect::<Vec<_>>()
            .into_iter()
            .flatten()
    }

    fn supervise(&mut self) {
        self.last_supervised = Instant::now();
        self.targets
            .retain(|target| !target.active().flags.ended.load(SeqCst));
        for target in &mut self.targets {
            if !target.worker.is_busy() {
                target.fallback = None;
            } else if target.fallback.is_none() && target.worker.thread.is_stuck() {
                target.fallback = Handle::spawn(
                    &self.shared,
                    &self.sender,
                    target.id,
                    &target.process,
                    target.stop,
                    true,
                );
                target.active().tick();
            }
        }
    }
}

/// Unlike `recv`, this sleeps without first giving away its turn on the CPU, which would make it late on a busy node.
fn receive<T>(channel: &Receiver<T>, deadline: Option<Instant>) -> Option<T> {
    let mut select = Select::new();
    select.recv(channel);
    let ready = match deadline {
        Some(deadline) => select.select_deadline(deadline).ok()?,
        None => select.select(),
    };
    ready.recv(channel).ok()
}

impl Sampled {
    fn active(&self) -> &Handle {
        self.fallback.as_ref().unwrap_or(&self.worker)
    }
}

impl Handle {
    fn spawn(
        shared: &Arc<Shared>,
        events: &Sender<Vec<Event>>,
        id: ProcessId,
        process: &Arc<Process>,
        stop: StopMode,
        proc_only: bool,
    ) -> Option<Self> {
        let (ticks, inbox) = crossbeam_channel::unbounded();
        let flags = Arc::new(Flags::default());
        let (shared, process, guard) = (
            shared.clone(),
            process.clone(),
            WorkerGuard {
                flags: flags.clone(),
                events: events.clone(),
            },
        );
        let thread = SupervisedThread::spawn("worker", move || {
            set_short_timeslice();
            let mut worker = Worker::new(shared, id, process, stop, proc_only);
            while receive(&inbox, None).is_some() && worker.sample() {
                guard.rest();
            }
        })?;
        Some(Self {
            ticks,
            flags,
            thread,
        })
    }

    fn is_busy(&self) -> bool {
        self.flags.owed.load(SeqCst) > 0 && !self.flags.ended.load(SeqCst)
    }

    /// One tick may wait its turn, so that a sample that is slow now and then costs none.
    fn tick(&self) -> bool {
        self.flags
            .owed
            .fetch_update(SeqCst, SeqCst, |owed| (owed < 2).then_some(owed + 1))
            .is_ok()
            && self.ticks.send(()).is_ok()
    }
}

/// A worker's side of its flags. Even a worker that panics is not waited for.
struct WorkerGuard {
    flags: Arc<Flags>,
    events: Sender<Vec<Event>>,
}

impl WorkerGuard {
    fn rest(&self) {
        self.flags.owed.fetch_sub(1, SeqCst);
        self.wake_sampler();
    }

    /// It may be waiting to be idle.
    fn wake_sampler(&self) {
        self.events.send(Vec::new()).ok();
    }
}

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        self.flags.ended.store(true, SeqCst);
        self.wake_sampler();
    }
}
