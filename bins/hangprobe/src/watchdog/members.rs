//! The processes of a watched job, as they come and go.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use crate::select::Selection;

/// Time for a job to flush its output and release its GPUs.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// A process stays a member when its parent exits.
pub struct Members {
    /// When each started, which tells it from a later process with the same pid.
    started: BTreeMap<u32, u64>,
    /// Every child of ours is a member too.
    adopts: bool,
}

impl Members {
    pub fn of(pids: &[u32]) -> Self {
        Self { started: pids.iter().filter_map(|&pid| Some((pid, start_time(pid)?))).collect(), adopts: false }
    }

    pub fn our_descendants() -> Self {
        Self { started: BTreeMap::new(), adopts: true }
    }

    pub fn is_empty(&self) -> bool {
        self.started.is_empty()
    }

    pub fn selection(&self) -> Selection {
        Selection { pids: self.started.keys().copied().collect(), ..Selection::default() }
    }

    /// Returns whether any came or went.
    pub fn refresh(&mut self) -> bool {
        self.follow(self.adopts)
    }

    /// Whether the last of them has gone since the call before. It is quick, and looks for no new ones.
    pub fn has_just_emptied(&mut self) -> bool {
        let was_empty = self.is_empty();
        self.drop_gone();
        self.is_empty() && !was_empty
    }

    fn drop_gone(&mut self) {
        self.started.retain(|&pid, started| start_time(pid) == Some(*started));
    }

    fn follow(&mut self, adopts: bool) -> bool {
        let before = self.started.clone();
        self.drop_gone();
        let mut tree = Selection { tree: true, ..self.selection() };
        let own = std::process::id();
        tree.pids.extend(adopts.then_some(own));
        for pid in tree.current_pids() {
            if pid != own && !self.started.contains_key(&pid) {
                self.started.extend(start_time(pid).map(|started| (pid, started)));
            }
        }
        self.started != before
    }

    /// Asks them to end, then makes them. Gives those that are left, which only the kernel can release.
    pub fn end(&mut self) -> Vec<u32> {
        // What the hook left running is our child too, so nothing is adopted now.
        self.follow(false);
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        self.wait_for_end(None);
        self.wait_for_end(Some(Signal::SIGKILL));
        self.selection().pids
    }

    fn wait_for_end(&mut self, repeated: Option<Signal>) {
        let deadline = Instant::now() + GRACE;
        while !self.is_empty() && Instant::now() < deadline {
            repeated.into_iter().for_each(|signal| self.signal(signal));
            sleep(POLL);
            self.follow(false);
        }
    }

    fn signal(&self, signal: Signal) {
        for &pid in self.started.keys() {
            kill(Pid::from_raw(pid.cast_signed()), signal).ok();
        }
    }
}

/// `None` once the process has exited. It lives on after its main thread.
fn start_time(pid: u32) -> Option<u64> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    (!matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1).then_some(stat.starttime)
}
