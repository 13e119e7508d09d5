//! Rank identity, and sampling across nodes through Slurm, ssh or a launcher.
//!
//! [`assign_ranks`] tells which processes of a host are ranks. [`Nodes`] has a [`Launcher`] start a shell on each
//! node, which starts `hangprobe node`. That takes [`Order`]s, and sends recordings back through its [`Uplink`].
//! [`ask_ras`] gets NCCL's own account of a job.

#![forbid(unsafe_code)]

mod child;
mod hosts;
mod identity;
mod launcher;
mod link;
mod nodes;
mod ras;
mod slurm;
mod variables;
mod wire;

pub use hosts::{BadHosts, parse_hosts};
pub use identity::{LocalProcess, assign_ranks};
pub use launcher::{BadTemplate, Launcher, Template};
pub use link::Program;
pub use nodes::{Limits, NodeResults, Nodes};
pub use ras::{RAS_ADDRESS, RAS_PORT, RasError, ask_ras};
pub use slurm::{SlurmError, SlurmId, SlurmJob, SlurmProcesses, SlurmState};
pub use variables::{OWN_LAUNCHER, Variables};
pub use wire::{Order, Uplink};
