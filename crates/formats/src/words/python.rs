//! Python's own locks and futures, and an interpreter that is shutting down.

use hangprobe_model::{
    Basis, ExitStage, Owner, PythonExit, PythonExitStage, PythonWait, ThreadId, Wait, WaitKind,
};

use super::Words;
use crate::labels::{self, count, some_of};

const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

impl<'a> Words<'a> {
    /// What was last read of the thread's wait in the place where it mostly was. It may have no sure owner.
    fn python_wait(&self, thread: ThreadId) -> Option<(&'a Wait, &'a PythonWait)> {
        let stack = self.summary(thread)?.stack;
        let history = self.recording[thread].history.iter().rev();
        let mut samples = history.filter(|it| it.stack == stack);
        samples.find_map(|it| it.python_wait())
    }

    /// In the user's own function, the name that a library has for its lock may be that of another.
    fn lock_name(&self, thread: ThreadId) -> Option<String> {
        let (_, details) = self.python_wait(thread)?;
        let name = details.name.as_deref()?;
        let focus = (self.summary(thread)?.focus).and_then(|focus| self.frame(thread, focus));
        let shown = focus.map(|frame| labels::qualified_function(&self.recording.catalog, frame));
        Some(match details.named_in.as_deref() {
            Some(function) if shown.as_deref() != Some(function) => {
                format!("`{name}` of {}", labels::python_name(function))
            }
            _ => format!("`{name}`"),
        })
    }

    /// Such as ``the Lock `self.lock` ``. `None` for a wait that is not Python's.
    pub(super) fn python_object(&self, thread: ThreadId, wait: &Wait) -> Option<String> {
        let name = self.lock_name(thread);
        let lock = |class: &str| match (name, wait.object.as_deref()) {
            (Some(name), _) => format!("the {class} {name}"),
            (None, address) => format!("{class} {}", address.unwrap_or_default()),
        };
        Some(match (wait.kind, wait.object.as_deref()) {
            (WaitKind::PythonLock, _) => lock("Lock"),
            (WaitKind::PythonRLock, _) => lock("RLock"),
            (WaitKind::ImportLock, Some(module)) => format!("the import lock of {module}"),
            (WaitKind::ImportLock, None) => "the interpreter's import lock".to_owned(),
            (WaitKind::Future, _) => "a future".to_owned(),
            _ => return None,
        })
    }

    /// Fits after "waits for". `owner` is what the owner that tells the most is called.
    pub(super) fn python_awaited(
        &self,
        thread: ThreadId,
        wait: &Wait,
        owner: &str,
    ) -> Option<String> {
        let object = self.python_object(thread, wait)?;
        let details = self.python_wait(thread).map(|(_, details)| details);
        let is_queued = details.is_some_and(|it| it.is_queued);
        let others = match wait.owners.len() {
            0 | 1 => String::new(),
            all => format!(" and {}", count(all - 1, "other worker")),
        };
        let text = match details.and_then(|it| it.holding_task.as_ref()) {
            Some(task) => {
                format!("{object}, held across an await by task {task} of its own event loop")
            }
            _ if wait.kind != WaitKind::Future => format!("{object}, held by {owner}"),
            _ if is_queued => format!("{object} that is queued behind the work of {owner}{others}"),
            _ if others.is_empty() => format!("{object}, to be run by {owner}"),
            _ => format!("futures, to be run by {owner}{others}"),
        };
        Some(match details.and_then(|it| it.handler.as_ref()) {
            Some(handler) => format!(
                "{text}, inside the {} handler {}",
                signal(handler.signal),
                handler.function
            ),
            None => text,
        })
    }

    /// For a wait that the graph did not follow, since it has a timeout, keeps ending, or has no sure holder.
    pub(super) fn evidence_of_python_wait(&self, thread: ThreadId) -> Option<String> {
        let summary = self.summary(thread).filter(|it| it.owned.is_none())?;
        let waits = match summary.has_timeout() {
            true => "It waits, with a timeout, for",
            false => "It waits for",
        };
        let (wait, details) = self.python_wait(thread)?;
        let names = |owners: &[Owner]| {
            let names = owners
                .iter()
                .filter_map(|it| self.thread_at_site(thread, it));
            Some(some_of(names.collect::<Vec<_>>(), 2)).filter(|names| !names.is_empty())
        };
        let object = self.python_object(thread, wait);
        // The words for a future count its other workers.
        let named = match (wait.kind, &wait.owners[..]) {
            (WaitKind::Future, [first, ..]) => std::slice::from_ref(first),
            (_, owners) => owners,
        };
        Some(
            match (names(named), names(&details.likely_holders), object) {
                (Some(owner), _, None) => format!("{waits} the end of {owner}."),
                (Some(owner), ..) => {
                    format!("{waits} {}.", self.python_awaited(thread, wait, &owner)?)
                }
                (None, Some(likely), Some(object)) => {
                    format!(
                        "It wants {object}, which any thread may release. It is probably held, or to be released, by {likely}."
                    )
                }
                (None, None, Some(object)) if wait.kind == WaitKind::PythonLock => {
                    format!("It wants {object}, and no thread is in a `with` block of that.")
                }
                _ => return None,
            },
        )
    }

    /// Such as `thread 7 (loader) in fill (cache.py:12)`.
    fn thread_at_site(&self, waiter: ThreadId, owner: &Owner) -> Option<String> {
        let &Owner::Thread { tid, .. } = owner else {
            return None;
        };
        let mut threads = self.recording.process_of(waiter).live_threads.iter();
        let &thread = threads.find(|&&it| self.recording[it].info.tid == Some(tid))?;
        let site = self.site(thread).map(|site| format!(" in {site}"));
        Some(self.who(thread) + &site.unwrap_or_default())
    }

    /// For a cycle that has these members.
    pub(super) fn python_cycle_advice(&self, members: &[ThreadId]) -> Option<&'static str> {
        let waits: Vec<_> = (members.iter())
            .filter_map(|&thread| self.python_wait(thread))
            .collect();
        let has = |kind| waits.iter().any(|(wait, _)| wait.kind == kind);
        let any = |is_so: fn(&PythonWait) -> bool| waits.iter().any(|(_, details)| is_so(details));
        let runs_loop = |&thread: &ThreadId| self.event_loop(thread).is_some();
        Some(if any(|it| it.handler.is_some()) {
            "A signal handler runs in the middle of the main thread's code. Let it only set a flag, or put to a queue.SimpleQueue."
        } else if any(|it| it.holding_task.is_some()) {
            "Do not await while holding a threading.Lock. Use an asyncio.Lock."
        } else if any(|it| it.is_queued) {
            "A pool's task must not wait for another task of the same pool. Give those a pool of their own."
        } else if has(WaitKind::Future) && members.len() == 1 && members.iter().all(runs_loop) {
            "The loop cannot run the coroutine while its own thread waits for it. Await the coroutine instead."
        } else if has(WaitKind::ImportLock) {
            "Do not wait for another thread while a module is being imported. Move that code into a function."
        } else if has(WaitKind::Future) && (has(WaitKind::PythonLock) || has(WaitKind::PythonRLock))
        {
            "Release the lock before waiting for the future."
        } else if has(WaitKind::Future) {
            "Let only one of these wait for the other's result."
        } else if has(WaitKind::PythonLock) && members.len() == 1 {
            "A Lock is not reentrant, and this thread took it further out in its own stack. An RLock is."
        } else {
            return None;
        })
    }

    fn python_exit(&self, thread: ThreadId) -> Option<&'a PythonExit> {
        self.recording[thread]
            .latest()?
            .python
            .as_ref()?
            .exit
            .as_ref()
    }

    /// Fits before "holds it up", where the interpreter says more than the stack.
    pub(super) fn holder_of_python_exit(&self, thread: ThreadId) -> Option<String> {
        let summary = self.summary(thread)?;
        let next = self.diagnosis[thread].next;
        match (&self.python_exit(thread)?.stage, next) {
            (PythonExitStage::Threads, Some((other, Basis::Proven))) if summary.owned.is_some() => {
                Some(format!("{}, which is not a daemon,", self.who(other)))
            }
            (PythonExitStage::Handlers(Some(handler)), _)
                if summary
                    .details
                    .exit
                    .is_none_or(|exit| exit.stage == ExitStage::Handler) =>
            {
                Some(format!(
                    "the atexit handler {}",
                    self.python_frame_label(handler)
                ))
            }
            _ if summary.details.exit.is_some() => None,
            (PythonExitStage::Threads, _) => Some("a thread that is not a daemon".to_owned()),
            (PythonExitStage::Handlers(_), _) => Some("an atexit handler".to_owned()),
            (PythonExitStage::Finalizing, _) => {
                Some("an object's or a module's clean-up".to_owned())
            }
        }
    }

    /// Fits after "is exiting": ` after an uncaught KeyError in load (job.py:12)`.
    pub(super) fn after_exception(&self, thread: ThreadId) -> Option<String> {
        let exception = self.python_exit(thread)?.exception.as_ref()?;
        let site =
            (exception.raised_in.as_ref()).map(|it| format!(" in {}", self.python_frame_label(it)));
        Some(format!(
            " after an uncaught {}{}",
            exception.type_name,
            site.unwrap_or_default()
        ))
    }

    pub(super) fn of_freed_exception(&self, thread: ThreadId) -> Option<&'static str> {
        let exit = self.python_exit(thread)?;
        (exit.stage == PythonExitStage::Finalizing && exit.exception.is_none()).then_some(
            "Python has already freed any uncaught exception: look for a traceback in its output.",
        )
    }
}

fn signal(number: u8) -> String {
    let name = SIGNALS.get(usize::from(number).wrapping_sub(1));
    name.map_or(format!("signal {number}"), |name| format!("SIG{name}"))
}
