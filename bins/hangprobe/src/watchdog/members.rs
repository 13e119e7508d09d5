//! The processes of a watched job, as they come and go.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::select::{descendants, has_exited, read_entry};

/// Time for a job to flush its output and release its GPUs.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// A process stays a member when its parent exits.
pub struct Members {
    by_pid: BTreeMap<u32, Member>,
    /// Every child of ours is a member too.
    adopts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Member {
    /// This tells it from a later process with the same pid.
    started: u64,
    /// The outermost member that it descends from.
    root: u32,
}

impl Members {
    pub fn of(pids: &[u32]) -> Self {
        let member = |&pid: &u32| {
            let line = std::iter::successors(Some(pid), |&child| Some(read_entry(child)?.parent));
            let root = line.filter(|ancestor| pids.contains(ancestor)).last()?;
            Some((
                pid,
                Member {
                    started: read_entry(pid)?.started,
                    root,
                },
            ))
        };
        Self {
            by_pid: pids.iter().filter_map(member).collect(),
            adopts: false,
        }
    }

    pub fn our_descendants() -> Self {
        Self {
            by_pid: BTreeMap::new(),
            adopts: true,
        }
    }

    /// Takes out every tree that holds one of `pids`. Our descendants are one tree, since one command began them.
    pub fn split_off(&mut self, pids: &[u32]) -> Self {
        let roots: Vec<_> = pids
            .iter()
            .filter_map(|pid| Some(self.by_pid.get(pid)?.root))
            .collect();
        let is_one_tree = self.adopts
            || self
                .by_pid
                .values()
                .all(|it| Some(it.root) == self.first_root());
        let taken = self
            .by_pid
            .extract_if(.., |_, member| is_one_tree || roots.contains(&member.root));
        Self {
            by_pid: taken.collect(),
            adopts: false,
        }
    }

    fn first_root(&self) -> Option<u32> {
        self.by_pid.values().next().map(|member| member.root)
    }

    pub fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.by_pid.keys().copied().collect()
    }

    /// Returns whether any came or went.
    pub fn refresh(&mut self) -> bool {
        self.follow(self.adopts)
    }

    /// Whether the last of them has gone since the call before. It is quick, and looks for no new ones.
    pub fn has_just_emptied(&mut self) -> bool {
        let are_gone = !self.is_empty()
            && self
                .by_pid
                .iter()
                .all(|(&pid, it)| has_exited(pid, it.started));
        if are_gone {
            self.by_pid.clear();
        }
        are_gone
    }

    fn drop_gone(&mut self) {
        self.by_pid
            .retain(|&pid, member| !has_exited(pid, member.started));
    }

    fn follow(&mut self, adopts: bool) -> bool {
        let before = self.by_pid.clone();
        self.drop_gone();
        let mut known = self.pids();
        known.extend(adopts.then_some(std::process::id()));
        for pid in descendants(&known) {
            if let Some(entry) = read_entry(pid) {
                let root = self
                    .by_pid
                    .get(&entry.parent)
                    .map_or(pid, |parent| parent.root);
                self.by_pid.insert(
                    pid,
                    Member {
                        started: entry.started,
                        root,
                    },
                );
            }
        }
        self.by_pid != before
    }

    /// Asks them to end, then makes them. Gives those that are left, which only the kernel can release.
    pub fn end(&mut self) -> Vec<u32> {
        // What the hook left running is our child too, so nothing is adopted now.
        self.follow(false);
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        self.wait_for_end(None);
        self.wait_for_end(Some(Signal::SIGKILL));
        self.pids()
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
        for &pid in self.by_pid.keys() {
            kill(Pid::from_raw(pid.cast_signed()), signal).ok();
        }
    }
}
