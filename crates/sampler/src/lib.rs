//! The pipeline from capture to sample.
//!
//! Each process has a worker thread, which captures the threads that have run, unwinds them once they run again, has
//! their frames named in the catalog that all workers share, and sends the outcome on as events.
//!
//! Data flows one way: `observer` captures, `decoder` turns a capture of any `target` into frames, `probes` add facts,
//! and `worker` hands the sample to `event_writer`. No file imports one that imports it.

#![forbid(unsafe_code)]

mod affinity;
mod child_watch;
mod code_check;
mod cores;
mod decoder;
mod ended_threads;
mod event_writer;
mod frameworks;
mod observer;
mod probes;
mod python;
mod running_python;
mod sampler;
mod shared;
mod target;
mod unwound_sample;
mod variables;
mod worker;

pub use cores::CoreSampler;
pub use frameworks::framework_rank;
pub use hangprobe_attach::StopMode;
pub use hangprobe_symbols::DebugSearch;
pub use sampler::{Sampler, Settings};
