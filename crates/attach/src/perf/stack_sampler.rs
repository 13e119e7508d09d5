//! Has the kernel copy a running thread's registers and stack from a timer interrupt, which no system call notices.

use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};
use procfs::KernelVersion;

use crate::{StackCopy, arch};

const RING_BYTES: u64 = 64 << 10;
const PERIOD_NANOS: u64 = 20_000;

static IS_SAFE: LazyLock<bool> =
    LazyLock::new(|| KernelVersion::current().is_ok_and(survives_timer));

/// In Linux 6.16 and 6.17, a timer event that switches itself off waits for its own handler, and the machine freezes.
fn survives_timer(kernel: KernelVersion) -> bool {
    !matches!((kernel.major, kernel.minor), (6, 16 | 17))
}

/// Takes one sample, as soon as the thread runs.
pub(crate) struct StackSampler {
    ring: MmapRaw,
    event: File,
    /// An ordinary user's timer fires only outside the kernel.
    pub sees_kernel_time: bool,
}

impl StackSampler {
    /// A record's size has 16 bits.
    pub const STACK_BYTES: u32 = 62 << 10;

    pub fn start(tid: u32) -> io::Result<Self> {
        if !*IS_SAFE {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut attributes = perf_event_attr {
            type_: bindings::PERF_TYPE_SOFTWARE,
            ..Default::default()
        };
        attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into();
        attributes.sample_period = PERIOD_NANOS;
        attributes.sample_type =
            (bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER).into();
        attributes.sample_regs_user = arch::PERF_REGISTERS;
        attributes.sample_stack_user = Self::STACK_BYTES;
        let event = super::open(tid, attributes).or_else(|_| {
            attributes.set_exclude_kernel(1);
            super::open(tid, attributes)
        })?;
        let ring = MmapOptions::new()
            .len((procfs::page_size() + RING_BYTES) as usize)
            .map_raw(&event)?;
        super::arm(&event, 1)?;
        Ok(Self {
            ring,
            event,
            sees_kernel_time: attributes.exclude_kernel() == 0,
        })
    }

    /// Takes another. The last one must have come.
    pub fn again(self) -> io::Result<Self> {
        let (head, tail) = self.ends();
        tail.store(head.load(Ordering::Acquire), Ordering::Release);
        super::arm(&self.event, 1).map(|()| self)
    }

    /// A header, the registers' ABI, the registers, the room for the stack, the stack, and how much of it was filled.
    pub fn sample(&self) -> Option<(Registers, StackCopy)> {
        let word = |at| Some(u64::from_ne_bytes(*self.bytes(at, 8)?.first_chunk()?));
        let mut record = self.ends().1.load(Ordering::Relaxed);
        while word(record)? as u32 != bindings::PERF_RECORD_SAMPLE {
            record += (word(record)? >> 48).max(8);
        }
        word(record + 8).filter(|&abi| abi == u64::from(bindings::PERF_SAMPLE_REGS_ABI_64))?;
        let saved = self.bytes(record + 16, 8 * REGISTER_COUNT as u64)?;
        let registers = arch::perf_registers(
            saved
                .as_chunks()
                .0
                .first_chunk::<REGISTER_COUNT>()?
                .map(u64::from_ne_bytes),
        );
        let stack = record + 24 + saved.len() as u64;
        let filled = word(stack + word(stack - 8)?)?;
        Some((
            registers,
            StackCopy(vec![(registers.sp()?, self.bytes(stack, filled)?)]),
        ))
    }

    /// How much the kernel has written, and how much of that we have given back.
    fn ends(&self) -> (&AtomicU64, &AtomicU64) {
        let header = self.ring.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with the header page, and the kernel accesses these two fields atomically.
        unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*header).data_head),
                AtomicU64::from_ptr(&raw mut (*header).data_tail),
            )
        }
    }

    /// `at` is past the tail.
    fn bytes(&self, at: u64, length: u64) -> Option<Vec<u8>> {
        if length > RING_BYTES || at + length > self.ends().0.load(Ordering::Acquire) {
            return None;
        }
        let first = length.min(RING_BYTES - at % RING_BYTES);
        // SAFETY: both parts lie in the ring, and between its tail and its head, where the kernel does not write.
        let part = |start: u64, length: u64| unsafe {
            std::slice::from_raw_parts(
                self.ring
                    .as_ptr()
                    .add((procfs::page_size() + start) as usize),
                length as usize,
            )
        };
        Some([part(at % RING_BYTES, first), part(0, length - first)].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_the_timer_would_freeze_get_none() {
        for (release, survives) in [
            ("6.15.4-200.fc42", true),
            ("6.16.7-arch1", false),
            ("6.17.0-5-generic", false),
            ("6.18.1", true),
            ("5.17.0", true),
        ] {
            assert_eq!(
                survives_timer(release.parse().unwrap()),
                survives,
                "{release}"
            );
        }
    }
}
