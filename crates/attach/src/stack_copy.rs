//! The bytes of a stack as they were while its thread was still.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hangprobe_model::Memory;
use hangprobe_model::arch::RED_ZONE;

use crate::LiveMemory;

/// Copied above the stack pointer. Nearly every stack fits.
const WINDOW: u64 = 32 << 10;
/// The unit in which more is copied.
const BLOCK: u64 = 16 << 10;
/// No mapping begins or ends inside such a piece.
const PAGE: u64 = 4 << 10;
/// Bounds a pause to a few milliseconds.
const MAX_BLOCKS: usize = 512;

/// The blocks outside the window that a thread's stack was found to need.
#[derive(Debug, Default)]
pub(crate) struct StackPlan(BTreeSet<u64>);

impl StackPlan {
    /// Whether the window has always been enough.
    pub fn is_shallow(&self) -> bool {
        self.0.is_empty()
    }

    pub fn widen(&mut self, reader: &StackReader) {
        let fetched = reader.fetched.borrow();
        if self.0.len() + fetched.len() > MAX_BLOCKS {
            self.0.clear();
        }
        self.0.extend(
            fetched
                .keys()
                .map(|address| address / BLOCK)
                .take(MAX_BLOCKS),
        );
    }

    /// In address order, and apart.
    fn ranges(&self, sp: u64, memory: &LiveMemory) -> Vec<Range<u64>> {
        let maps = memory.maps_with(sp);
        let mut wanted: Vec<_> = self
            .0
            .iter()
            .map(|block| block * BLOCK..(block + 1) * BLOCK)
            .collect();
        wanted.extend(
            maps.find(sp)
                .map(|own| own.start.max(sp.saturating_sub(RED_ZONE))..own.end.min(sp + WINDOW)),
        );
        wanted.sort_by_key(|range| range.start);
        wanted.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins {
                last.end.max(next.end)
            } else {
                last.end
            };
            joins
        });
        // A block may reach over a guard page into another mapping.
        let pieces = wanted.iter().flat_map(|range| {
            let first = maps
                .all()
                .partition_point(|mapping| mapping.end <= range.start);
            let inside = maps.all()[first..]
                .iter()
                .take_while(|mapping| mapping.start < range.end);
            inside
                .filter(|mapping| mapping.readable)
                .map(|mapping| range.start.max(mapping.start)..range.end.min(mapping.end))
        });
        pieces.collect()
    }

    /// Adds what a perf sample lacks: the red zone, and the far parts of a deep stack.
    pub fn complete(&self, sample: StackCopy, memory: &LiveMemory) -> StackCopy {
        let StackCopy(mut pieces) = sample;
        let Some((sp, end)) = pieces
            .first()
            .map(|(sp, bytes)| (*sp, sp + bytes.len() as u64))
        else {
            return StackCopy(pieces);
        };
        let lacking = self
            .ranges(sp, memory)
            .into_iter()
            .flat_map(|range| {
                [
                    range.start..range.end.min(sp),
                    range.start.max(end)..range.end,
                ]
            })
            .filter(|range| !range.is_empty());
        pieces.extend(lacking.map(|range| (range.start, read_range(memory, range))));
        pieces.sort_by_key(|(start, _)| *start);
        StackCopy(pieces)
    }

    pub fn copy(&self, sp: u64, memory: &LiveMemory) -> StackCopy {
        StackCopy(
            self.ranges(sp, memory)
                .into_iter()
                .map(|range| (range.start, read_range(memory, range)))
                .collect(),
        )
    }
}

fn read_range(memory: &LiveMemory, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let length = memory.read(range.start, &mut bytes);
    bytes.truncate(length);
    bytes
}

fn copy_from(start: u64, bytes: &[u8], address: u64, buffer: &mut [u8]) -> usize {
    let rest = bytes.get((address - start) as usize..).unwrap_or_default();
    let length = rest.len().min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

/// Pieces by their addresses, in order.
#[derive(Clone, Debug, Default)]
pub struct StackCopy(pub(crate) Vec<(u64, Vec<u8>)>);

impl StackCopy {
    /// Of memory that does not change. `frames` are the extents of a walk's frames, the last of which has no end.
    pub fn of_frames(
        frames: impl Iterator<Item = (u64, Option<u64>)>,
        memory: &dyn Memory,
    ) -> Self {
        let mut blocks = BTreeSet::new();
        for (sp, cfa) in frames {
            // Of a very large frame only the ends are copied.
            let (start, end) = (sp.saturating_sub(RED_ZONE), cfa.unwrap_or(sp));
            blocks.extend(start / PAGE..=end.min(sp.saturating_add(WINDOW)) / PAGE + 1);
            blocks.extend(end.saturating_sub(WINDOW).max(sp) / PAGE..=end / PAGE);
            if blocks.len() as u64 * PAGE > MAX_BLOCKS as u64 * BLOCK {
                break;
            }
        }
        let page = |block: u64| {
            let (start, mut bytes) = (block.checked_mul(PAGE)?, vec![0; PAGE as usize]);
            let length = memory.read(start, &mut bytes);
            bytes.truncate(length);
            (length > 0).then_some((start, bytes))
        };
        Self(blocks.into_iter().filter_map(page).collect())
    }

    /// Adds the bytes below the stack pointer to a perf sample. They are of a later moment, so no walk may use them.
    pub fn add_red_zone(&mut self, memory: &dyn Memory) {
        let Some(start) = self.0.first().and_then(|(sp, _)| sp.checked_sub(RED_ZONE)) else {
            return;
        };
        let mut bytes = vec![0; RED_ZONE as usize];
        if !bytes.is_empty() && memory.read_exact(start, &mut bytes).is_some() {
            self.0.insert(0, (start, bytes));
        }
    }
}

impl Memory for StackCopy {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let first = self
            .0
            .partition_point(|(start, _)| *start <= address)
            .saturating_sub(1);
        self.0[first..].iter().fold(0, |done, (start, bytes)| {
            match address.checked_add(done as u64) {
                Some(next) if *start <= next => {
                    done + copy_from(*start, bytes, next, &mut buffer[done..])
                }
                _ => done,
            }
        })
    }
}

/// Reads a copy, and goes to the live process for what the copy lacks.
///
/// What comes from there is true only if the thread has not run since. Otherwise it still tells what to copy next time.
pub struct StackReader<'a> {
    copy: &'a StackCopy,
    live: &'a LiveMemory,
    fetched: RefCell<BTreeMap<u64, Vec<u8>>>,
}

impl<'a> StackReader<'a> {
    pub fn new(copy: &'a StackCopy, live: &'a LiveMemory) -> Self {
        Self {
            copy,
            live,
            fetched: RefCell::default(),
        }
    }

    pub fn went_beyond_copy(&self) -> bool {
        !self.fetched.borrow().is_empty()
    }

    /// The copy, with all that was fetched.
    pub fn into_copy(self) -> StackCopy {
        let mut pieces = self.copy.0.clone();
        pieces.extend(self.fetched.into_inner());
        pieces.sort_by_key(|(start, bytes)| (*start, std::cmp::Reverse(bytes.len())));
        pieces.dedup_by(|(start, bytes), (outer, whole)| {
            *start + bytes.len() as u64 <= *outer + whole.len() as u64
        });
        StackCopy(pieces)
    }

    fn fetch(&self, address: u64, buffer: &mut [u8]) -> usize {
        let maps = self.live.maps_at(address);
        let Some(mapping) = maps.find(address) else {
            return 0;
        };
        let block = address / BLOCK * BLOCK;
        let range = block.max(mapping.start)..block.saturating_add(BLOCK).min(mapping.end);
        let mut fetched = self.fetched.borrow_mut();
        if !fetched.contains_key(&range.start) && fetched.len() < 16 * MAX_BLOCKS {
            fetched.extend(
                Some((range.start, read_range(self.live, range.clone())))
                    .filter(|(_, bytes)| !bytes.is_empty()),
            );
        }
        fetched
            .get(&range.start)
            .map_or(0, |bytes| copy_from(range.start, bytes, address, buffer))
    }
}

impl Memory for StackReader<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = self.copy.read(address, buffer);
        while done < buffer.len() {
            match self.fetch(address + done as u64, &mut buffer[done..]) {
                0 => break,
                length => done += length,
            }
        }
        done
    }
}
