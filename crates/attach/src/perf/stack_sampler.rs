//! Has the kernel copy a running thread's registers and stack from a timer interrupt, which no system call notices.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};

use crate::{StackCopy, arch};

const RING_BYTES: usize = 64 << 10;
/// A record's size has 16 bits.
const STACK_BYTES: u32 = 62 << 10;
const PERIOD_NANOS: u64 = 20_000;

/// Takes one sample, as soon as the thread runs.
pub(crate) struct StackSampler {
    ring: MmapRaw,
    _event: File,
}

impl StackSampler {
    pub fn start(tid: u32) -> io::Result<Self> {
        let mut attributes = perf_event_attr { type_: bindings::PERF_TYPE_SOFTWARE, ..Default::default() };
        attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into();
        attributes.sample_period = PERIOD_NANOS;
        attributes.sample_type = (bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER).into();
        attributes.sample_regs_user = arch::PERF_REGISTERS;
        attributes.sample_stack_user = STACK_BYTES;
        let event = super::open(tid, attributes).or_else(|_| {
            // An ordinary user's timer fires only outside the kernel.
            attributes.set_exclude_kernel(1);
            super::open(tid, attributes)
        })?;
        let ring = MmapOptions::new().len(procfs::page_size() as usize + RING_BYTES).map_raw(&event)?;
        super::arm(&event, 1)?;
        Ok(Self { ring, _event: event })
    }

    pub fn sample(&self) -> Option<(Registers, StackCopy)> {
        // SAFETY: the mapping starts with the header page, whose `data_head` the kernel updates atomically. It does not
        // write again to the part of the ring before that, since we never give it back.
        let written = unsafe {
            let header = self.ring.as_mut_ptr().cast::<perf_event_mmap_page>();
            let head = AtomicU64::from_ptr(&raw mut (*header).data_head).load(Ordering::Acquire);
            let ring = self.ring.as_ptr().add(procfs::page_size() as usize);
            std::slice::from_raw_parts(ring, RING_BYTES.min(head as usize))
        };
        parse_sample(written)
    }
}

/// A header, the registers' ABI, the registers, the room for the stack, the stack, and how much of it was filled.
fn parse_sample(mut records: &[u8]) -> Option<(Registers, StackCopy)> {
    while u32::from_ne_bytes(*records.first_chunk()?) != bindings::PERF_RECORD_SAMPLE {
        records = records.get(usize::from(u16::from_ne_bytes(*records.get(6..)?.first_chunk()?)).max(8)..)?;
    }
    let (words, _) = records.as_chunks::<8>();
    let word = |index: usize| words.get(index).map(|&bytes| u64::from_ne_bytes(bytes));
    word(1).filter(|&abi| abi == u64::from(bindings::PERF_SAMPLE_REGS_ABI_64))?;
    let registers = arch::perf_registers(words.get(2..)?.first_chunk::<REGISTER_COUNT>()?.map(u64::from_ne_bytes));
    let start = 3 + REGISTER_COUNT;
    let filled = word(start + word(start - 1)? as usize / 8)?;
    let stack = records.get(start * 8..)?.get(..filled as usize)?;
    Some((registers, StackCopy(vec![(registers.sp()?, stack.to_vec())])))
}
