//! Verdicts on real software, healthy and with a fault put in. The right answers are model-labelled.

mod case;
mod clusters;
mod hpc;
mod job;
// The program knows where NCCL's x86-64 build keeps the fields of its structures.
#[cfg(target_arch = "x86_64")]
mod nccl;
mod servers;
mod training;
