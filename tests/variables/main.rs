//! `--locals`.

mod floats;
mod native;
mod native_damage;
mod native_values;
mod python;
mod ranks;
#[path = "../support/mod.rs"]
mod support;
