//! asyncio's tasks: which a loop has, where each is, and what it awaits.

mod awaits;
mod fields;
mod registry;
mod timeouts;

use std::hash::{BuildHasher, Hash, Hasher};

use hangprobe_model::TaskWaitKind;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};

use crate::waits::claims::{self, Claims};
use crate::{Frame, Holdings, Object, Objects, ThreadStack, variables};
use fields::TaskFields;

/// The rest are only counted.
pub(crate) const MAX_TASKS: usize = 100_000;
/// These bound the work, whatever the tasks hold.
const READS_FOR_LIST: u64 = 1 << 22;
const READS_PER_TASK: u64 = 1 << 11;
/// Of all the links from a task to the holders of its lock or semaphore.
const MAX_HOLDER_LINKS: usize = 1 << 21;
const MAX_HASHED_LOCALS: usize = 32;

const UVLOOP: &str = "uvloop.loop.Loop";

/// The event loop that a thread is in.
pub struct RunningLoop<'a> {
    object: Object<'a>,
    /// The thread's frames inside the loop, innermost first.
    inside: Vec<Frame<'a>>,
    /// What the loop was started with. The task that it runs until complete is among these, or that task's coroutine.
    arguments: Vec<Object<'a>>,
}

pub struct TaskList<'a> {
    pub tasks: Vec<Task<'a>>,
    /// All the loop's tasks were read.
    pub is_whole: bool,
}

pub struct Task<'a> {
    object: Object<'a>,
    name: Option<Object<'a>>,
    /// The future that it is suspended on.
    future: Option<Object<'a>>,
    /// Innermost first.
    pub frames: Vec<Frame<'a>>,
    pub is_running: bool,
    /// The loop runs until this task is done.
    pub is_main: bool,
    pub kind: TaskWaitKind,
    /// The lock, queue or event.
    primitive: Option<Object<'a>>,
    /// A socket's peer, or a child's pid.
    pub peer: Option<String>,
    /// The tasks that it awaits or that hold its lock, by their index in the list.
    pub awaited: Vec<usize>,
    /// The threads that run what it awaits, by their ids in the process's own namespace.
    pub threads: Vec<u32>,
    /// Nothing but those can end the wait.
    pub is_sure: bool,
    /// It will release the lock or semaphore that it waits for, which is thus no signal.
    pub will_release: bool,
    pub has_timeout: bool,
}

impl<'a> Objects<'a> {
    /// uvloop has no Python frames, so only the native stack shows it. `uvloop` is the number of Python frames that lie
    /// inside its outermost frame.
    pub fn running_loop<'o>(
        &'o self,
        stack: &'o ThreadStack,
        uvloop: Option<usize>,
    ) -> Option<RunningLoop<'o>> {
        let mut frames: Vec<_> = self.frames(stack).collect();
        let (index, object, arguments) = match uvloop {
            Some(index) => {
                let arguments: Vec<_> = frames.get(index)?.operands().collect();
                let object = *arguments.iter().find(|it| it.is_instance(UVLOOP))?;
                (index, object, arguments)
            }
            None => {
                let index = frames.iter().position(|it| it.function() == "_run_once")?;
                let object = frames[index].local("self")?.of_type("BaseEventLoop")?;
                let mut callers = frames[index..].iter();
                let start = callers.find(|frame| frame.function() == "run_until_complete");
                let future = start.and_then(|frame| frame.local("future"));
                (index, object, Vec::from_iter(future))
            }
        };
        frames.truncate(index);
        // Unless it runs a handle, the standard loop is in its selector.
        if uvloop.is_none() && frames.pop().is_none_or(|frame| frame.function() != "_run") {
            frames.clear();
        }
        Some(RunningLoop {
            object,
            inside: frames,
            arguments,
        })
    }
}

impl<'a> RunningLoop<'a> {
    pub fn is_uvloop(&self) -> bool {
        self.object.is_instance(UVLOOP)
    }

    /// Whether the thread runs a task or a callback, and so no other.
    pub fn is_in_callback(&self) -> bool {
        !self.inside.is_empty()
    }

    /// The tasks that are not done. `holdings` is called only if one awaits a thread.
    pub fn tasks<'h>(&self, holdings: &dyn Fn() -> &'h Holdings) -> Option<TaskList<'a>> {
        let objects = self.object.objects;
        let (mut tasks, is_whole) = self.read_tasks()?;
        let places: FxHashMap<_, _> = (tasks.iter().enumerate())
            .map(|(index, task)| (task.object, index))
            .collect();
        for task in &mut tasks {
            task.read_wait(&places, holdings);
        }
        find_holders(&mut tasks);
        timeouts::mark(&mut tasks, self.object);
        let is_whole = is_whole && !objects.is_spent();
        // One that was not read may be the holder, or may end the wait.
        tasks.iter_mut().for_each(|task| task.is_sure &= is_whole);
        Some(TaskList { tasks, is_whole })
    }

    /// The same, without what each awaits.
    pub(crate) fn coroutines(&self) -> Option<Vec<Task<'a>>> {
        let (tasks, is_whole) = self.read_tasks()?;
        is_whole.then_some(tasks)
    }

    fn read_tasks(&self) -> Option<(Vec<Task<'a>>, bool)> {
        let objects = self.object.objects;
        objects.allow_reads(READS_FOR_LIST);
        let (mut all, mut is_whole) = registry::all_tasks(objects)?;
        is_whole &= !objects.is_spent();
        objects.allow_reads(READS_FOR_LIST + READS_PER_TASK * all.len() as u64);
        let fields = TaskFields::find(&all);
        // The main task must not fall beyond the limit.
        let given = self.arguments.iter().filter(|&&it| fields::is_task(it));
        let given: Vec<_> = given.filter(|it| !all.contains(it)).copied().collect();
        all.extend(given.into_iter().filter(|_| !is_whole));
        let mut tasks = Vec::new();
        for object in all {
            match self.read_task(object, fields) {
                Some(task) => tasks.extend(task),
                None => is_whole = false,
            }
        }
        Some((tasks, is_whole))
    }

    /// The inner `None` is for a task that is done, or another loop's.
    fn read_task(
        &self,
        object: Object<'a>,
        fields: Option<TaskFields>,
    ) -> Option<Option<Task<'a>>> {
        let parts = fields::parts(object, fields)?;
        let first = parts.coroutine.generator_frame();
        let is_done = match parts.coroutine.is_generator() {
            true => first.is_none(),
            false => parts.future.is_none(),
        };
        if parts.event_loop != self.object || is_done {
            return Some(None);
        }
        let running = first.and_then(|first| {
            (self.inside.iter()).position(|frame| frame.address == first.address)
        });
        Some(Some(Task {
            object,
            name: parts.name,
            future: parts.future,
            frames: match running {
                Some(outermost) => self.inside[..=outermost].to_vec(),
                None => parts.coroutine.await_chain()?,
            },
            is_running: running.is_some(),
            is_main: self.arguments.contains(&object) || self.arguments.contains(&parts.coroutine),
            kind: TaskWaitKind::Future,
            primitive: None,
            peer: None,
            awaited: Vec::new(),
            threads: Vec::new(),
            is_sure: false,
            will_release: false,
            has_timeout: false,
        }))
    }

    /// Whether this is the `concurrent.futures.Future` of a coroutine that was handed to this loop.
    pub(crate) fn must_run(&self, future: Object) -> bool {
        const MAX_READY: usize = 4096;
        let callbacks = future.attribute("_done_callbacks");
        let callbacks = callbacks.and_then(|list| list.elements(16));
        if (callbacks.into_iter().flatten())
            .any(|it| it.captured("source_loop") == Some(self.object))
        {
            return true;
        }
        // Until the loop has made a task of it, a callback that knows the future is in its queue.
        let queues: Vec<_> = match self.object.attribute("_ready") {
            Some(ready) => vec![ready],
            None => self.object.fields().map(|(_, field)| field).collect(),
        };
        let queues = (queues.into_iter()).filter_map(|it| it.of_type("collections.deque"));
        let handles = queues.flat_map(|queue| queue.elements(MAX_READY).unwrap_or_default());
        handles.flat_map(Object::fields).any(|(_, callback)| {
            callback.captured("future") == Some(future)
                && callback.captured("coro").is_some()
                && callback.captured("loop") == Some(self.object)
        })
    }
}

impl Task<'_> {
    /// Tells it from other tasks, and from a later one at the same address.
    pub fn identity(&self) -> u64 {
        FxBuildHasher.hash_one((self.object, self.name()))
    }

    pub fn name(&self) -> String {
        // From 3.12 a task that was given no name keeps only its number.
        let numbered = || Some(format!("Task-{}", self.name?.int()?));
        (self.name.and_then(Object::string).or_else(numbered)).unwrap_or_else(|| "Task".to_owned())
    }

    /// What its code calls the lock, queue or event that it awaits.
    pub fn name_of_awaited(&self) -> Option<String> {
        Some(claims::name_of(self.primitive?, self.frames.iter().cloned())?.0)
    }

    /// A hash of its frames' code and instructions.
    pub fn place(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for frame in &self.frames {
            (frame.code_address, frame.offset).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Stays the same while the task does not run. It nearly always changes when the task does.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (self.place(), self.future, self.name).hash(&mut hasher);
        for frame in &self.frames {
            let count = usize::try_from(frame.code.header.local_count).unwrap_or(0);
            let start = frame.address + frame.objects.layout.frame.locals;
            frame.objects.read(|heap| {
                let length = count.min(MAX_HASHED_LOCALS) * 8;
                heap.memory.visit(start, length, |part| hasher.write(part))
            });
        }
        hasher.finish()
    }

    /// A hash of the values of the variables in those frames whose file `is_wanted`. Floats are left out.
    pub fn hash_variables(&self, mut is_wanted: impl FnMut(&str) -> bool) -> u64 {
        let frames = self.frames.iter().filter(|frame| is_wanted(frame.file()));
        let frames = frames.map(|frame| (frame.address, &*frame.code));
        let mut hasher = FxHasher::default();
        (self.object.objects)
            .read(|heap| Ok(variables::hash(heap, frames, false)))
            .hash(&mut hasher);
        hasher.finish()
    }
}

fn find_holders(tasks: &mut [Task]) {
    use TaskWaitKind::{Lock, Semaphore};
    let locks: Vec<_> = (tasks.iter())
        .map(|task| {
            task.primitive
                .filter(|_| matches!(task.kind, Lock | Semaphore))
        })
        .collect();
    let Some(limit) = MAX_HOLDER_LINKS.checked_div(locks.iter().flatten().count()) else {
        return;
    };
    let mut claims = Claims::default();
    for (index, task) in tasks.iter().enumerate() {
        claims.add(index, task.frames.iter().cloned());
    }
    let mut by_lock = FxHashMap::default();
    for (index, task) in tasks.iter_mut().enumerate() {
        let Some(lock) = locks[index] else { continue };
        let found = by_lock.entry(lock).or_insert_with(|| {
            let waits = |other: usize| locks[other] == Some(lock);
            claims.holders(lock.address(), waits, limit)
        });
        if found.all.len() >= limit {
            continue;
        }
        task.awaited.clone_from(&found.all);
        let is_entering = task.frames.iter().any(|it| it.function() == "__aenter__");
        // A holder that calls `acquire` by hand may be waiting for a signal from code that has yet to run.
        let may_await_signal = found.all == [index] && !is_entering;
        // A semaphore does not tell how many permits are out.
        task.is_sure = found.is_sure && task.kind == Lock && !may_await_signal;
        task.will_release = is_entering || claims.is_sole_releaser(lock.address(), index);
    }
}
