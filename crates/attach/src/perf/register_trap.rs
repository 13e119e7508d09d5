//! Has the kernel copy a thread's registers when it next passes an address.

use std::io;

use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use perf_event_open_sys::bindings::{
    PERF_SAMPLE_REGS_ABI_64, PERF_SAMPLE_REGS_USER, perf_event_attr,
};

use super::ReturnCounter;
use super::ring::Ring;
use crate::arch;

/// A hardware breakpoint that fires once. It gives the registers of a sleeper, which /proc does not, without a stop.
pub struct RegisterTrap {
    ring: Ring,
    _breakpoint: ReturnCounter,
}

impl RegisterTrap {
    pub fn new(tid: u32, address: u64) -> io::Result<Self> {
        let sampled = perf_event_attr {
            sample_type: PERF_SAMPLE_REGS_USER.into(),
            sample_regs_user: arch::PERF_REGISTERS,
            ..Default::default()
        };
        let breakpoint = ReturnCounter::open(tid, address, sampled)?;
        let ring = Ring::with_size(&breakpoint.0.file, procfs::page_size())?;
        breakpoint.extend(1)?;
        Ok(Self {
            ring,
            _breakpoint: breakpoint,
        })
    }

    /// `None` until the thread has passed the address. A record has the registers' ABI, and then the registers.
    pub fn registers(&self) -> Option<Registers> {
        let body = self.ring.first_sample()?;
        if self.ring.word(body)? != u64::from(PERF_SAMPLE_REGS_ABI_64) {
            return None;
        }
        let saved = self.ring.bytes(body + 8, 8 * REGISTER_COUNT as u64)?;
        let values = saved.as_chunks().0.first_chunk::<REGISTER_COUNT>()?;
        Some(arch::perf_registers(values.map(u64::from_ne_bytes)))
    }
}
