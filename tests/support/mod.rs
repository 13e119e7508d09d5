//! Builds, starts and samples the programs under test. The benchmarks share it.

#![allow(dead_code, unused_imports)]

mod build;
pub mod cores;
mod files;
pub mod gpu;
mod hangprobe;
mod mpi;
mod proc;
mod pythons;
mod rank_calls;
mod report;
mod sandbox;
mod target;
mod terminal;

pub use build::Build;
pub use files::{Scratch, conda, marker_line, node_modules, pip, root, source, venv};
pub use hangprobe::{attach, attach_with, binary, hangprobe, samples_so_far, snapshot};
pub use mpi::{Mpi, MpiJob, Transport};
pub use proc::{
    children, descendants, is_alive, patience, settle, status_field, thread_named, thread_state,
    threads, wait_all_asleep, wait_asleep, wait_for, wait_in_call, wait_in_ioctl, wait_running,
    wait_state, wait_until,
};
pub(crate) use pythons::on_pythons;
pub use pythons::{interpreter, python_script};
pub use rank_calls::*;
pub use report::{Finding, Frame, Process, Report, Stack, Thread};
pub use sandbox::{Network, OrdinaryUser, forbid, is_root, wrap};
pub use target::{Output, Target, run, run_with_input};
pub use terminal::Terminal;

/// Whether stress tests run at full length, as under `scripts/test --long`.
pub fn is_long() -> bool {
    std::env::var_os("HANGPROBE_TEST_LONG").is_some()
}
