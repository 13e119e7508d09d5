//! What analysis concludes of the tasks of an event loop.

use std::sync::Arc;
use std::time::Duration;

use crate::{Basis, EventLoop, TaskGroup, ThreadState};

/// Groups are given by their index in the loop's list.
#[derive(Clone, Debug, PartialEq)]
pub struct LoopDiagnosis {
    pub event_loop: Arc<EventLoop>,
    /// One for each group.
    pub tasks: Vec<TaskDiagnosis>,
    /// Every group, most telling first.
    pub order: Vec<usize>,
    /// For how long the thread has waited inside one task or callback, if that is the whole window.
    pub blocked_for: Option<Duration>,
    /// Its tasks show that the thread is not idle, although it only sleeps or awaits clients.
    pub stalls: bool,
    /// Each of these waits for the next, and the last for the first.
    pub cycle: Option<(Vec<usize>, Basis)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskDiagnosis {
    pub state: ThreadState,
    /// The name of the rule by which it serves a request.
    pub serves: Option<Arc<str>>,
    /// The index of the innermost frame of the user's code, or else of a library's.
    pub focus: Option<usize>,
    pub runs_own_code: bool,
    /// The job needs it, and nothing came of its waits in the whole window.
    pub is_stuck: bool,
    /// Its variables took new values in the window.
    pub has_advanced: bool,
    /// A timer will cancel it, or a task that awaits it.
    pub may_be_cancelled: bool,
    /// For how long the first of them has been in this wait, or else has made no progress. `None` for a snapshot.
    pub quiet_for: Option<Duration>,
}

impl LoopDiagnosis {
    pub fn groups(&self) -> impl Iterator<Item = (&TaskGroup, &TaskDiagnosis)> + Clone {
        self.event_loop.groups.iter().zip(&self.tasks)
    }

    pub fn is_deadlocked(&self) -> bool {
        matches!(self.cycle, Some((_, Basis::Proven)))
    }

    pub fn has_stuck_tasks(&self) -> bool {
        self.tasks.iter().any(|task| task.is_stuck)
    }

    /// For how long the cycle has lasted, or else the oldest wait of a stuck task.
    pub fn stuck_for(&self) -> Option<Duration> {
        match &self.cycle {
            Some((cycle, _)) => cycle.iter().map(|&it| self.tasks[it].quiet_for).min()?,
            None => (self.tasks.iter().filter(|task| task.is_stuck))
                .map(|task| task.quiet_for)
                .max()?,
        }
    }

    /// From a group to the end of its waits, or once round a cycle. Of several, the most telling is followed.
    pub fn chain(&self, start: usize) -> Vec<usize> {
        let mut chain = vec![start];
        loop {
            let awaited = &self.event_loop.groups[chain[chain.len() - 1]].awaited;
            let mut candidates = self.order.iter().copied();
            match candidates.find(|&next| awaited.contains(&(next as u32))) {
                Some(next) if !chain.contains(&next) => chain.push(next),
                _ => return chain,
            }
        }
    }
}
