//! Remembers a process's children, to see one replaced. A watchdog keeps this from one recording to the next.

use std::time::Instant;

use hangprobe_model::{Losses, Moment, ReplacedChild};

#[derive(Default)]
pub(crate) struct ChildWatch {
    /// In order.
    pids: Vec<u32>,
    /// A child that has ended, and that none has followed yet.
    ended: Option<u32>,
    replaced: Option<(u32, u32, Instant)>,
    oom_kills: Option<u64>,
    last_oom_kill: Option<Instant>,
}

impl ChildWatch {
    /// `pids` are in order. Returns whether a child has gone since the last call.
    pub fn see_children(&mut self, pids: Vec<u32>) -> bool {
        let only_in = |one: &[u32], other: &[u32]| {
            (one.iter().copied()).find(|pid| other.binary_search(pid).is_err())
        };
        let gone = only_in(&self.pids, &pids);
        self.ended = gone.or(self.ended);
        if let Some(successor) = only_in(&pids, &self.pids)
            && let Some(ended) = self.ended.take()
        {
            self.replaced = Some((ended, successor, Instant::now()));
        }
        self.replaced
            .take_if(|(_, successor, _)| pids.binary_search(successor).is_err());
        self.pids = pids;
        gone.is_some()
    }

    pub fn see_oom_kills(&mut self, count: Option<u64>) {
        if self.oom_kills.is_some() && count > self.oom_kills {
            self.last_oom_kill = Some(Instant::now());
        }
        self.oom_kills = count.or(self.oom_kills);
    }

    /// `start` is when the recording began.
    pub fn losses(&self, start: Instant) -> Option<Losses> {
        let moment = |time: Instant| Moment::before(time - start, start - time);
        let losses = Losses {
            replaced_child: self.replaced.map(|(pid, successor, time)| ReplacedChild {
                pid,
                successor,
                time: moment(time),
            }),
            oom_kills: self.oom_kills.filter(|&count| count > 0),
            last_oom_kill: self.last_oom_kill.map(moment),
        };
        (losses != Losses::default()).then_some(losses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(lists: &[&[u32]]) -> Option<(u32, u32)> {
        let mut watch = ChildWatch::default();
        for pids in lists {
            watch.see_children(pids.to_vec());
        }
        let child = watch.losses(Instant::now())?.replaced_child?;
        Some((child.pid, child.successor))
    }

    #[test]
    fn a_child_is_replaced_only_if_one_ends_and_another_starts() {
        assert_eq!(replaced(&[&[1, 2], &[1, 3]]), Some((2, 3)));
        assert_eq!(replaced(&[&[1, 2], &[1], &[1, 3], &[1, 3]]), Some((2, 3)));
        assert_eq!(replaced(&[&[1], &[1, 2]]), None);
        assert_eq!(replaced(&[&[1, 2], &[1]]), None);
        assert_eq!(replaced(&[&[1, 2], &[1, 3], &[1]]), None);
    }
}
