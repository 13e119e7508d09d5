//! Whom a thread waits for when it sleeps in one of Python's own locks.

pub(crate) mod claims;
mod futures;
mod holdings;
mod queues;
mod threads;

use std::cell::Cell;
use std::sync::Arc;

use hangprobe_model::{SignalHandler, WaitKind};

use crate::{Frame, Object, Objects, RunningLoop, ThreadStack};
use claims::Claims;
pub use holdings::Holdings;

const LOCK: &str = "_thread.lock";
const RECURSIVE_LOCK: &str = "_thread.RLock";
const MAX_LIKELY_HOLDERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadWait {
    pub kind: WaitKind,
    /// A lock's address, or the name of the module that is being imported.
    pub object: Option<String>,
    /// What the code calls the lock.
    pub name: Option<String>,
    /// The function in which it has that name.
    pub named_in: Option<Arc<str>>,
    /// Any one of these ends the wait.
    pub holders: Vec<Holder>,
    /// Where no holder is sure: those whose frames suggest that they have the lock.
    pub likely_holders: Vec<u32>,
    /// The future has not been started.
    pub is_queued: bool,
    /// The lock is held by this task of the thread's own event loop.
    pub holding_task: Option<String>,
}

/// Ids are those of the process's own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Thread(u32),
    /// A thread that the process no longer has. Its id is known while its `Thread` object lives.
    Gone(Option<u32>),
}

impl ThreadWait {
    fn new(kind: WaitKind, holders: impl IntoIterator<Item = Holder>) -> Self {
        Self {
            kind,
            object: None,
            name: None,
            named_in: None,
            holders: holders.into_iter().collect(),
            likely_holders: Vec::new(),
            is_queued: false,
            holding_task: None,
        }
    }
}

/// A thread that sleeps on a futex.
struct Sleeper<'a, 'h> {
    objects: &'a Objects<'a>,
    tid: u32,
    /// Innermost first, and never empty.
    frames: Vec<Frame<'a>>,
    futex: u64,
    /// From 3.13: the address of what the thread is parked on, if it is in the parking lot.
    parked_on: Option<u64>,
    own_loop: Option<RunningLoop<'a>>,
    holdings: &'a dyn Fn() -> &'h Holdings,
}

impl<'a> Objects<'a> {
    /// `None` for a wait that is not for a lock or for another thread's work, as those of conditions and events are not.
    /// `holdings` is called only if the answer needs it. For `uvloop`, see [`running_loop`](Self::running_loop).
    pub fn thread_wait<'h>(
        &self,
        stack: &ThreadStack,
        futex: u64,
        uvloop: Option<usize>,
        holdings: &dyn Fn() -> &'h Holdings,
    ) -> Option<ThreadWait> {
        let frames: Vec<_> = self.frames(stack).collect();
        frames.first()?;
        // A parked thread sleeps on the semaphore in its `wait_entry`, which follows the address.
        let parked_on = (self.version.0 >= 13)
            .then(|| self.read(|heap| heap.memory.word(futex.wrapping_sub(8))))
            .flatten();
        let has_moved = Cell::new(false);
        let holdings = &|| {
            let holdings = holdings();
            has_moved.set(!holdings.agrees_with(stack));
            holdings
        };
        let sleeper = Sleeper {
            objects: self,
            tid: stack.tid,
            frames,
            futex,
            parked_on,
            own_loop: self.running_loop(stack, uvloop),
            holdings,
        };
        let wait = sleeper.wait();
        // A thread that has one of these does not wait for it, so it has just got it.
        let has_got_it = |wait: &ThreadWait| {
            matches!(wait.kind, WaitKind::PythonRLock | WaitKind::ImportLock)
                && wait.holders == [Holder::Thread(stack.tid)]
        };
        wait.filter(|wait| !self.is_spent() && !has_moved.get() && !has_got_it(wait))
    }

    /// The innermost handler of a signal that the thread is in. It is told by its arguments: a signal's number, and the
    /// frame of its own caller.
    pub fn signal_handler(&self, stack: &ThreadStack) -> Option<SignalHandler> {
        const DEPTH: usize = 64;
        let frames: Vec<_> = self.frames(stack).take(DEPTH).collect();
        frames.windows(2).find_map(|pair| {
            let arguments = pair[0].locals().into_iter().take(3).flat_map(|(_, value)| {
                let gathered = value.of_type("tuple").and_then(|tuple| tuple.elements(2));
                gathered.unwrap_or(vec![value])
            });
            let arguments: Vec<_> = arguments.collect();
            let is_caller = |two: &&[Object]| two[1].frame_address() == Some(pair[1].address);
            let number = arguments.windows(2).find(is_caller)?[0].int()?;
            (1..=64).contains(&number).then(|| SignalHandler {
                function: pair[0].function().into(),
                signal: number as u8,
            })
        })
    }
}

impl<'a> Sleeper<'a, '_> {
    fn wait(&self) -> Option<ThreadWait> {
        let (innermost, lock) = (&self.frames[0], self.lock());
        if innermost.is("threading.py", "wait") && lock == innermost.local("waiter") {
            return self.future();
        }
        if innermost.is_in("threading.py")
            && let Some(threads) = self.joined(lock)
        {
            return Some(ThreadWait::new(
                WaitKind::Join,
                threads.into_iter().map(Holder::Thread),
            ));
        }
        let Some(lock) = lock else {
            return self.interpreters_import_lock();
        };
        if let Some(module_lock) = innermost.local("self")
            && module_lock.is_instance("_ModuleLock")
            && module_lock.attribute("wakeup") == Some(lock)
        {
            let owner = module_lock.attribute("owner")?.int()?.try_into().ok()?;
            return Some(ThreadWait {
                object: module_lock.attribute("name").and_then(Object::string),
                ..ThreadWait::new(WaitKind::ImportLock, self.objects.holder(owner))
            });
        }
        let wait = if lock.is_instance(RECURSIVE_LOCK) {
            // In every version the owner follows the lock itself.
            ThreadWait::new(WaitKind::PythonRLock, self.objects.holder(lock.word(8)?))
        } else {
            self.plain_lock(lock)
        };
        let (name, frame) = claims::name_of(lock, self.frames.iter().cloned()).unzip();
        Some(ThreadWait {
            object: Some(format!("{:#x}", lock.address())),
            name,
            named_in: frame.map(|it| it.qualified_name().unwrap_or_else(|| it.function().into())),
            ..wait
        })
    }

    /// The lock that the futex belongs to. A lock either is a `PyMutex`, or points to a semaphore.
    fn lock(&self) -> Option<Object<'a>> {
        let is_lock = |it: &Object| it.is_instance(LOCK) || it.is_instance(RECURSIVE_LOCK);
        let mut operands = self.frames[0].operands().filter(is_lock);
        operands
            .find(|lock| Some(lock.body()) == self.parked_on || lock.word(0) == Some(self.futex))
    }

    fn plain_lock(&self, lock: Object) -> ThreadWait {
        let holdings = (self.holdings)();
        let is_self = |tid| tid == self.tid;
        let found = (holdings.locks).holders(lock.address(), is_self, MAX_LIKELY_HOLDERS);
        let mut wait = ThreadWait::new(WaitKind::PythonLock, []);
        // A holder that calls `acquire` by hand may be waiting for a signal from code that has yet to run.
        let may_await_signal = found.all == [self.tid] && self.frames[0].mentions("acquire");
        if found.is_sure && holdings.is_whole && !may_await_signal {
            wait.holders
                .extend(found.all.into_iter().map(Holder::Thread));
        } else if !found.all.is_empty() {
            wait.likely_holders = found.all;
        } else if holdings.is_whole {
            // A task that awaits inside `with lock:` can go on only in this thread.
            wait.holding_task = self.holding_task(lock);
            (wait.holders).extend(wait.holding_task.as_ref().map(|_| Holder::Thread(self.tid)));
        }
        wait
    }

    fn holding_task(&self, lock: Object) -> Option<String> {
        let tasks = self.own_loop.as_ref()?.coroutines()?;
        let mut claims = Claims::default();
        for (index, task) in tasks.iter().enumerate() {
            claims.add(index, task.frames.iter().cloned());
        }
        let found = claims.holders(lock.address(), |index| tasks[index].is_running, 1);
        found.is_sure.then(|| tasks[found.all[0]].name())
    }

    fn interpreters_import_lock(&self) -> Option<ThreadWait> {
        let (objects, innermost) = (self.objects, &self.frames[0]);
        let holder = if let Some(field) = objects.layout.interpreter.import_lock {
            let interpreters = objects.read(|heap| objects.runtime.interpreters(heap))?;
            let word = |address| objects.read(|heap| heap.memory.word(address));
            let mut locks = (interpreters.into_iter()).map(|interpreter| interpreter + field);
            let lock = locks
                .find(|&lock| Some(lock) == self.parked_on || word(lock) == Some(self.futex))?;
            objects.holder(word(lock + 8)?)?
        } else {
            // It is a static variable. These functions block on nothing else.
            let takes_it = innermost.file().contains("importlib")
                && matches!(innermost.function(), "_get_module_lock" | "__enter__")
                && innermost.mentions("acquire_lock");
            match takes_it.then(|| &(self.holdings)().importers[..])? {
                &[importer] if importer != self.tid => Holder::Thread(importer),
                _ => return None,
            }
        };
        Some(ThreadWait::new(WaitKind::ImportLock, [holder]))
    }
}
