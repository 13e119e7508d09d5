//! The buffer into which the kernel writes an event's records.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, perf_event_mmap_page};

/// Room for one record of the largest size. While that is unread, the kernel copies no other.
const BYTES: u64 = 64 << 10;

pub(super) struct Ring(MmapRaw);

impl Ring {
    pub fn map(event: &File) -> io::Result<Self> {
        Self::with_size(event, BYTES)
    }

    /// `size` is a power of two, and at least a page.
    pub fn with_size(event: &File, size: u64) -> io::Result<Self> {
        let length = (procfs::page_size() + size) as usize;
        MmapOptions::new().len(length).map_raw(event).map(Self)
    }

    pub fn clear(&self) {
        let (head, tail) = self.ends();
        tail.store(head.load(Ordering::Acquire), Ordering::Release);
    }

    /// Where the body of the first unread sample starts.
    pub fn first_sample(&self) -> Option<u64> {
        let mut record = self.ends().1.load(Ordering::Relaxed);
        loop {
            // The type is in the low 32 bits, and the size in the top 16.
            let header = self.word(record)?;
            if header as u32 == PERF_RECORD_SAMPLE {
                return Some(record + 8);
            }
            record += (header >> 48).max(8);
        }
    }

    pub fn word(&self, at: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(at, 8)?.first_chunk()?))
    }

    /// `at` is past the tail.
    pub fn bytes(&self, at: u64, length: u64) -> Option<Vec<u8>> {
        let size = self.0.len() as u64 - procfs::page_size();
        if length > size || at + length > self.ends().0.load(Ordering::Acquire) {
            return None;
        }
        let first = length.min(size - at % size);
        // SAFETY: both parts lie in the ring, and between its tail and its head, where the kernel does not write.
        let part = |start: u64, length: u64| unsafe {
            let start = self.0.as_ptr().add((procfs::page_size() + start) as usize);
            std::slice::from_raw_parts(start, length as usize)
        };
        Some([part(at % size, first), part(0, length - first)].concat())
    }

    /// How much the kernel has written, and how much of that we have given back.
    fn ends(&self) -> (&AtomicU64, &AtomicU64) {
        let header = self.0.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with the header page, and the kernel accesses these two fields atomically.
        unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*header).data_head),
                AtomicU64::from_ptr(&raw mut (*header).data_tail),
            )
        }
    }
}
