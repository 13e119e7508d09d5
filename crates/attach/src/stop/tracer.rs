//! The thread that does the stopping. It never reads the target's memory or files, so nothing but the target's own
//! failure to stop can block it, and it is disposable, because only its exit frees a thread that will not stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
// These block at once. crossbeam's channels yield first, which on a busy machine prolongs a stop by milliseconds.
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender as Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::signals::{self, Hold};
use super::tracee::{self, Stopped, Tracee};
use crate::proc::ProcDir;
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

/// To be used from one thread.
pub(crate) struct Tracer {
    process: Arc<ProcDir>,
    thread: Option<TracerThread>,
}

struct TracerThread {
    orders: Sender<Order>,
    progress: Arc<Progress>,
    handle: JoinHandle<()>,
}

#[derive(Default)]
struct Progress {
    awaited_tid: AtomicU32,
    seizing: AtomicBool,
    dismissed: AtomicBool,
}

struct Order {
    tids: Vec<u32>,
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
        }
    }

    /// Runs `copy` while the threads are stopped. Its result is withheld if they had to be let go before it ended.
    pub fn hold<T>(&mut self, tids: &[u32], copy: impl FnOnce(&Stops) -> T) -> (Stops, Option<T>) {
        let unstopped = || vec![Err(Errno::EAGAIN); tids.len()];
        let Some(tracer) = self.thread.take().or_else(TracerThread::spawn) else {
            return (unstopped(), None);
        };
        let (stops_sender, stops) = mpsc::sync_channel(1);
        let (copied, copied_receiver) = mpsc::sync_channel(1);
        let (released_sender, released) = mpsc::sync_channel(1);
        let order = Order {
            tids: tids.to_vec(),
            stops: stops_sender,
            copied: copied_receiver,
            released: released_sender,
        };
        tracer.orders.send(order).ok();

        let stops = tracer
            .await_stops(&stops, tids, &self.process)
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
    fn spawn() -> Option<Self> {
        signals::prepare_thread();
        let (orders, inbox) = mpsc::sync_channel(1);
        let progress = Arc::new(Progress::default());
        let theirs = progress.clone();
        let serve = move || {
            set_short_timeslice();
            inbox.iter().all(|order| carry_out(order, &theirs))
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
            let state = |tid| {
                process
                    .stat(&format!("task/{tid}/stat"))
                    .map_or('X', |stat| stat.state)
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
            let is_gone = matches!(awaited_state, 'Z' | 'X');
            if is_gone || runnable_at.elapsed() > ASLEEP_LIMIT || since.elapsed() > RUNNABLE_LIMIT {
                self.progress.dismissed.store(true, SeqCst);
                signals::wake(&self.handle);
            }
        }
    }
}

/// Returns whether this thread is rid of all that it seized.
fn carry_out(order: Order, progress: &Progress) -> bool {
    let _hold = Hold::begin();
    let seize = |&tid: &u32| {
        progress.awaited_tid.store(tid, SeqCst);
        Tracee::seize(tid)
    };
    progress.seizing.store(true, SeqCst);
    let mut tracees: Vec<_> = order.tids.iter().map(seize).collect();
    progress.seizing.store(false, SeqCst);
    let start = Instant::now();
    let stops = tracees.iter_mut().zip(&order.tids).map(|(tracee, &tid)| {
        let tracee = tracee.as_mut().map_err(|error| *error)?;
        progress.awaited_tid.store(tid, SeqCst);
        loop {
            let spins = start.elapsed() < SPIN;
            match tracee.wait(!spins && !progress.dismissed.load(SeqCst)) {
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) if spins => {}
                result => return result,
            }
        }
    });
    let stops: Stops = stops.collect();
    let stopped: Vec<_> = stops.iter().map(Result::is_ok).collect();
    progress.awaited_tid.store(0, SeqCst);

    order.stops.send(stops).ok();
    order
        .copied
        .recv_timeout(HOLD_LIMIT + HOLD_LIMIT_PER_THREAD * order.tids.len() as u32)
        .ok();
    drop(order.copied);

    let mut clean = true;
    for (tracee, stopped) in tracees.into_iter().zip(stopped) {
        if let Ok(mut tracee) = tracee {
            // One that stopped late may have a call to restart or a signal to take.
            clean &= (stopped || tracee.wait(false).is_ok()) && tracee.release().is_ok();
        }
    }
    order.released.send(clean).ok();
    clean
}
