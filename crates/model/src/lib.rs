//! Plain data shared by every stage of hangprobe.
//!
//! A live process is read as [`Registers`] and [`Memory`]. What is learnt from it travels as [`Event`]s, which fold
//! into a [`Recording`]. Analysis turns a recording into a [`Diagnosis`], and writers print the two.

#![forbid(unsafe_code)]

mod actor_call;
pub mod arch;
mod catalog;
mod connection;
mod diagnosis;
mod event;
mod evidence;
mod frame;
mod gpu;
mod history;
mod history_window;
mod id;
mod ioctl;
mod job_log;
mod maps;
mod memory;
mod nanos;
mod observation;
pub mod parallel;
mod post_mortem;
mod process;
mod python_state;
mod rank_call;
mod rank_comparison;
mod rank_set;
mod rank_wait;
mod rare;
mod recording;
mod registers;
mod rendezvous;
mod sample;
mod shared;
mod short_name;
mod task_diagnosis;
mod thread_diagnosis;
mod variable;
mod variable_diagnosis;
mod wait;
mod wait_details;

pub use actor_call::ActorCall;
pub use catalog::{Catalog, CatalogMark};
pub use connection::*;
pub use diagnosis::{
    Basis, Diagnosis, Finding, FindingKind, RankNode, RankSubject, ThreadGroup, Verdict,
};
pub use event::{Event, Note, ProgressFile, Schedule, UnreachedHost, WatchdogView};
pub use evidence::{Callee, Evidence, KnownFrames, KnownWaits, Proof, Prospect};
pub use frame::{
    CodeLocation, FoundBy, Frame, FrameKind, FunctionKey, Module, Stack, StackEnd,
    fatal_signal_name, file_name, is_python_interpreter, package_path,
};
pub use gpu::*;
pub use history::{StackCount, StackCounts, ThreadRecord};
pub use history_window::HistoryWindow;
pub use id::{FrameId, ModuleId, ProcessId, StackId, ThreadId};
pub use ioctl::request_name;
pub use job_log::{
    EndReason, Failure, FailureKind, JobLog, LogPlace, ProcessLog, Symptom, WorkCounts,
};
pub use maps::{FileIdentity, Mapping, Maps};
pub use memory::{Memory, ProcessFiles};
pub use nanos::Nanos;
pub use observation::{Observation, ProbedFacts};
pub use post_mortem::{Cause, FailureGroup, FailureId, Part, PostMortem};
pub use process::*;
pub use python_state::*;
pub use rank_call::*;
pub use rank_comparison::*;
pub use rank_set::RankSet;
pub use rank_wait::*;
pub use rare::Rare;
pub use recording::{DanglingId, ProcessRecord, Recording};
pub use registers::{CodeAddress, FloatRegisters, Register, Registers};
pub use rendezvous::Rendezvous;
pub use sample::{Counters, Gil, Sample, SchedulerState, ThreadSample};
pub use short_name::short_name;
pub use task_diagnosis::*;
pub use thread_diagnosis::{
    Activity, Crash, CrashCause, KeyFrames, Liveness, NamedWait, Resource, Role, Scope,
    ThreadDiagnosis, ThreadState, ThreadSummary,
};
pub use variable::*;
pub use variable_diagnosis::*;
pub use wait::*;
pub use wait_details::*;
