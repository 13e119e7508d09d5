//! `--locals`.

mod python;
mod ranks;
#[path = "../support/mod.rs"]
mod support;
