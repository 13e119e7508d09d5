//! Perf events. They change nothing in the target, and end when their file is closed, also by our death.

#![allow(unsafe_code)]

mod return_counter;
mod stack_sampler;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use nix::errno::Errno;
use perf_event_open_sys::{bindings, ioctls, perf_event_open};

pub use return_counter::ReturnCounter;
pub(crate) use stack_sampler::StackSampler;

/// Opens an event on one thread, switched off.
fn open(tid: u32, mut attributes: bindings::perf_event_attr) -> io::Result<File> {
    attributes.size = size_of_val(&attributes) as u32;
    attributes.set_disabled(1);
    attributes.set_exclude_hv(1);
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is valid and gives its own size, and the new descriptor has no other owner.
    unsafe {
        Ok(File::from_raw_fd(Errno::result(perf_event_open(
            &mut attributes,
            tid.cast_signed(),
            -1,
            -1,
            flags,
        ))?))
    }
}

/// Switches an event on until it has fired `times` more times.
fn arm(event: &File, times: u16) -> io::Result<()> {
    // SAFETY: the request takes a number, and the descriptor is a perf event.
    Errno::result(unsafe { ioctls::REFRESH(event.as_raw_fd(), times.into()) })?;
    Ok(())
}
