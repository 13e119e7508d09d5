//! Perf events. They change nothing in the target, and end when their file is closed, also by our death.

#![allow(unsafe_code)]

mod register_trap;
mod return_counter;
mod ring;
mod sampler;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

use nix::errno::Errno;
use perf_event_open_sys::{bindings, perf_event_open};

use crate::descriptors::Reservation;

pub use register_trap::RegisterTrap;
pub use return_counter::ReturnCounter;
pub(crate) use sampler::{PerfSample, PerfSampler};

struct Event {
    file: File,
    _reservation: Reservation,
}

impl Event {
    /// Opens an event on one thread, switched off.
    fn open(tid: u32, mut attributes: bindings::perf_event_attr) -> io::Result<Self> {
        let reservation = Reservation::essential()?;
        attributes.size = size_of_val(&attributes) as u32;
        attributes.set_disabled(1);
        attributes.set_exclude_hv(1);
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attributes` is valid and gives its own size, and the new descriptor has no other owner.
        let file = unsafe {
            let descriptor = perf_event_open(&mut attributes, tid.cast_signed(), -1, -1, flags);
            File::from_raw_fd(Errno::result(descriptor)?)
        };
        Ok(Self {
            file,
            _reservation: reservation,
        })
    }

    fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        (&self.file).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }
}
