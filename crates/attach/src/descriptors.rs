//! Shares out hangprobe's file descriptors, so that the files that stay open leave room for every other read.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit};

const MAX_LIMIT: u64 = 16_384;
/// Left for the standard streams, output files and the like, whatever the limit.
const SET_ASIDE: u64 = 16;
/// Most files are open for microseconds, so a shortage that lasts this long will not pass.
const SHORTAGE_TIMEOUT: Duration = Duration::from_millis(200);

static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    soft.min(MAX_LIMIT).saturating_sub(SET_ASIDE)
});
static RESERVED: AtomicU64 = AtomicU64::new(0);

/// Makes room for the files that will stay open. Call it while hangprobe has one thread: with more, each growth of the
/// table of open files takes the kernel milliseconds.
pub fn reserve_files() {
    let highest = FcntlArg::F_DUPFD_CLOEXEC((*LIMIT / 2) as i32);
    if let Ok(descriptor) = fcntl(io::stderr(), highest) {
        nix::unistd::close(descriptor).ok();
    }
}

/// The right to keep one file open.
pub(crate) struct Reservation(());

impl Reservation {
    /// For a file that could be opened again for each use.
    pub fn optional() -> Option<Self> {
        Self::below(*LIMIT / 2)
    }

    /// For a perf event, which nothing else can stand in for.
    pub fn essential() -> io::Result<Self> {
        Self::below(*LIMIT * 3 / 4).ok_or_else(|| Errno::EMFILE.into())
    }

    fn below(ceiling: u64) -> Option<Self> {
        let one_more = |count| (count < ceiling).then_some(count + 1);
        let before = RESERVED.fetch_update(Relaxed, Relaxed, one_more);
        before.ok().map(|_| Self(()))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(1, Relaxed);
    }
}

/// Tries `open` again while other threads of ours have all the descriptors.
pub fn retry_while_out_of_files<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut since = None;
    loop {
        let outcome = open();
        let code = outcome.as_ref().err().and_then(io::Error::raw_os_error);
        if !matches!(code, Some(libc::EMFILE | libc::ENFILE)) {
            return outcome;
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if waited > SHORTAGE_TIMEOUT {
            return outcome;
        }
        std::thread::sleep(Duration::from_millis(1).max(waited / 4));
    }
}
