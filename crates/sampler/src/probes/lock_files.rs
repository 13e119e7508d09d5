//! Finds the file behind a lock that Python polls, and who holds it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Frame, LockFile, ThreadSample, Wait, WaitKind};

use super::pacing::Pacing;
use super::probe::{Look, Probe};
use super::tools::Tools;

const FILELOCK: &str = "filelock/_api.py";
const BATON: &str = "utils/file_baton.py";
const PERIOD: Duration = Duration::from_millis(500);
/// A time that is worked out from an age differs by this much from one reading to the next.
const CLOCK_NOISE_MILLIS: u64 = 1000;

#[derive(Default)]
pub(super) struct LockFileProbe {
    pacing: Pacing,
    last: Option<Arc<LockFile>>,
}

impl Probe for LockFileProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        if look.unwound.python.is_none() {
            return;
        }
        if !look.stack.frames.iter().any(is_polling) {
            *self = Self::default();
            return;
        }
        if self.pacing.is_due(look)
            && let Some(live) = &tools.live
            && let Some((path, is_marker)) = polled_file(look, tools)
        {
            let (inspector, now) = (&live.inspector, tools.shared.start.elapsed());
            let read = || inspector.lock_file(Path::new(&path), is_marker, now);
            let mut lock = self.pacing.read(look.time, PERIOD, read);
            let earlier = self.last.as_ref().and_then(|last| last.modified);
            if let Some((earlier, now)) = earlier.zip(lock.modified)
                && earlier.0.abs_diff(now.0) < CLOCK_NOISE_MILLIS
            {
                lock.modified = Some(earlier);
            }
            self.last = Some(Arc::new(lock));
        }
        if let Some(lock) = &self.last {
            sample.wait = Some(Arc::new(Wait {
                kind: WaitKind::FileLock,
                object: Some(lock.path.clone()),
                owners: lock.holders.clone().unwrap_or_default(),
            }));
            sample.lock_file = Some(lock.clone());
        }
    }
}

fn is_polling(frame: &Frame) -> bool {
    let is_in = |suffix| (frame.file.as_deref()).is_some_and(|file| file.ends_with(suffix));
    match frame.function.as_deref() {
        Some("acquire") => is_in(FILELOCK),
        Some("wait") => is_in(BATON),
        _ => false,
    }
}

/// Its path, and whether the file itself is the lock.
fn polled_file(look: &Look, tools: &Tools) -> Option<(String, bool)> {
    let objects = tools.decoder.python.objects()?;
    let stack = look.unwound.python.as_ref()?;
    let found = objects.frames(stack).find_map(|frame| {
        if frame.is(BATON, "wait") {
            let path = frame.local("self")?.attribute("lock_file_path")?;
            return Some((path.string()?, true));
        }
        // The lock object keeps its path in a thread's own storage, and the loop has a copy.
        let path = frame
            .is_in(FILELOCK)
            .then(|| frame.local("lock_filename"))??;
        Some((
            path.string()?,
            !frame.local("self")?.is_instance("UnixFileLock"),
        ))
    });
    found.map(|(path, is_marker)| (path.to_string(), is_marker))
}
