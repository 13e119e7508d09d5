//! The watchdog of `run`, `watch` and `job --stall`.
//!
//! A [`Watchdog`] looks at a [`Job`], which is on one node or on many, and has a [`Responder`] report once a hang has
//! lasted. It decides when to act. The verdict is always the analysis's.

#![forbid(unsafe_code)]

mod alarm;
mod job;
mod kill_list;
mod movement;
mod progress;
mod suspension;
#[cfg(test)]
mod tests;
mod watchdog;

pub use alarm::ActOn;
pub use job::{Ending, Incident, Job, Look, ProcessKey, Responder};
pub use progress::{ProgressWatch, serve_file_stamps};
pub use suspension::Suspensions;
pub use watchdog::{Policy, Watchdog};
