//! The `with` blocks that a frame is in. Each keeps its manager's `__exit__` on the frame's stack of values.

use super::{Frame, Object, cached};
use crate::objects::Heap;
use crate::read_cache::Torn;

const MAX_TABLE: u64 = 1 << 16;
/// Python allows no more nested blocks than this.
const MAX_BLOCKS: usize = 42;
/// Of the managers that one manager stands for.
const MAX_INNER: usize = 64;
const MAX_NESTING: u32 = 4;

/// The type of a `PyTryBlock` for a `try` or a `with`.
const SETUP_FINALLY: i32 = 122;

/// An entry of `co_exceptiontable`. Offsets are in bytes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Handler {
    start: u32,
    end: u32,
    target: u32,
    /// How many values stay on the stack.
    depth: usize,
    /// That of a `with` block does.
    saves_place: bool,
}

impl<'a> Frame<'a> {
    /// The managers of the `with` and `async with` blocks whose bodies it is in. An `ExitStack` brings those that it has
    /// entered, and a `contextmanager` those that its generator is in.
    pub(crate) fn contexts(&self) -> Vec<Object<'a>> {
        let mut found = Vec::new();
        self.add_contexts(&mut found, MAX_NESTING);
        found
    }

    fn add_contexts(&self, found: &mut Vec<Object<'a>>, nesting: u32) {
        let mut depths = self.block_depths().unwrap_or_default();
        depths.dedup();
        for manager in depths.into_iter().filter_map(|depth| self.manager(depth)) {
            add_manager(manager, found, nesting);
        }
    }

    fn manager(&self, depth: usize) -> Option<Object<'a>> {
        let top = self.names()?.slots.len() + depth;
        // From 3.14 a method and its object have a slot each, unless the method is bound already.
        let (exit, receiver) = match self.objects.version.0 {
            ..=13 if depth >= 1 => (self.slot(top - 1)?, None),
            14.. if depth >= 2 => (self.slot(top - 2)?, self.slot(top - 1)),
            _ => return None,
        };
        matches!(&*exit.function_name()?, "__exit__" | "__aexit__")
            .then(|| receiver.or_else(|| exit.receiver()))
            .flatten()
    }

    /// The height of the stack at the start of each block that may be a `with`.
    fn block_depths(&self) -> Option<Vec<usize>> {
        let objects = self.objects;
        // `f_iblock`
        let count = match objects.version.0 {
            ..=9 => 112,
            10 => 104,
            _ => {
                let table = cached(&objects.exception_tables, self.code_address, || {
                    let table = objects.read(|heap| {
                        let field = self.code_address + heap.layout.code.names + 8;
                        let table = heap.memory.word(field)?;
                        heap.bytes(table, MAX_TABLE)
                    });
                    Some(parse(&table?))
                });
                return Some(enclosing(&table?, self.offset.try_into().ok()?));
            }
        };
        objects.read(|heap| block_stack(heap, self.address + count))
    }
}

fn add_manager<'a>(manager: Object<'a>, found: &mut Vec<Object<'a>>, nesting: u32) {
    if nesting == 0 || found.len() >= MAX_INNER * MAX_BLOCKS {
        return;
    }
    found.push(manager);
    if manager.is_instance("_GeneratorContextManagerBase") {
        if let Some(frame) = manager.attribute("gen").and_then(Object::generator_frame) {
            frame.add_contexts(found, nesting - 1);
        }
    } else if manager.is_instance("_BaseExitStack") {
        let entered = manager.attribute("_exit_callbacks");
        let entered = entered.and_then(|entered| entered.elements(MAX_INNER));
        for pair in entered.unwrap_or_default() {
            if let Some(inner) = pair.elements(2).and_then(|pair| pair.last()?.receiver()) {
                add_manager(inner, found, nesting - 1);
            }
        }
    }
}

/// The blocks start two words after their count. Each is a type, a handler and a level.
fn block_stack(heap: &mut Heap, count: u64) -> Result<Vec<usize>, Torn> {
    let mut depths = Vec::new();
    for index in 0..heap.memory.int(count)?.clamp(0, MAX_BLOCKS as i32) {
        let block = count + 8 + index as u64 * 12;
        if heap.memory.int(block)? == SETUP_FINALLY {
            depths.push(usize::from(heap.memory.int(block + 8)? as u16));
        }
    }
    Ok(depths)
}

/// An entry is four numbers, each in bytes of six bits with the highest first. Bit 6 says that more follow.
fn parse(table: &[u8]) -> Vec<Handler> {
    let numbers: Vec<u32> = (table.split_inclusive(|byte| byte & 0x40 == 0))
        .map(|bytes| {
            let digits = bytes.iter().map(|byte| u32::from(byte & 0x3f));
            digits.fold(0, |high, low| (high << 6 | low) & 0xfff_ffff)
        })
        .collect();
    let handler = |&[start, length, target, depth]: &[u32; 4]| Handler {
        start: start * 2,
        end: (start + length) * 2,
        target: target * 2,
        depth: depth as usize >> 1,
        saves_place: depth & 1 == 1,
    };
    numbers.as_chunks().0.iter().map(handler).collect()
}

/// The table gives only the innermost block of an instruction. The next one out is that of its handler's code.
fn enclosing(table: &[Handler], offset: u32) -> Vec<usize> {
    let covering = |offset| {
        let index = table.partition_point(|handler| handler.end <= offset);
        table.get(index).filter(|handler| handler.start <= offset)
    };
    let chain = std::iter::successors(covering(offset), |handler| covering(handler.target));
    let (mut depths, mut live) = (Vec::new(), usize::MAX);
    for handler in chain.take(4 * MAX_BLOCKS) {
        // A handler's own clean-up counts values that are not on the stack yet.
        if handler.depth <= live {
            live = handler.depth;
            depths.extend(handler.saves_place.then_some(live));
        }
    }
    depths
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_table_gives_depths_that_only_fall(table in prop::collection::vec(any::<u8>(), 0..200), offset in 0..256_u32) {
            prop_assert!(enclosing(&parse(&table), offset).is_sorted_by(|inner, outer| inner >= outer));
        }
    }
}
