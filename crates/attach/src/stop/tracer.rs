//! The thread that does the stopping. It reads nothing of the target but /proc entries that never block, so nothing but the target's own
//! failure to stop can block it, and it is disposable, because only its exit frees a thread that will not stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
// These block at once. crossbeam's channels yield first, which on a busy machine prolongs a stop by milliseconds.
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender as Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::restart::Restarts;
use super::signals::{self, Hold};
use super::tracee::{self, Stopped, Tracee};
use crate::proc::{ProcDir, Status, Task, is_gone};
use crate::set_short_timeslice;

/// Threads are let go after this long, whether or not they have been copied.
const HOLD_LIMIT: Duration = Duration::from_millis(100);
const HOLD_LIMIT_PER_THREAD: Duration = Duration::from_millis(1);
/// How long a thread may sleep on without stopping. One that only waits for a CPU is given longer.
const ASLEEP_LIMIT: Duration = Duration::from_millis(100);
const RUNNABLE_LIMIT: Duration = Duration::from_secs(2);
/// A thread that is on a CPU stops within this time, and to be woken for that would lengthen its pause by a third.
const SPIN: Duration = Duration::from_micros(60);
const POLL: Duration = Duration::from_millis(20);

/// One for each thread asked for. EAGAIN means that it did not stop in time.
type Stops = Vec<Result<Stopped, Errno>>;

pub(crate) enum Order {
    Together(Vec<u32>),
    /// One thread, if it is still as that status says. It may be milliseconds until the tracer gets a CPU.
    UnlessChanged(u32, Status),
}

impl Order {
    fn tids(&self) -> Vec<u32> {
        match self {
            Self::Together(tids) => tids.clone(),
            Self::UnlessChanged(tid, _) => vec![*tid],
        }
    }

    fn seize(&self, tid: u32, process: &Arc<ProcDir>) -> Result<Tracee, Errno> {
        let Self::UnlessChanged(_, then) = self else {
            return Tracee::seize(tid, Restarts::Failures);
        };
        let now = Task::new(process.clone(), tid).status();
        match now {
            Ok(now) if now.state == then.state && now.sleeps() == then.sleeps() => {
                let has_seccomp_filter = now.has_seccomp_filter;
                Tracee::seize(tid, Restarts::All { has_seccomp_filter })
            }
            _ => Err(Errno::EAGAIN),
        }
    }
}

/// To be used from one thread.
pub(crate) struct Tracer {
    process: Arc<ProcDir>,
    thread: Option<TracerThread>,
    pub reads_floats: bool,
}

struct TracerThread {
    orders: Sender<Job>,
    progress: Arc<Progress>,
    handle: JoinHandle<()>,
}

#[derive(Default)]
struct Progress {
    awaited_tid: AtomicU32,
    seizing: AtomicBool,
    dismissed: AtomicBool,
}

struct Job {
    order: Order,
    reads_floats: bool,
    stops: Sender<Stops>,
    /// Closed before any thread is let go, so a message that gets through proves that the copies are whole.
    copied: Receiver<()>,
    /// Whether every thread was detached.
    released: Sender<bool>,
}

impl Tracer {
    pub fn new(process: Arc<ProcDir>) -> Self {
        Self {
            process,
            thread: None,
            reads_floats: false,
        }
    }

    /// Runs `copy` while the threads are stopped. Its result is withheld if they had to be let go before it ended.
    pub fn hold<T>(&mut self, order: Order, copy: impl FnOnce(&Stops) -> T) -> (Stops, Option<T>) {
        let tids = order.tids();
        let unstopped = || vec![Err(Errno::EAGAIN); tids.len()];
        let Some(tracer) = self
            .thread
            .take()
            .or_else(|| TracerThread::spawn(self.process.clone()))
        else {
            return (unstopped(), None);
        };
        let (stops_sender, stops) = mpsc::sync_channel(1);
        let (copied, copied_receiver) = mpsc::sync_channel(1);
        let (released_sender, released) = mpsc::sync_channel(1);
        let job = Job {
            order,
            reads_floats: self.reads_floats,
            stops: stops_sender,
            copied: copied_receiver,
            released: released_sender,
        };
        tracer.orders.send(job).ok();

        let stops = tracer
            .await_stops(&stops, &tids, &self.process)
            .unwrap_or_else(unstopped);
        let result = Some(copy(&stops)).filter(|_| copied.send(()).is_ok());
        if released.recv() == Ok(true) && !tracer.progress.dismissed.load(SeqCst) {
            self.thread = Some(tracer);
        } else {
            drop(tracer.orders);
            tracer.handle.join().ok();
        }
        (stops, result)
    }
}

impl TracerThread {
    fn spawn(process: Arc<ProcDir>) -> Option<Self> {
        signals::prepare_thread();
        let (orders, inbox) = mpsc::sync_channel(1);
        let progress = Arc::new(Progress::default());
        let theirs = progress.clone();
        let serve = move || {
            set_short_timeslice();
            inbox.iter().all(|job| carry_out(job, &process, &theirs))
        };
        let handle = thread::Builder::new()
            .name("tracer".into())
            .spawn(move || _ = serve())
            .ok()?;
        Some(Self {
            orders,
            progress,
            handle,
        })
    }

    fn await_stops(
        &self,
        stops: &Receiver<Stops>,
        tids: &[u32],
        process: &ProcDir,
    ) -> Option<Stops> {
        let (mut awaited, mut since, mut runnable_at) = (0, Instant::now(), Instant::now());
        loop {
            match stops.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.ok(),
            }
            let tid = self.progress.awaited_tid.load(SeqCst);
            if tid != awaited {
                (awaited, since, runnable_at) = (tid, Instant::now(), Instant::now());
            }
            let state = |tid| match process.stat(&format!("task/{tid}/stat")) {
                Ok(stat) => stat.state,
                Err(error) if is_gone(&error) => 'X',
                Err(_) => '?',
            };
            let awaited_state = if tid == 0 { 'R' } else { state(tid) };
            if matches!(awaited_state, 'R' | 't') {
                runnable_at = Instant::now();
            }
            if self.progress.seizing.load(SeqCst) {
                // An exec blocks every seize, and itself waits until the threads that it has killed are collected.
                tids.iter()
                    .filter(|&&tid| tid != process.pid() && state(tid) == 'Z')
                    .for_each(|&tid| tracee::collect(tid));
            }
            let has_exited = matches!(awaited_state, 'Z' | 'X');
            if has_exited
                || runnable_at.elapsed() > ASLEEP_LIMIT
                || since.elapsed() > RUNNABLE_LIMIT
            {
                self.progress.dismissed.store(true, SeqCst);
                signals::wake(&self.handle);
            }
        }
    }
}

/// Returns whether this thread is rid of all that it seized.
fn carry_out(job: Job, process: &Arc<ProcDir>, progress: &Progress) -> bool {
    let _hold = Hold::begin();
    let tids = job.order.tids();
    let seize = |&tid: &u32| {
        progress.awaited_tid.store(tid, SeqCst);
        job.order.seize(tid, process)
    };
    progress.seizing.store(true, SeqCst);
    let mut tracees: Vec<_> = tids.iter().map(seize).collect();
    progress.seizing.store(false, SeqCst);
    let start = Instant::now();
    let stops = tracees.iter_mut().zip(&tids).map(|(tracee, &tid)| {
        let tracee = tracee.as_mut().map_err(|error| *error)?;
        progress.awaited_tid.store(tid, SeqCst);
        loop {
            let spins = start.elapsed() < SPIN;
            match tracee.wait(!spins && !progress.dismissed.load(SeqCst)) {
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) if spins => {}
                Ok(stopped) if job.reads_floats => {
                    let floats = tracee.float_registers();
                    return Ok(Stopped { floats, ..stopped });
                }
                result => return result,
            }
        }
    });
    let stops: Stops = stops.collect();
    let stopped: Vec<_> = stops.iter().map(Result::is_ok).collect();
    progress.awaited_tid.store(0, SeqCst);

    job.stops.send(stops).ok();
    job.copied
        .recv_timeout(HOLD_LIMIT + HOLD_LIMIT_PER_THREAD * tids.len() as u32)
        .ok();
    drop(job.copied);

    let mut clean = true;
    for (tracee, stopped) in tracees.into_iter().zip(stopped) {
        if let Ok(mut tracee) = tracee {
            // One that stopped late may have a call to restart or a signal to take.
            clean &= (stopped || tracee.wait(false).is_ok()) && tracee.release().is_ok();
        }
    }
    job.released.send(clean).ok();
    clean
}
