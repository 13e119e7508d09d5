use std::fs::File;
use std::io::{self, Read};

use perf_event_open_sys::bindings::{HW_BREAKPOINT_X, PERF_TYPE_BREAKPOINT, perf_event_attr};

use crate::arch::BREAKPOINT_LENGTH;

/// A hardware breakpoint that counts how often one thread passes an address. A thread can have about four.
pub struct ReturnCounter(File);

impl ReturnCounter {
    /// Each pass costs the thread microseconds, so counting ends by itself at `limit`.
    pub fn new(tid: u32, address: u64, limit: u16) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_BREAKPOINT,
            ..Default::default()
        };
        attributes.bp_type = HW_BREAKPOINT_X;
        attributes.bp_addr = address;
        attributes.bp_len = BREAKPOINT_LENGTH;
        attributes.sample_period = 1;
        attributes.set_exclude_kernel(1);
        let event = super::open(tid, attributes)?;
        super::arm(&event, limit)?;
        Ok(Self(event))
    }

    pub fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }

    /// Counts up to `more` further passes.
    pub fn extend(&self, more: u16) -> io::Result<()> {
        super::arm(&self.0, more)
    }
}
