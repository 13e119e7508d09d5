//! Rank identity, and sampling across nodes through Slurm, ssh or a launcher.

#![forbid(unsafe_code)]

mod identity;
mod variables;

pub use identity::{LocalProcess, assign_ranks};
pub use variables::{OWN_LAUNCHER, Variables};
