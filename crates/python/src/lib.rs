//! Reads CPython's frames, threads and GIL from outside, and puts the frames in their place among the native ones.
//!
//! It takes two steps. While a thread is still, [`Interpreter::read_thread`] copies all that its frames depend on,
//! as a rule in one system call. Later, and with no further look at the target, a [`StackMerger`] works out the lines and
//! merges the two stacks.
//!
//! [`Objects`] reads variables, modules and attributes, and from those the owners of locks and asyncio's tasks.

#![forbid(unsafe_code)]
// An `Object` is hashed by its address, which the caches that it refers to cannot change.
#![allow(clippy::mutable_key_type)]

mod asyncio;
mod chain;
mod code;
mod dict;
mod exit;
mod frames;
mod gil;
mod interpreter;
mod layout;
mod lines;
mod merge;
mod names;
mod objects;
mod placement;
mod plumbing;
mod read_cache;
mod reader;
mod threads;
mod variables;
mod version;
mod waits;

pub use asyncio::{RunningLoop, Task, TaskList};
pub use frames::Fingerprint;
pub use gil::GilRole;
pub use interpreter::{Interpreter, ThreadStack};
pub use merge::StackMerger;
pub use placement::{EVAL_FUNCTION, NativeFrame};
pub use read_cache::Torn;
pub use reader::{Frame, Object, Objects, Value};
pub use version::{Unsupported, Version};
pub use waits::{Holder, Holdings, ThreadWait};
