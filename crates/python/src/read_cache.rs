//! Turns the many small reads of a walk through Python's structures into few system calls.

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

/// Python's structures made no sense: the thread was caught in the middle of changing them, or they are corrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Torn;

/// It divides the page size, so a block can be read whole or not at all.
const BLOCK: usize = 1024;

const MAX_BYTES: usize = 64 << 20;
const MAX_NAME: usize = 256;

/// No address of a process is this high, and none below it overflows when an offset is added.
pub const ADDRESS_LIMIT: u64 = 1 << 57;

/// The blocks that a walk read, in order. The next walk of the same kind will want nearly the same ones.
#[derive(Debug, Default)]
pub struct Plan(Vec<u64>);

/// A copy of the blocks of memory that one walk touches. Nothing in it is older than the walk.
pub struct ReadCache<'a> {
    memory: &'a dyn Memory,
    bytes: Vec<u8>,
    blocks: FxHashMap<u64, Block>,
    reads_left: u64,
}

/// A [`ReadCache`] between two steps of a long walk.
#[derive(Default)]
pub struct Suspended {
    bytes: Vec<u8>,
    blocks: FxHashMap<u64, Block>,
    pub reads_left: u64,
}

struct Block {
    /// In `bytes`.
    start: usize,
    used: bool,
}

impl<'a> ReadCache<'a> {
    /// Fetches all of `plan` at once. Whatever else the walk wants is fetched when it asks.
    pub fn new(memory: &'a dyn Memory, plan: &Plan) -> Self {
        let mut read_cache = Self {
            memory,
            bytes: Vec::new(),
            blocks: FxHashMap::default(),
            reads_left: u64::MAX,
        };
        read_cache.fetch(&plan.0);
        read_cache
    }

    /// A walk may touch more than fits, so the copy is dropped once it is half full.
    pub fn resume(memory: &'a dyn Memory, mut from: Suspended) -> Self {
        if from.bytes.len() > MAX_BYTES / 2 {
            from.bytes.clear();
            from.blocks.clear();
        }
        Self {
            memory,
            bytes: from.bytes,
            blocks: from.blocks,
            reads_left: from.reads_left,
        }
    }

    pub fn suspend(self) -> Suspended {
        Suspended {
            bytes: self.bytes,
            blocks: self.blocks,
            reads_left: self.reads_left,
        }
    }

    pub fn into_plan(self) -> Plan {
        let mut used: Vec<_> = self
            .blocks
            .iter()
            .filter(|(_, block)| block.used)
            .map(|(&number, _)| number)
            .collect();
        used.sort_unstable();
        Plan(used)
    }

    /// Leaves out the blocks that cannot be read.
    fn fetch(&mut self, numbers: &[u64]) {
        let mut start = self.bytes.len();
        if start + numbers.len() * BLOCK > MAX_BYTES {
            return;
        }
        self.bytes.resize(start + numbers.len() * BLOCK, 0);
        self.blocks.reserve(numbers.len());
        let mut room = &mut self.bytes[start..];
        let mut pieces: Vec<_> = (numbers.chunk_by(|number, next| number + 1 == *next))
            .filter_map(|run| {
                Some((
                    run[0] * BLOCK as u64,
                    room.split_off_mut(..run.len() * BLOCK)?,
                ))
            })
            .collect();
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let whole = self.memory.read_many(rest);
            let tried = (whole + 1).min(rest.len());
            for (index, (address, buffer)) in rest[..tried].iter().enumerate() {
                for offset in (0..buffer.len()).step_by(BLOCK).filter(|_| index < whole) {
                    let block = Block {
                        start: start + offset,
                        used: false,
                    };
                    self.blocks
                        .insert((address + offset as u64) / BLOCK as u64, block);
                }
                start += buffer.len();
            }
            rest = &mut rest[tried..];
        }
    }

    /// Hands the bytes to `visit`, a part at a time.
    pub fn visit(
        &mut self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<(), Torn> {
        if address >= ADDRESS_LIMIT || length > MAX_BYTES || self.reads_left == 0 {
            return Err(Torn);
        }
        self.reads_left = self.reads_left.saturating_sub(1 + length as u64 / 64);
        let (mut at, end) = (address, address + length as u64);
        while at < end {
            let (number, offset) = (at / BLOCK as u64, at as usize % BLOCK);
            if !self.blocks.contains_key(&number) {
                let wanted = number..end.div_ceil(BLOCK as u64);
                self.fetch(
                    &wanted
                        .filter(|number| !self.blocks.contains_key(number))
                        .collect::<Vec<_>>(),
                );
            }
            let block = self.blocks.get_mut(&number).ok_or(Torn)?;
            block.used = true;
            let count = (BLOCK - offset).min((end - at) as usize);
            visit(&self.bytes[block.start + offset..][..count]);
            at += count as u64;
        }
        Ok(())
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Torn> {
        let mut bytes = Vec::new();
        self.visit(address, length, |part| bytes.extend_from_slice(part))?;
        Ok(bytes)
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Result<[u8; N], Torn> {
        let (mut bytes, mut filled) = ([0; N], 0);
        self.visit(address, N, |part| {
            bytes[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        })?;
        Ok(bytes)
    }

    pub fn byte(&mut self, address: u64) -> Result<u8, Torn> {
        self.array(address).map(u8::from_le_bytes)
    }

    pub fn int(&mut self, address: u64) -> Result<i32, Torn> {
        self.array(address).map(i32::from_le_bytes)
    }

    /// A pointer or a size: a value that offsets can be added to.
    pub fn word(&mut self, address: u64) -> Result<u64, Torn> {
        self.array(address)
            .map(u64::from_le_bytes)
            .ok()
            .filter(|&word| word < ADDRESS_LIMIT)
            .ok_or(Torn)
    }

    /// Words that need not be pointers.
    pub fn words(&mut self, address: u64, count: u64) -> Result<Vec<u64>, Torn> {
        let bytes = self.bytes(address, (count as usize).saturating_mul(8))?;
        let words = bytes.as_chunks().0.iter();
        Ok(words.map(|&word| u64::from_le_bytes(word)).collect())
    }

    /// A C string that is a name.
    pub fn name(&mut self, address: u64) -> Result<String, Torn> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_NAME {
            match self.byte(address + bytes.len() as u64)? {
                0 => return String::from_utf8(bytes).map_err(|_| Torn),
                byte => bytes.push(byte),
            }
        }
        Err(Torn)
    }

    /// The nodes of a linked list, up to `limit` of them.
    pub fn list(&mut self, first: u64, link: u64, limit: usize) -> Result<Vec<u64>, Torn> {
        self.list_until(first, link, limit, |_| false)
    }

    /// Also ends with the first node that `is_last`.
    pub fn list_until(
        &mut self,
        first: u64,
        link: u64,
        limit: usize,
        is_last: impl Fn(u64) -> bool,
    ) -> Result<Vec<u64>, Torn> {
        let (mut nodes, mut node) = (Vec::new(), first);
        while node != 0 && nodes.len() < limit {
            // In a cycle, a node comes to equal the one halfway back.
            if nodes.get(nodes.len() / 2) == Some(&node) {
                return Err(Torn);
            }
            nodes.push(node);
            node = if is_last(node) {
                0
            } else {
                self.word(node + link)?
            };
        }
        Ok(nodes)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Each word holds its own address, but for a hole in the second page.
    #[derive(Default)]
    struct Counted {
        calls: Cell<usize>,
    }

    impl Memory for Counted {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let addresses = (address..)
                .step_by(8)
                .take_while(|at| !(0x1000..0x2000).contains(at));
            buffer
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(addresses)
                .map(|(word, at)| *word = at.to_le_bytes())
                .count()
                * 8
        }

        fn read_many(&self, pieces: &mut [(u64, &mut [u8])]) -> usize {
            self.calls.set(self.calls.get() + 1);
            pieces
                .iter_mut()
                .map_while(|(address, buffer)| self.read_exact(*address, buffer))
                .count()
        }
    }

    #[test]
    fn a_repeated_walk_takes_one_read() {
        let (memory, mut plan) = (Counted::default(), Plan::default());
        for expected_calls in [3, 1, 1] {
            let mut read_cache = ReadCache::new(&memory, &plan);
            for address in [0x9000, 0x9008, 0x300, 0x5_0000] {
                assert_eq!(read_cache.word(address), Ok(address));
            }
            plan = read_cache.into_plan();
            assert_eq!(memory.calls.take(), expected_calls);
        }
    }

    #[test]
    fn a_planned_block_that_is_gone_spoils_no_other() {
        let memory = Counted::default();
        let mut read_cache = ReadCache::new(&memory, &Plan(vec![0, 3, 4, 9, 10]));
        assert_eq!(read_cache.word(0xc00), Ok(0xc00));
        assert_eq!(read_cache.word(0x1000), Err(Torn));
        assert_eq!(
            read_cache.bytes(0x27f8, 16),
            Ok([0x27f8_u64, 0x2800].map(u64::to_le_bytes).concat())
        );
    }

    #[test]
    fn a_list_that_loops_is_torn() {
        assert_eq!(
            ReadCache::new(&Counted::default(), &Plan::default()).list(0x4000, 0, 100),
            Err(Torn)
        );
    }
}
