//! The maps that were lately read, so that the search for ranks and the sampler do not each read them.
//!
//! The kernel takes milliseconds to write out the map of a process that has PyTorch loaded.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::Maps;

const LIFETIME: Duration = Duration::from_secs(5);

/// A process's pid, its start time, and its count of page faults. Using a new mapping takes at least one more.
pub(crate) type Key = (u32, u64, u64);

static RECENT: Mutex<Vec<(Key, Instant, Arc<Maps>)>> = Mutex::new(Vec::new());

pub(crate) fn find(key: Key) -> Option<Arc<Maps>> {
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    // One that a sampler still holds costs nothing to keep.
    recent.retain(|(_, time, maps)| time.elapsed() < LIFETIME || Arc::strong_count(maps) > 1);
    Some(recent.iter().find(|entry| entry.0 == key)?.2.clone())
}

pub(crate) fn add(key: Key, maps: Arc<Maps>) {
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    recent.retain(|((pid, ..), ..)| *pid != key.0);
    recent.push((key, Instant::now(), maps));
}
