//! asyncio's tasks: what each awaits, and the findings about them.

use hangprobe_model::{
    Activity, Basis, Finding, FindingKind, LoopDiagnosis, Owner, PythonFrame, Resource, TaskGroup,
    TaskWaitKind, ThreadId, ThreadState,
};

use super::{FindingText, Paragraph, Words, capitalize};
use crate::labels::{count, duration, some_of};

/// Of the members of a cycle, and of the groups in one finding.
const MAX_LISTED: usize = 6;
const MAX_NAMES: usize = 3;

/// The tasks of one thread's loop.
#[derive(Clone, Copy)]
pub struct LoopWords<'a> {
    words: Words<'a>,
    pub thread: ThreadId,
    pub judged: &'a LoopDiagnosis,
}

impl<'a> Words<'a> {
    /// Those that have something stuck come first.
    pub fn event_loops(&self) -> Vec<LoopWords<'a>> {
        let mut loops: Vec<_> = self
            .threads()
            .filter_map(|it| self.event_loop(it))
            .collect();
        loops
            .sort_by_cached_key(|it| (!it.has_only_stuck_tasks(), it.judged.blocked_for.is_none()));
        loops
    }

    pub(super) fn event_loop(&self, thread: ThreadId) -> Option<LoopWords<'a>> {
        Some(LoopWords {
            words: *self,
            thread,
            judged: self.summary(thread)?.tasks.as_deref()?,
        })
    }

    /// `None` for a finding of another kind.
    pub(super) fn of_tasks(&self, finding: &Finding) -> Option<FindingText> {
        let tasks = self.event_loop(*finding.threads.first()?)?;
        match finding.kind {
            FindingKind::TaskCycle => tasks.of_cycle(),
            FindingKind::StuckTask => tasks.of_stuck(),
            _ => None,
        }
    }

    /// Adds what the loop says to a finding about its thread.
    pub(super) fn add_tasks(&self, thread: ThreadId, text: &mut FindingText) {
        let Some(tasks) = self.event_loop(thread) else {
            return;
        };
        text.evidence.extend(tasks.of_blocked());
        text.waits
            .extend(tasks.stuck().map(|group| tasks.sentence(group)));
        if self.only_runs_tasks(thread) {
            text.evidence.extend(tasks.of_main());
        }
    }

    /// Whether the thread waits in a loop none of whose tasks awaits a socket. What it watches is then the loop's own.
    pub(super) fn only_runs_tasks(&self, thread: ThreadId) -> bool {
        let Some((summary, tasks)) = self.summary(thread).zip(self.event_loop(thread)) else {
            return false;
        };
        let event_loop = &tasks.judged.event_loop;
        let may_await_socket = |kind| {
            use TaskWaitKind::*;
            matches!(kind, Socket | Pipe | Clients | Future)
        };
        matches!(
            summary.activity,
            Activity::Waits(Resource::Peer | Resource::Condition)
        ) && summary.details.connections.is_empty()
            && event_loop.in_callback_since.is_none()
            && !event_loop
                .groups
                .iter()
                .any(|group| may_await_socket(group.kind))
    }
}

impl LoopWords<'_> {
    pub fn frame_label(&self, frame: &PythonFrame) -> String {
        self.words.python_frame_label(frame)
    }

    /// Whether the loop is a runtime's helper, a launcher's or a daemon's, and no finding is about it.
    pub fn is_a_helpers(&self) -> bool {
        let diagnosis = self.words.diagnosis;
        let is_subject = |it: &Finding| it.threads[..it.subjects].contains(&self.thread);
        diagnosis[self.thread].role.background().is_some()
            && !diagnosis.findings.iter().any(is_subject)
    }

    /// Whether tasks are stuck while the loop itself runs.
    pub fn has_only_stuck_tasks(&self) -> bool {
        self.judged.has_stuck_tasks() && self.judged.blocked_for.is_none() && !self.is_a_helpers()
    }

    fn total(&self) -> usize {
        let groups = self.judged.event_loop.groups.iter();
        groups.map(|group| group.count as usize).sum()
    }

    /// Such as `7 asyncio tasks of the main thread (4242), on uvloop`.
    pub fn title(&self) -> String {
        let event_loop = &self.judged.event_loop;
        format!(
            "{}{} of {}{}",
            if event_loop.is_whole { "" } else { "at least " },
            count(self.total(), "asyncio task"),
            self.words.who(self.thread),
            if event_loop.is_uvloop {
                ", on uvloop"
            } else {
                ""
            }
        )
    }

    /// Such as `task Task-2`, or `30 tasks (Task-5, Task-6, Task-7 and 27 more)`.
    pub fn who(&self, group: usize) -> String {
        let group = &self.judged.event_loop.groups[group];
        let names = &group.names[..group.names.len().min(MAX_NAMES)];
        match (names, group.count as usize) {
            ([name], 1) if group.is_main => format!("the main task ({name})"),
            ([name], 1) => format!("task {name}"),
            (_, total) if total > names.len() => format!("{total} tasks ({}, …)", names.join(", ")),
            (_, total) => format!("{total} tasks ({})", names.join(", ")),
        }
    }

    /// Fits after "it is": `awaiting the Lock kv, held by task Task-2`.
    pub fn activity(&self, index: usize) -> String {
        match self.judged.event_loop.groups[index].kind {
            TaskWaitKind::Running if self.judged.blocked_for.is_some() => {
                "blocking the loop with a synchronous call".to_owned()
            }
            TaskWaitKind::Running => "running".to_owned(),
            TaskWaitKind::Ready => "ready to run".to_owned(),
            _ => format!("awaiting {}", self.awaited(index)),
        }
    }

    /// Such as `the Lock kv, held by task Task-2`.
    pub fn awaited(&self, index: usize) -> String {
        let group = &self.judged.event_loop.groups[index];
        let is_awaited = |other: &usize| group.awaited.contains(&(*other as u32));
        let others = self.judged.order.iter().copied().filter(is_awaited);
        let others = others.map(|other| match other == index && group.count == 1 {
            true => "this same task".to_owned(),
            false => self.who(other),
        });
        let others = match &others.collect::<Vec<_>>()[..] {
            [one, other] if group.kind == TaskWaitKind::Lock => format!("{one} or {other}"),
            [one, other] => format!("{one} and {other}"),
            others => some_of(others, 2),
        };
        let object = group.object.as_deref();
        let named = |class: &str, article: &str| match object {
            Some(name) => format!("the {class} `{name}`"),
            None => format!("{article} {class}"),
        };
        let holders = match (group.awaited.is_empty(), group.is_sure) {
            (true, _) if group.will_release => ", which no task is seen to hold".to_owned(),
            (true, _) => String::new(),
            (false, true) => format!(", held by {others}"),
            (false, false) => format!(", probably held by {others}"),
        };
        let tid = |owner: &Owner| match owner {
            Owner::Thread { tid, .. } => Some(format!("thread {tid}")),
            _ => None,
        };
        match (group.kind, object) {
            (TaskWaitKind::Tasks, _) if !group.awaited.is_empty() => others,
            (TaskWaitKind::Tasks, _) => "other tasks".to_owned(),
            (TaskWaitKind::Lock, _) => named("Lock", "a") + &holders,
            (TaskWaitKind::Semaphore, _) => named("Semaphore", "a") + &holders,
            (TaskWaitKind::Condition, _) => named("Condition", "a"),
            (TaskWaitKind::Event, _) => named("Event", "an"),
            (TaskWaitKind::Queue, _) => match queue_method(group) {
                Some("get" | "receive") => format!("an item from {}", named("queue", "a")),
                Some("put" | "send") => format!("room in {}", named("queue", "a")),
                Some("join") => format!("the last task_done of {}", named("queue", "a")),
                _ => named("queue", "a"),
            },
            (TaskWaitKind::Timer, _) => "a timer".to_owned(),
            (TaskWaitKind::Socket, Some(peer)) => format!("a socket to {peer}"),
            (TaskWaitKind::Socket, None) => "a socket".to_owned(),
            (TaskWaitKind::Pipe, _) => "a pipe".to_owned(),
            (TaskWaitKind::Clients, _) => "clients".to_owned(),
            (TaskWaitKind::Child, Some(pid)) => format!("the end of pid {pid}"),
            (TaskWaitKind::Child, None) => "the end of a child process".to_owned(),
            (TaskWaitKind::Executor, _) if group.threads.is_empty() => {
                "a call in a pool".to_owned()
            }
            (TaskWaitKind::Executor, _) => {
                let threads: Vec<_> = group.threads.iter().filter_map(tid).collect();
                format!("a call in the pool of {}", some_of(threads, 2))
            }
            (TaskWaitKind::Running | TaskWaitKind::Ready, _) => "its turn".to_owned(),
            (TaskWaitKind::Future, _) => "a future".to_owned(),
        }
    }

    fn in_site(&self, index: usize) -> String {
        let frames = &self.judged.event_loop.groups[index].frames;
        let focus = self.judged.tasks[index].focus;
        focus.map_or(String::new(), |focus| {
            format!(" in {}", self.frame_label(&frames[focus]))
        })
    }

    /// Such as `Task Task-3 waits in abort (engine.py:9) for the Lock kv, held by task Task-2.`
    fn sentence(&self, index: usize) -> String {
        let is_one = self.judged.event_loop.groups[index].count == 1;
        let verb = match (self.judged.tasks[index].state, is_one) {
            (ThreadState::Polling, true) => "wakes and waits again",
            (ThreadState::Polling, false) => "wake and wait again",
            (_, true) => "waits",
            (_, false) => "wait",
        };
        format!(
            "{} {verb}{} for {}.",
            capitalize(&self.who(index)),
            self.in_site(index),
            self.awaited(index)
        )
    }

    /// The stuck groups, each followed by those that it waits for. One that only awaits tasks is left out.
    fn stuck(&self) -> impl Iterator<Item = usize> {
        let judged = self.judged;
        let stuck = judged.order.iter().filter(|&&it| judged.tasks[it].is_stuck);
        let mut listed = Vec::new();
        for index in stuck.take(MAX_LISTED).flat_map(|&it| judged.chain(it)) {
            let group = &judged.event_loop.groups[index];
            let only_gathers = group.kind == TaskWaitKind::Tasks && !group.awaited.is_empty();
            if !listed.contains(&index) && !only_gathers {
                listed.push(index);
            }
        }
        listed.into_iter().take(MAX_LISTED)
    }

    /// Which tasks were needed, and why. `None` if none of them is stuck.
    pub(super) fn explanation(&self) -> Option<Paragraph> {
        let judged = self.judged;
        let in_cycle = |index| judged.cycle.iter().any(|(cycle, _)| cycle.contains(&index));
        let needed =
            (judged.order.iter().copied()).filter(|&it| judged.tasks[it].is_stuck || in_cycle(it));
        let step = |index: usize| {
            let reason = match &judged.tasks[index].serves {
                Some(name) => format!("The rule {name:?} says that it serves a request."),
                None if judged.event_loop.groups[index].is_main => {
                    "The loop runs until it is done.".to_owned()
                }
                None => "No idle task waits as it does.".to_owned(),
            };
            format!("{} {reason}", self.sentence(index))
        };
        let steps: Vec<_> = needed.take(MAX_LISTED).map(step).collect();
        (!steps.is_empty()).then(|| (format!("Needed, of the {}:", self.title()), steps))
    }

    fn of_cycle(&self) -> Option<FindingText> {
        let (judged, groups) = (self.judged, &self.judged.event_loop.groups);
        let (cycle, basis) = judged.cycle.as_ref()?;
        let is_sure = cycle.iter().all(|&index| groups[index].is_sure);
        let probably = if is_sure { "" } else { "probably " };
        let owner = self.words.who(self.thread);
        let summary = match cycle[..] {
            [one] if groups[one].awaited.len() > 1 => format!(
                "In the event loop of {owner}, {} tasks {probably}wait for each other.",
                (groups[one].awaited.iter())
                    .map(|&it| groups[it as usize].count as usize)
                    .sum::<usize>()
            ),
            [one] => format!(
                "In the event loop of {owner}, {} {probably}waits for itself.",
                self.who(one)
            ),
            [one, other] => format!(
                "In the event loop of {owner}, {} and {} {probably}wait for each other in a cycle.",
                self.who(one),
                self.who(other)
            ),
            _ => format!(
                "In the event loop of {owner}, {} tasks {probably}wait for each other in a cycle.",
                cycle.len()
            ),
        };
        let members = cycle.iter().take(MAX_LISTED);
        let mut waits: Vec<_> = members.map(|&index| self.sentence(index)).collect();
        let lasted = (judged.stuck_for())
            .map(|time| format!("No wait of the cycle ended in {}.", duration(time)));
        let mut evidence = Vec::new();
        if cycle.iter().any(|&it| judged.tasks[it].may_be_cancelled) {
            evidence.push("A timeout may yet cancel one of them.".to_owned());
        } else if *basis != Basis::Proven {
            evidence.push("Any task may release these, so the cycle is not proven.".to_owned());
        }
        let behind = (judged.groups().enumerate())
            .filter(|(index, (_, task))| task.is_stuck && !cycle.contains(index));
        let behind: usize = behind.map(|(_, (group, _))| group.count as usize).sum();
        waits.extend((behind > 0).then(|| format!("Also stuck: {}.", count(behind, "other task"))));
        let has = |kind| cycle.iter().any(|&index| groups[index].kind == kind);
        let hint = if has(TaskWaitKind::Semaphore) {
            "Give the permit back before awaiting what needs another."
        } else if has(TaskWaitKind::Tasks) && has(TaskWaitKind::Lock) {
            "Release the lock before awaiting a task that needs it."
        } else if has(TaskWaitKind::Tasks) {
            "Let only one of these tasks await the other."
        } else if cycle.len() == 1 {
            "An asyncio Lock is not reentrant, and the task took it further out in its own chain of awaits."
        } else {
            "Take these locks in the same order everywhere."
        };
        Some(FindingText {
            summary,
            evidence,
            measurements: Vec::from_iter(lasted),
            waits,
            hint: Some(hint.to_owned()),
        })
    }

    fn of_stuck(&self) -> Option<FindingText> {
        let (judged, groups) = (self.judged, &self.judged.event_loop.groups);
        let mut stuck = self.stuck();
        let first = stuck.next()?;
        let time = duration(judged.stuck_for()?);
        let served = judged.groups().filter(|(_, task)| task.is_stuck);
        let owner = self.words.who(self.thread);
        let lasted = match served.filter_map(|(_, task)| task.serves.as_deref()).next() {
            Some(what) => {
                format!("In the event loop of {owner}, {what} has made no progress for {time}.")
            }
            None => format!("In the event loop of {owner}, none of this has moved for {time}."),
        };
        let others = stuck.map(|index| self.sentence(index));
        let end = &groups[*judged.chain(first).last()?];
        let hint = match end.kind {
            TaskWaitKind::Lock | TaskWaitKind::Semaphore
                if end.will_release && end.awaited.is_empty() =>
            {
                Some(
                    "Look for a path that acquires it and does not release it, as on an exception or a cancellation.",
                )
            }
            TaskWaitKind::Queue if queue_method(end) == Some("join") => Some(
                "Look for a consumer that has ended, or for a path that takes an item and does not call task_done.",
            ),
            TaskWaitKind::Queue
            | TaskWaitKind::Event
            | TaskWaitKind::Condition
            | TaskWaitKind::Future => Some(
                "Look for the task that should end this wait. One that has raised an exception is no longer listed.",
            ),
            _ => None,
        };
        Some(FindingText {
            summary: self.sentence(first),
            evidence: Vec::new(),
            measurements: vec![lasted],
            waits: others.collect(),
            hint: hint.map(str::to_owned),
        })
    }

    /// What a main task that is not stuck does.
    fn of_main(&self) -> Option<String> {
        let mut groups = self.judged.groups();
        let main = groups.position(|(group, task)| group.is_main && !task.is_stuck)?;
        let mut chain = self.judged.chain(main).into_iter();
        Some(match chain.find(|&it| self.judged.tasks[it].has_advanced) {
            Some(index) => format!(
                "The variables of {} take new values{}.",
                self.who(index),
                self.in_site(index)
            ),
            None => self.sentence(main),
        })
    }

    fn of_blocked(&self) -> Option<String> {
        let time = duration(self.judged.blocked_for?);
        let mut groups = self.judged.event_loop.groups.iter();
        let running = groups.position(|group| group.kind == TaskWaitKind::Running);
        let caller = running.map_or("a callback".to_owned(), |index| self.who(index));
        let others = match self.total().saturating_sub(usize::from(running.is_some())) {
            0 => String::new(),
            others => format!(", so {} cannot run", count(others, "other task")),
        };
        Some(format!(
            "This synchronous call, in {caller}, has blocked its event loop for {time}{others}."
        ))
    }
}

/// Of tasks that wait for a queue. Its `join` waits one frame further in, for an Event.
fn queue_method(group: &TaskGroup) -> Option<&str> {
    let mut functions = group.frames.iter().map(|frame| &*frame.function);
    functions.find(|&function| function != "wait")
}
