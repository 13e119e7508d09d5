//! The pipeline from capture to sample.
//!
//! Each process has a worker thread, which captures the threads that have run, unwinds them once they run again, has
//! their frames named in the catalog that all workers share, and sends the outcome on as events.

#![forbid(unsafe_code)]

mod affinity;
mod code_check;
mod ended_threads;
mod event_writer;
mod observer;
mod probes;
mod python;
mod sampler;
mod unwound_sample;
mod worker;

pub use hangprobe_attach::StopMode;
pub use hangprobe_symbols::DebugSearch;
pub use sampler::{Sampler, Settings};
