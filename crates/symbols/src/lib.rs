//! What the programs and libraries of a process say about its code.
//!
//! An [`AddressSpace`] finds the module at an address and gives its [`UnwindRule`], which is all that a stack walk
//! needs. The walk leaves a [`Site`] for each frame, and a [`Symbolizer`] later turns sites into named frames. A
//! module is loaded when a stack first passes through it, and shared between processes by the [`ModuleCache`].

mod address_space;
mod bytes;
mod cache;
mod cfi;
mod debug_files;
mod debug_info;
mod debuginfod;
mod demangle;
mod elf;
mod error;
mod image;
mod layout;
mod lines;
mod mmap;
mod module;
mod moved_code;
mod namer;
mod perf_map;
mod site;
mod symbol_table;
mod symbolizer;
pub mod variables;

pub use address_space::AddressSpace;
pub use bytes::Bytes;
pub use cache::ModuleCache;
pub use cfi::{CfaRule, RegisterRule, UnwindRule};
pub use debug_files::DebugSearch;
pub use demangle::demangle;
pub use site::Site;
pub use symbolizer::Symbolizer;
