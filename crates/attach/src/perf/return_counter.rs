use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use perf_event_open_sys::bindings::{HW_BREAKPOINT_X, PERF_TYPE_BREAKPOINT, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::Event;
use crate::arch::BREAKPOINT_LENGTH;

/// A hardware breakpoint that counts how often one thread passes an address. A thread can have about four.
pub struct ReturnCounter(pub(super) Event);

impl ReturnCounter {
    /// Each pass costs the thread microseconds, so counting ends by itself at `limit`.
    pub fn new(tid: u32, address: u64, limit: u16) -> io::Result<Self> {
        let counter = Self::open(tid, address, perf_event_attr::default())?;
        counter.extend(limit)?;
        Ok(counter)
    }

    /// One that is switched off. `sampled` says what its samples hold.
    pub(super) fn open(tid: u32, address: u64, sampled: perf_event_attr) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_BREAKPOINT,
            ..sampled
        };
        attributes.bp_type = HW_BREAKPOINT_X;
        attributes.bp_addr = address;
        attributes.bp_len = BREAKPOINT_LENGTH;
        attributes.sample_period = 1;
        attributes.set_exclude_kernel(1);
        Event::open(tid, attributes).map(Self)
    }

    pub fn count(&self) -> io::Result<u64> {
        self.0.count()
    }

    /// Counts up to `more` further passes.
    pub fn extend(&self, more: u16) -> io::Result<()> {
        // SAFETY: the request takes a number, and the descriptor is a perf event.
        Errno::result(unsafe { ioctls::REFRESH(self.0.file.as_raw_fd(), more.into()) })?;
        Ok(())
    }
}
