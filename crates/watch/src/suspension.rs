//! Notices that a scheduler has stopped or frozen us along with the job. The clock runs on, but that time is no hang.

use std::io;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const BEAT: Duration = Duration::from_millis(250);
/// A sleeping thread is not this late for want of CPU time alone.
const SHORTEST: Duration = Duration::from_millis(1250);
const LONGEST: Duration = Duration::from_secs(5);

/// Keeps time on a thread of its own, since a look at a large job may be slow too.
pub struct Suspensions(Arc<Mutex<Beats>>);

struct Beats {
    last: Instant,
    tolerance: Duration,
    has_gap: bool,
}

impl Beats {
    fn beat(&mut self) {
        self.has_gap |= mem::replace(&mut self.last, Instant::now()).elapsed() > self.tolerance;
    }
}

impl Suspensions {
    pub fn watch(stall: Duration) -> io::Result<Self> {
        let tolerance = (stall / 2).clamp(SHORTEST, LONGEST);
        let beats = Arc::new(Mutex::new(Beats {
            last: Instant::now(),
            tolerance,
            has_gap: false,
        }));
        let shared = Arc::downgrade(&beats);
        thread::Builder::new()
            .name("beat".to_owned())
            .spawn(move || {
                while let Some(beats) = shared.upgrade() {
                    beats.lock().unwrap_or_else(PoisonError::into_inner).beat();
                    thread::sleep(BEAT);
                }
            })?;
        Ok(Self(beats))
    }

    /// Whether there was one since the last call.
    pub fn take(&self) -> bool {
        let mut beats = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        beats.beat();
        mem::take(&mut beats.has_gap)
    }
}
