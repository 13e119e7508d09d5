//! Who holds a lock that records no owner. This serves both threads and tasks.
//!
//! One that is inside `with lock:` holds it, unless the lock was released by hand, which anyone may do. So the claim
//! is sure only while no code on any stack could do that.

use rustc_hash::FxHashMap;

use crate::{Frame, Object};

/// By the lock's address. `T` is a thread or a task.
pub(crate) struct Claims<T>(FxHashMap<u64, Claimants<T>>);

struct Claimants<T> {
    /// In a `with` block of the lock.
    inside: Vec<T>,
    /// In a function that can get at the lock and calls some `release`.
    releasers: Vec<T>,
    /// Those of them whose function can get at no other lock.
    sole_releasers: Vec<T>,
}

pub(crate) struct Holders<T> {
    pub all: Vec<T>,
    /// The lock is with these, and with no other.
    pub is_sure: bool,
}

impl<T> Default for Claims<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy + Ord> Claims<T> {
    /// `frames` are all of one thread or task, innermost first. They must be added in the order of `who`.
    pub fn add<'a>(&mut self, who: T, frames: impl Iterator<Item = Frame<'a>>) {
        let (mut given_up, mut released) = (Vec::new(), Vec::new());
        for frame in frames {
            if is_lock_code(&frame) {
                // A condition's `wait` lets go of the lock, and takes it again before it returns.
                let condition = (frame.function() == "wait").then(|| frame.local("self"));
                given_up.extend(condition.flatten().map(lock_behind));
            }
            let own = released_by(&frame);
            own.iter()
                .for_each(|&lock| push(&mut self.of(lock).releasers, who));
            if let Some(&only) = own
                .first()
                .filter(|&first| own.iter().all(|it| it == first))
            {
                push(&mut self.of(only).sole_releasers, who);
            }
            released.extend(own);
            let managers = frame.contexts();
            for &manager in &managers {
                released.extend(lent_by(manager));
            }
            for lock in managers.into_iter().map(lock_behind) {
                if !given_up.contains(&lock) && !released.contains(&lock) {
                    push(&mut self.of(lock).inside, who);
                }
            }
        }
    }

    fn of(&mut self, lock: Object) -> &mut Claimants<T> {
        self.0.entry(lock.address()).or_insert_with(|| Claimants {
            inside: Vec::new(),
            releasers: Vec::new(),
            sole_releasers: Vec::new(),
        })
    }

    /// A consumer takes one semaphore and releases another, and so is not such.
    pub fn is_sole_releaser(&self, lock: u64, who: T) -> bool {
        (self.0.get(&lock)).is_some_and(|found| found.sole_releasers.binary_search(&who).is_ok())
    }

    /// `waits` tells those that wait for this lock, and so will release nothing until they have it. At most `limit` of
    /// each kind are given.
    pub fn holders(&self, lock: u64, waits: impl Fn(T) -> bool, limit: usize) -> Holders<T> {
        let Some(Claimants {
            inside, releasers, ..
        }) = self.0.get(&lock)
        else {
            return Holders {
                all: Vec::new(),
                is_sure: false,
            };
        };
        let mut all: Vec<_> = inside.iter().copied().take(limit).collect();
        let others = (releasers.iter().copied())
            .filter(|&who| !waits(who) && inside.binary_search(&who).is_err());
        let others: Vec<_> = others.take(limit).collect();
        let is_sure = inside.len() == 1 && others.is_empty();
        all.extend(others);
        Holders { all, is_sure }
    }
}

fn push<T: PartialEq>(list: &mut Vec<T>, who: T) {
    if list.last() != Some(&who) {
        list.push(who);
    }
}

/// Whether the frame is one of the standard library's own locks, conditions or events.
pub(crate) fn is_lock_code(frame: &Frame) -> bool {
    frame.is_in("asyncio/locks.py")
        || frame.is_in("threading.py") && !matches!(frame.function(), "run" | "_bootstrap_inner")
}

/// A condition stands for its lock.
pub(crate) fn lock_behind(object: Object) -> Object {
    (object.of_type("Condition"))
        .and_then(|condition| condition.attribute("_lock"))
        .unwrap_or(object)
}

/// The locks that a manager may have let go of for the time of its block, as in `with unlocked(lock):`.
fn lent_by(manager: Object<'_>) -> Vec<Object<'_>> {
    if let Some(frame) = manager.attribute("gen").and_then(Object::generator_frame) {
        return released_by(&frame);
    }
    if lock_behind(manager) != manager {
        return Vec::new();
    }
    let attributes = manager.attributes().into_iter();
    attributes.map(|(_, value)| lock_behind(value)).collect()
}

/// The locks that the frame's code might release by hand.
pub(crate) fn released_by<'a>(frame: &Frame<'a>) -> Vec<Object<'a>> {
    if frame.is("threading.py", "run") {
        // A timer may have been given `lock.release` to call.
        let function = frame.local("self").and_then(|it| it.attribute("function"));
        return Vec::from_iter(function.and_then(Object::receiver).map(lock_behind));
    }
    let names = [
        "release",
        "release_lock",
        "_release_save",
        "__exit__",
        "__aexit__",
    ];
    if is_lock_code(frame) || !names.iter().any(|name| frame.mentions(name)) {
        return Vec::new();
    }
    let objects = frame.reachable().into_iter();
    let locks = objects.map(|(_, object)| lock_behind(object));
    let types = ["_thread.lock", "Lock", "Semaphore"];
    locks
        .filter(|lock| types.iter().any(|name| lock.is_instance(name)))
        .collect()
}

/// What the innermost code outside the locks' own calls `object`, such as `self.lock`, and that code's frame.
pub(crate) fn name_of<'a>(
    object: Object<'a>,
    frames: impl Iterator<Item = Frame<'a>>,
) -> Option<(String, Frame<'a>)> {
    let is_library = |frame: &Frame| {
        is_lock_code(frame) || frame.is_in("asyncio/queues.py") || frame.is_in("contextlib.py")
    };
    let mut callers = frames.filter(|frame| !is_library(frame)).take(2);
    callers.find_map(|frame| {
        let mut reachable = frame.reachable().into_iter();
        let found = reachable.find(|&(_, other)| other == object || lock_behind(other) == object);
        Some((found?.0, frame))
    })
}
