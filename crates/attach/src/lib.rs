//! All that touches a live process: /proc, ptrace, memory reads and perf events.
//!
//! docs/safety.md states the contract that this crate keeps. A [`Capturer`] reads a sleeping [`Thread`] where it lies
//! and has perf sample a running one; an [`Inspector`] says what a sleeper waits for.

mod allocator;
mod arch;
mod calls;
mod capture;
mod clients;
mod clock;
mod cpu_timer;
mod deadline;
mod descriptors;
mod files;
mod gpus;
mod identity;
mod idle_thread_filter;
mod memory;
mod mounts;
mod net;
mod perf;
mod preemption;
mod proc;
mod process;
mod recent_maps;
mod refusal;
mod scheduling;
mod stack_copy;
mod stop;
mod stop_policy;
mod thread;
mod uncounted_sleep;
mod waits;

pub use allocator::reserve_heaps;
pub use calls::Call;
pub use capture::{Attempt, Capture, CaptureOptions, Capturer, Snapshot, Stillness, StopMode};
pub use clients::Acceptor;
pub use clock::SchedulerClock;
pub use cpu_timer::CpuTimer;
pub use deadline::{SupervisedThread, within};
pub use descriptors::{reserve_files, retry_while_out_of_files};
pub use files::LiveFiles;
pub use gpus::GpuLog;
pub use identity::{identify, program_and_script, titles};
pub use idle_thread_filter::IdleThreadFilter;
pub use memory::{LiveMemory, MapSnapshot};
pub use perf::{RegisterTrap, ReturnCounter};
pub use proc::{is_gone, list_numbers, status_field};
pub use process::{Process, ProcessSummary};
pub use refusal::Refusal;
pub use scheduling::set_short_timeslice;
pub use stack_copy::{StackCopy, StackReader};
pub use stop::is_ignored;
pub use thread::{Change, Thread};
pub use waits::{ChildList, Inspector, KernelFrame, Owners, Sleeper, Suspected, TidMap};
