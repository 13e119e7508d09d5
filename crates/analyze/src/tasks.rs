//! Judges the tasks of a thread's event loop: which the job needs, which are stuck, and which wait in a cycle.

use std::cmp::Reverse;
use std::time::Duration;

use hangprobe_model::{
    Activity, Basis, Catalog, EventLoop, FoundBy, Frame, FrameKind, LoopDiagnosis, Observation,
    Resource, Role, Stack, StackEnd, TaskDiagnosis, TaskGroup, TaskWaitKind, ThreadState,
    ThreadSummary,
};

use crate::rules::{Reader, Rules};

/// No reading has more, so a recording that does is not one of hangprobe's.
const MAX_GROUPS: usize = 1024;

/// `window` is its start and its end, and `None` for a snapshot. `is_needed` is said of the thread.
pub(crate) fn judge(
    latest: &Observation,
    summary: &ThreadSummary,
    window: Option<(Duration, Duration)>,
    is_needed: bool,
    rules: &Rules,
) -> Option<LoopDiagnosis> {
    let event_loop = latest.python.as_ref()?.event_loop.as_ref()?;
    let groups = &event_loop.groups[..];
    let mut links = groups.iter().flat_map(|group| &group.awaited);
    if groups.len() > MAX_GROUPS || links.any(|&other| other as usize >= groups.len()) {
        return None;
    }
    let judge = Judge {
        event_loop,
        groups,
        window,
    };
    let may_be_cancelled = judge.spread_to_awaited(|group| group.has_timeout);
    let proven = judge.closed_set(|index, group| group.is_sure && !may_be_cancelled[index]);
    let suspected = judge.closed_set(|_, group| {
        group.is_sure || group.will_release && group.kind != TaskWaitKind::Tasks
    });
    let gets_on = judge.spread_to_waiters(|group| judge.has_advanced(group));
    let is_waiting = !matches!(
        summary.activity,
        Activity::Works
            | Activity::Advances
            | Activity::Unclear
            | Activity::Exited
            | Activity::Stopped
    );
    let blocked_for = (event_loop.in_callback_since.zip(window))
        .filter(|&(since, (start, _))| is_waiting && since <= start)
        .map(|(since, (_, end))| end.saturating_sub(since));
    // A server's main task always waits, and another's is the program.
    let needs_main_task = is_needed
        && is_waiting
        && !matches!(
            summary.activity,
            Activity::Waits(Resource::Clients | Resource::Input)
        );
    let mut stalls = false;

    let readings = read(groups, rules).into_iter().zip(groups).enumerate();
    let tasks = readings.map(|(index, ((role, focus, runs_own_code), group))| {
        let has_stayed = judge.covers_window(group.since);
        let is_leaked = group.will_release && group.awaited.is_empty() && has_stayed;
        let serves = match role {
            Some(Role::Task(name)) => Some(name),
            _ => None,
        };
        let only_sleeps = group.kind == TaskWaitKind::Timer && has_stayed && !summary.woke;
        let may_be_stuck = window.is_some() && blocked_for.is_none();
        let is_late = may_be_stuck && judge.covers_window(group.first_seen) && !gets_on[index];
        let is_in_rare_wait = may_be_stuck && (suspected[index] || is_leaked);
        let stalls_loop = is_in_rare_wait || is_late && serves.is_some();
        let is_stuck = stalls_loop || is_late && group.is_main && needs_main_task && !only_sleeps;
        let is_shut_out = serves.is_some() || runs_own_code && group.kind != TaskWaitKind::Running;
        stalls |= stalls_loop
            || blocked_for.is_some() && summary.activity == Activity::Sleeps && is_shut_out;
        let quiet_since = match has_stayed {
            true => group.since,
            false => group.first_seen.max(group.advanced_at.unwrap_or_default()),
        };
        TaskDiagnosis {
            state: match group.kind {
                _ if proven[index] || is_stuck && has_stayed => ThreadState::Blocked,
                TaskWaitKind::Running | TaskWaitKind::Ready if blocked_for.is_some() => {
                    ThreadState::Blocked
                }
                _ if window.is_none() => ThreadState::Unknown,
                _ if judge.has_advanced(group) => ThreadState::Progressing,
                _ if has_stayed => ThreadState::Idle,
                _ if judge.covers_window(group.first_seen) => ThreadState::Polling,
                _ => ThreadState::Progressing,
            },
            serves,
            focus,
            runs_own_code,
            is_stuck,
            has_advanced: judge.has_advanced(group),
            may_be_cancelled: may_be_cancelled[index],
            quiet_for: window.map(|(_, end)| end.saturating_sub(quiet_since)),
        }
    });
    let tasks: Vec<_> = tasks.collect();
    let cycle = (judge.cycle_in(&proven).map(|cycle| (cycle, Basis::Proven))).or_else(|| {
        let cycle = judge.cycle_in(&suspected).filter(|_| window.is_some())?;
        Some((cycle, Basis::Suspected))
    });
    let mut order: Vec<_> = (0..groups.len()).collect();
    order.sort_by_key(|&index| {
        let (group, task) = (&groups[index], &tasks[index]);
        let in_cycle = (cycle.iter()).any(|(cycle, _)| cycle.contains(&index));
        let is_running = group.kind == TaskWaitKind::Running;
        let is_cause = task.is_stuck && group.kind != TaskWaitKind::Tasks;
        let is_end = group.awaited.is_empty();
        Reverse((
            in_cycle,
            is_running,
            is_cause,
            task.is_stuck,
            task.runs_own_code,
            is_end,
            group.count,
        ))
    });
    Some(LoopDiagnosis {
        event_loop: event_loop.clone(),
        tasks,
        order,
        blocked_for,
        stalls,
        cycle,
    })
}

/// For each group, what the rules make of its frames: its role, its focus, and whether that is the user's code.
fn read(groups: &[TaskGroup], rules: &Rules) -> Vec<(Option<Role>, Option<usize>, bool)> {
    let mut catalog = Catalog::default();
    let stack = |group: &TaskGroup| {
        let frames = group.frames.iter().map(|frame| {
            catalog.add_frame(Frame {
                function: Some(frame.function.clone()),
                file: Some(frame.file.clone()),
                ..Frame::new(FrameKind::Python, FoundBy::Interpreter)
            })
        });
        let stack = Stack::new(frames.collect(), StackEnd::Complete);
        catalog.add_stack(stack)
    };
    let stacks: Vec<_> = groups.iter().map(stack).collect();
    let reader = Reader::new(rules, &catalog);
    let read = |(stack, group): (_, &TaskGroup)| {
        let own = reader.own_frame(stack);
        let mut frames = group.frames.iter();
        let library = frames.position(|frame| !frame.file.contains("/asyncio/"));
        let focus = own.or(library).or(group.frames.len().checked_sub(1));
        (reader.read(stack).role.clone(), focus, own.is_some())
    };
    stacks.into_iter().zip(groups).map(read).collect()
}

struct Judge<'a> {
    event_loop: &'a EventLoop,
    groups: &'a [TaskGroup],
    window: Option<(Duration, Duration)>,
}

impl Judge<'_> {
    /// A loop that was running at the first sample is read a moment later.
    fn covers_window(&self, since: Duration) -> bool {
        self.window.is_none_or(|(start, end)| {
            let early = start + end.saturating_sub(start) / 3;
            since <= start || since == self.event_loop.first_read && since <= early
        })
    }

    fn has_advanced(&self, group: &TaskGroup) -> bool {
        (self.window).is_some_and(|(start, _)| group.advanced_at > Some(start))
    }

    fn awaited(&self, index: usize) -> impl Iterator<Item = usize> {
        self.groups[index].awaited.iter().map(|&it| it as usize)
    }

    /// Marks more and more groups, until `adds` finds none.
    fn spread(
        &self,
        mut marks: Vec<bool>,
        adds: impl Fn(usize, &[bool]) -> Vec<usize>,
    ) -> Vec<bool> {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for index in 0..marks.len() {
                for added in adds(index, &marks) {
                    has_changed |= !std::mem::replace(&mut marks[added], true);
                }
            }
        }
        marks
    }

    /// A task that is cancelled cancels those that it awaits, but not the holder of its lock.
    fn spread_to_awaited(&self, is_marked: impl Fn(&TaskGroup) -> bool) -> Vec<bool> {
        self.spread(
            self.groups.iter().map(is_marked).collect(),
            |index, marks| {
                let passes = marks[index] && self.groups[index].kind == TaskWaitKind::Tasks;
                self.awaited(index).take_while(|_| passes).collect()
            },
        )
    }

    fn spread_to_waiters(&self, is_marked: impl Fn(&TaskGroup) -> bool) -> Vec<bool> {
        self.spread_up(self.groups.iter().map(is_marked).collect())
    }

    fn spread_up(&self, marks: Vec<bool>) -> Vec<bool> {
        self.spread(marks, |index, marks| {
            let is_reached = !marks[index] && self.awaited(index).any(|other| marks[other]);
            Vec::from_iter(is_reached.then_some(index))
        })
    }

    /// The groups whose waits all lead into cycles, by links that count and that lasted.
    fn closed_set(&self, counts: impl Fn(usize, &TaskGroup) -> bool) -> Vec<bool> {
        let has_way_out = |(index, group): (usize, &TaskGroup)| {
            // To await all tasks, and so oneself, is a way to run for ever.
            let runs_for_ever =
                group.kind == TaskWaitKind::Tasks && self.awaited(index).any(|it| it == index);
            group.awaited.is_empty()
                || runs_for_ever
                || !counts(index, group)
                || !self.covers_window(group.since)
        };
        let open = self.spread_up(self.groups.iter().enumerate().map(has_way_out).collect());
        open.into_iter().map(|is_open| !is_open).collect()
    }

    fn cycle_in(&self, closed: &[bool]) -> Option<Vec<usize>> {
        let mut path = vec![closed.iter().position(|&is_in| is_in)?];
        loop {
            let next = self.awaited(path[path.len() - 1]).next()?;
            if let Some(start) = path.iter().position(|&earlier| earlier == next) {
                return Some(path.split_off(start));
            }
            path.push(next);
        }
    }
}
