//! Copies of memory, by which the variables of a running thread are tied to one instant.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use hangprobe_model::{Maps, Memory};
use rustc_hash::FxHashMap;

/// It divides the page size, so a block can be read whole or not at all.
const BLOCK: u64 = 1024;
/// Bounds the time for which a thread is kept off its CPU.
const MAX_PLANNED: usize = 512;
const MAX_KEPT: usize = 1 << 14;

type Block = [u8; BLOCK as usize];

/// Fills `buffer` by parts that each lie in one block. `read` is given a part's address, and says how much it filled.
fn by_blocks(
    address: u64,
    buffer: &mut [u8],
    mut read: impl FnMut(u64, &mut [u8]) -> usize,
) -> usize {
    let mut done = 0;
    while let Some(at) = address
        .checked_add(done as u64)
        .filter(|_| done < buffer.len())
    {
        let wanted = (buffer.len() - done).min((BLOCK - at % BLOCK) as usize);
        let filled = read(at, &mut buffer[done..][..wanted]);
        done += filled;
        if filled < wanted {
            break;
        }
    }
    done
}

fn part(block: &Block, address: u64, length: usize) -> &[u8] {
    &block[(address % BLOCK) as usize..][..length]
}

/// The first blocks that were asked for.
#[derive(Default)]
pub(super) struct Plan(RefCell<BTreeSet<u64>>);

impl Plan {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    /// `memory`, whose reads add to the plan.
    pub fn noting<'a>(&'a self, memory: &'a dyn Memory) -> impl Memory {
        Noting(self, memory)
    }

    /// Room for a copy, made ahead of the time in which the thread is still.
    pub fn blank_copy(&self) -> Copy {
        Copy((self.0.borrow().iter().map(|&at| (at, [0; _]))).collect())
    }
}

struct Noting<'a>(&'a Plan, &'a dyn Memory);

impl Memory for Noting<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut plan = self.0.0.borrow_mut();
        let blocks = address / BLOCK..address.saturating_add(buffer.len() as u64).div_ceil(BLOCK);
        let room = MAX_PLANNED - plan.len();
        plan.extend(blocks.take(room).map(|block| block * BLOCK));
        self.1.read(address, buffer)
    }
}

/// Blocks by their addresses, in order.
pub(super) struct Copy(Vec<(u64, Block)>);

impl Copy {
    /// As a rule in one system call. What cannot be read is dropped.
    pub fn fill(&mut self, memory: &dyn Memory) {
        let mut pieces: Vec<_> =
            (self.0.iter_mut().map(|(at, block)| (*at, &mut block[..]))).collect();
        let (mut next, mut failed) = (0, Vec::new());
        while next < pieces.len() {
            next += memory.read_many(&mut pieces[next..]);
            failed.extend(pieces.get(next).map(|piece| piece.0));
            next += 1;
        }
        self.0.retain(|(at, _)| failed.binary_search(at).is_err());
    }
}

impl Memory for Copy {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        by_blocks(address, buffer, |at, buffer| {
            let index = self.0.binary_search_by_key(&(at - at % BLOCK), |it| it.0);
            index.map_or(0, |index| {
                buffer.copy_from_slice(part(&self.0[index].1, at, buffer.len()));
                buffer.len()
            })
        })
    }
}

/// The blocks that were read after the last round of captures, and those read after the round before.
#[derive(Default)]
pub(super) struct Rounds {
    before: FxHashMap<u64, Box<Block>>,
    after: RefCell<FxHashMap<u64, Box<Block>>>,
}

impl Rounds {
    pub fn begin(&mut self) {
        self.before = self.after.take();
    }
}

/// Memory as it was at a capture: the copy of the stack, constants, and bytes that were the same before and after.
pub(super) struct AtCapture<'a> {
    pub stack: &'a dyn Memory,
    /// What the copy has below this address is of a later moment.
    pub stack_start: u64,
    pub live: &'a dyn Memory,
    pub maps: &'a Maps,
    pub rounds: &'a Rounds,
    /// Every byte is given, to find out what the next round will want.
    pub is_rehearsal: Cell<bool>,
    /// A block was wanted that was not read before the capture.
    pub has_lacked: Cell<bool>,
}

impl AtCapture<'_> {
    fn read_unchanged(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mapping = self.maps.find(address);
        if mapping.is_some_and(|it| !it.writable && !it.shared) {
            return self.live.read(address, buffer);
        }
        let (start, mut after) = (address - address % BLOCK, self.rounds.after.borrow_mut());
        if !after.contains_key(&start) && after.len() < MAX_KEPT {
            let mut block = Box::new([0; _]);
            after.extend(
                self.live
                    .read_exact(start, &mut block[..])
                    .map(|()| (start, block)),
            );
        }
        let Some(now) = after.get(&start).map(|it| part(it, address, buffer.len())) else {
            return 0;
        };
        let length = match self.rounds.before.get(&start) {
            _ if self.is_rehearsal.get() => now.len(),
            Some(before) => {
                let pairs = part(before, address, now.len()).iter().zip(now);
                pairs.take_while(|(before, now)| before == now).count()
            }
            None => {
                self.has_lacked.set(true);
                0
            }
        };
        buffer[..length].copy_from_slice(&now[..length]);
        length
    }
}

impl Memory for AtCapture<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        by_blocks(address, buffer, |at, buffer| {
            let copied = match at >= self.stack_start {
                true => self.stack.read(at, buffer),
                false => 0,
            };
            match &mut buffer[copied..] {
                [] => copied,
                rest => copied + self.read_unchanged(at + copied as u64, rest),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bytes(u64, Vec<u8>);

    impl Memory for Bytes {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let start = address.checked_sub(self.0);
            let rest = start.and_then(|start| self.1.get(start as usize..));
            let rest = rest.unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        }
    }

    #[test]
    fn outside_the_stack_only_what_did_not_change_around_the_capture_is_read() {
        let (stack, mut live) = (Bytes(8192, vec![7; 16]), Bytes(0, vec![1; 16384]));
        let mut rounds = Rounds::default();
        let mut round = |live: &Bytes| {
            rounds.begin();
            let memory = AtCapture {
                stack: &stack,
                stack_start: 8200,
                live,
                maps: &Maps::default(),
                rounds: &rounds,
                is_rehearsal: false.into(),
                has_lacked: false.into(),
            };
            [64, 72, 8192, 8200].map(|address| memory.read_u32(address))
        };
        let (old, copied) = (Some(0x0101_0101), Some(0x0707_0707));
        assert_eq!(round(&live), [None, None, None, copied]);
        live.1[74] = 2;
        assert_eq!(round(&live), [old, None, old, copied]);
    }
}
