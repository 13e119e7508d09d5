//! A read of the target can block for good, so it runs on a thread that can be left behind.

// These block at once. crossbeam's channels yield first, which on a busy node costs whole turns of the target's.
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::proc::{ProcDir, Task};

/// How long a thread of ours may sleep inside the kernel before it is taken for stuck.
const KERNEL_TIMEOUT: Duration = Duration::from_millis(500);
/// The same for other sleeps, in which it may only be waiting for another thread of ours.
const SLEEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives the result of `work`, unless it takes longer than `limit` or is plainly stuck in the kernel before that.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let deadline = Instant::now() + limit;
    let (sender, result) = mpsc::sync_channel(1);
    let mut thread = SupervisedThread::spawn("deadline", move || drop(sender.send(work())))?;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match result.recv_timeout(left.min(SupervisedThread::PERIOD)) {
            Ok(result) => return Some(result),
            Err(RecvTimeoutError::Timeout) if Instant::now() < deadline && !thread.is_stuck() => {}
            Err(_) => return None,
        }
    }
}

/// Tells a thread of ours that is stuck from one that is slow, or short of CPU time.
pub struct SupervisedThread {
    tid: crossbeam_channel::Receiver<u32>,
    known_tid: Option<u32>,
    last_run: Option<(Option<(u64, u64)>, Instant)>,
}

impl SupervisedThread {
    /// How often it is worth asking.
    pub const PERIOD: Duration = Duration::from_millis(50);

    /// Starts a thread that nobody joins.
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Option<Self> {
        let (sender, tid) = crossbeam_channel::bounded(1);
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || {
                sender
                    .send(nix::unistd::gettid().as_raw().cast_unsigned())
                    .ok();
                work();
            });
        thread.ok().map(|_| Self {
            tid,
            known_tid: None,
            last_run: None,
        })
    }

    /// To be asked only while the thread has work to do.
    pub fn is_stuck(&mut self) -> bool {
        self.known_tid = self.known_tid.or_else(|| self.tid.try_recv().ok());
        let status = |tid| Task::new(ProcDir::own().ok()?, tid).status().ok();
        let Some(status) = self.known_tid.and_then(status) else {
            return false;
        };
        match self.last_run {
            Some((switches, since)) if switches == status.switches && status.state != b'R' => {
                since.elapsed()
                    > if status.state == b'D' {
                        KERNEL_TIMEOUT
                    } else {
                        SLEEP_TIMEOUT
                    }
            }
            _ => {
                self.last_run = Some((status.switches, Instant::now()));
                false
            }
        }
    }
}
