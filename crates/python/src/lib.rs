//! Reads CPython's frames, threads and GIL from outside, and puts the frames in their place among the native ones.
//!
//! It takes two steps. While a thread is still, [`Interpreter::read_thread`] copies all that its frames depend on,
//! as a rule in one system call. Later, and with no further look at the target, a [`Weaver`] works out the lines and
//! merges the two stacks.

#![forbid(unsafe_code)]

mod chain;
mod code;
mod dict;
mod excerpt;
mod frames;
mod gil;
mod interpreter;
mod layout;
mod lines;
mod names;
mod objects;
mod placement;
mod plumbing;
mod threads;
mod version;
mod weave;

pub use excerpt::Torn;
pub use frames::Fingerprint;
pub use gil::GilRole;
pub use interpreter::{Interpreter, ThreadStack};
pub use placement::{EVAL_FUNCTION, NativeFrame};
pub use plumbing::is_interpreter_file;
pub use version::{Unsupported, Version};
pub use weave::Weaver;
