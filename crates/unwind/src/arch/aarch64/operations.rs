//! What each instruction does to the general-purpose registers and to memory.

use super::{NOP, Word, flow};
use crate::arguments::operation::{
    Address, COMPARISON, Lowered, Operation, Operator, SCRATCH, Source, TARGET, Variable, Width,
};
use crate::flow::Flow;

pub const ARGUMENT_REGISTERS: [Variable; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

const SP: Variable = 31;
/// For a store of several vectors, which may be as long as 256 bytes each.
const ANY_SIZE: u32 = 1 << 16;
const POST_INDEX: u32 = 1;
const PRE_INDEX: u32 = 3;

pub fn lower(bytes: &[u8], address: u64, operations: &mut Vec<Operation>) -> Option<Lowered> {
    let word = Word::first(bytes)?;
    let flow = flow(word, address);
    let mut lowering = Lowering { word, operations };
    let is_direct_call = word.is(0xfc00_0000, 0x9400_0000);
    match flow {
        Flow::Call | Flow::ComputedJump if !is_direct_call => {
            lowering.emit(Operation::add(TARGET, lowering.source(5), 0, Width::Full))
        }
        Flow::Next if word.is_load_or_store() => lowering.transfer(address),
        Flow::Next => {
            if lowering.arithmetic(address).is_none() {
                lowering.anything_else();
            }
        }
        _ => {}
    }
    Some(Lowered {
        length: 4,
        flow,
        callee: is_direct_call.then(|| address.wrapping_add_signed(word.signed(0, 26) * 4)),
        is_padding: word.0 == NOP,
        is_pop: false,
    })
}

struct Lowering<'a> {
    word: Word,
    operations: &'a mut Vec<Operation>,
}

impl Lowering<'_> {
    fn emit(&mut self, operation: Operation) {
        self.operations.push(operation);
    }

    /// The register field at `lowest`, where 31 means the stack pointer.
    fn field(&self, lowest: u32) -> Variable {
        self.word.bits(lowest, 5) as Variable
    }

    /// The same, where 31 means zero.
    fn source(&self, lowest: u32) -> Source {
        match self.field(lowest) {
            SP => Source::Constant(0),
            variable => Source::Variable(variable),
        }
    }

    /// The same, where 31 means that the result is dropped.
    fn result(&self, lowest: u32) -> Variable {
        match self.field(lowest) {
            SP => SCRATCH,
            variable => variable,
        }
    }

    fn width(&self) -> Width {
        [Width::Low, Width::Full][self.word.bits(31, 1) as usize]
    }

    fn compute(&mut self, to: Variable, operator: Operator, left: Source, right: Source) -> Source {
        self.emit(Operation::Compute {
            to,
            operator,
            left,
            right,
            width: self.width(),
        });
        Source::Variable(to)
    }

    fn shifted(&mut self, source: Source, bits: u32) -> Source {
        match bits {
            0 => source,
            _ => self.compute(
                SCRATCH,
                Operator::Multiply,
                source,
                Source::Constant(1 << bits),
            ),
        }
    }

    /// With the flags set and the result dropped, a subtraction is a comparison.
    fn add_or_subtract(&mut self, left: Source, right: Source, may_be_sp: bool) {
        let (subtracts, sets_flags) = (self.word.bits(30, 1) == 1, self.word.bits(29, 1) == 1);
        let (to, operator) = match (subtracts, self.field(0)) {
            (true, SP) if sets_flags => (COMPARISON, Operator::Compare),
            (_, SP) if sets_flags || !may_be_sp => {
                return self.emit(Operation::Clobber(COMPARISON));
            }
            (true, to) => (to, Operator::Subtract),
            (false, to) => (to, Operator::Add),
        };
        self.compute(to, operator, left, right);
    }

    /// The instructions with which compilers move and compute integers.
    fn arithmetic(&mut self, address: u64) -> Option<()> {
        let (word, to) = (self.word, self.result(0));
        let zero = Source::Constant(0);
        if word.is(0x1f00_0000, 0x1000_0000) {
            // adr and adrp.
            let distance = word.signed(5, 19) << 2 | i64::from(word.bits(29, 2));
            let target = match word.bits(31, 1) {
                0 => address.wrapping_add_signed(distance),
                _ => (address & !0xfff).wrapping_add_signed(distance << 12),
            };
            self.emit(Operation::add(to, zero, target as i64, Width::Full));
        } else if word.is(0x1f80_0000, 0x1100_0000) {
            let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
            self.add_or_subtract(
                Source::Variable(self.field(5)),
                Source::Constant(amount),
                true,
            );
        } else if word.is(0x1fe0_0000, 0x0b00_0000) {
            // With a register that is shifted left.
            let right = self.shifted(self.source(16), word.bits(10, 6));
            self.add_or_subtract(self.source(5), right, false);
        } else if word.is(0x1fe0_0000, 0x0b20_0000) {
            // With a register that is extended.
            let (bits, register) = (8 << word.bits(13, 2), self.source(16));
            let right = match (bits, word.bits(15, 1)) {
                (64, _) => register,
                (_, 1) => self.compute(
                    SCRATCH,
                    Operator::SignExtend,
                    register,
                    Source::Constant(bits),
                ),
                _ => self.compute(
                    SCRATCH,
                    Operator::And,
                    register,
                    Source::Constant((1 << bits) - 1),
                ),
            };
            let right = self.shifted(right, word.bits(10, 3));
            self.add_or_subtract(Source::Variable(self.field(5)), right, true);
        } else if word.is(0x1f80_0000, 0x1280_0000) {
            // movn, movz and movk.
            let shift = 16 * word.bits(21, 2);
            let part = i64::from(word.bits(5, 16)) << shift;
            match word.bits(29, 2) {
                0 => self.compute(to, Operator::Add, zero, Source::Constant(!part)),
                2 => self.compute(to, Operator::Add, zero, Source::Constant(part)),
                _ => {
                    let rest = self.compute(
                        to,
                        Operator::And,
                        self.source(0),
                        Source::Constant(!(0xffff << shift)),
                    );
                    self.compute(to, Operator::Or, rest, Source::Constant(part))
                }
            };
        } else if word.is(0x7fe0_ffe0, 0x2a00_03e0) {
            // mov.
            self.compute(to, Operator::Add, self.source(16), zero);
        } else if word.is(0x1f80_0000, 0x1200_0000) {
            let operator = [Operator::And, Operator::Or, Operator::Xor, Operator::And]
                [word.bits(29, 2) as usize];
            let to = if word.bits(29, 2) == 3 {
                to
            } else {
                self.field(0)
            };
            self.compute(
                to,
                operator,
                self.source(5),
                Source::Constant(bit_mask(word)?),
            );
        } else if word.is(0xffff_fc00, 0x9340_7c00) {
            // sxtw.
            self.compute(
                to,
                Operator::SignExtend,
                self.source(5),
                Source::Constant(32),
            );
        } else if word.is(0xffc0_0000, 0x5300_0000) && word.bits(10, 6) + 1 == word.bits(16, 6) {
            // lsl of 32 bits.
            let factor = Source::Constant(1 << 32_u32.checked_sub(word.bits(16, 6))?);
            self.compute(to, Operator::Multiply, self.source(5), factor);
        } else if word.is(0x7fe0_8000, 0x1b00_0000) {
            // madd.
            let product =
                self.compute(SCRATCH, Operator::Multiply, self.source(5), self.source(16));
            self.compute(to, Operator::Add, product, self.source(10));
        } else {
            return None;
        }
        Some(())
    }

    /// Forgets whatever the instruction may write.
    fn anything_else(&mut self) {
        let word = self.word;
        let is_vector = word.is(0x0e00_0000, 0x0e00_0000);
        // Conversions and moves to an integer, umov and smov.
        let gives_integer = word.is(0x5f20_fc00, 0x1e20_0000)
            && !matches!(word.bits(16, 3), 2 | 3 | 7)
            || word.is(0x5f20_0000, 0x1e00_0000)
            || word.is(0xbfe0_ec00, 0x0e00_2c00);
        // Hints, which include the signing of the link register, barriers, and writes to system registers.
        let is_system = word.is(0xffe0_0000, 0xd500_0000);
        let is_conditional_compare = word.is(0x1fe0_0000, 0x1a40_0000);
        let is_scalable = word.is(0x1e00_0000, 0x0400_0000);
        if is_conditional_compare {
            self.emit(Operation::Clobber(COMPARISON));
        } else if word.is(0xff00_0000, 0xd400_0000) {
            // A system call.
            self.emit(Operation::Clobber(0));
        } else if is_scalable && word.bits(29, 3) == 7 {
            self.store_anywhere_above(self.field(5));
        } else if word.is(0xffa0_f800, 0x0420_5000) || word.is(0x1f80_0000, 0x1200_0000) {
            // addvl, which may move the stack pointer.
            self.emit(Operation::Clobber(self.field(0)));
        } else if !is_system && (!is_vector || gives_integer) {
            self.emit(Operation::Clobber(self.result(0)));
        }
    }

    fn store_anywhere_above(&mut self, base: Variable) {
        self.emit(Operation::Store {
            from: None,
            to: Address::at(base, -i64::from(ANY_SIZE)),
            size: 2 * ANY_SIZE,
        });
    }

    fn transfer(&mut self, address: u64) {
        let (word, base) = (self.word, self.field(5));
        let (size, is_vector) = (word.bits(30, 2), word.bits(26, 1) == 1);
        if word.is(0x3a00_0000, 0x2800_0000) {
            let bytes = 4 << if is_vector { size } else { size / 2 };
            let (offset, mode) = (word.signed(15, 7) * bytes, word.bits(23, 2));
            let first = if mode == POST_INDEX { 0 } else { offset };
            let mut halves = [(0, first), (10, first + bytes)];
            // `ldp x0, x1, [x0]` reads both before it changes its base.
            if self.field(0) == base {
                halves.reverse();
            }
            for (field, offset) in halves {
                let is_load = word.bits(22, 1) == 1;
                self.access(
                    field,
                    Address::at(base, offset),
                    bytes as u8,
                    is_load,
                    size == 1,
                );
            }
            self.write_back(mode, offset);
        } else if word.is(0x3b00_0000, 0x1800_0000) {
            let from = Address {
                base: Source::Constant(address as i64),
                offset: word.signed(5, 19) * 4,
                index: None,
            };
            if size < 3 {
                self.access(0, from, if size == 1 { 8 } else { 4 }, true, size == 2);
            }
        } else if word.is(0x3b00_0000, 0x3900_0000)
            || word.is(0x3b20_0000, 0x3800_0000)
            || word.is(0x3b20_0c00, 0x3820_0800)
        {
            self.transfer_one();
        } else {
            // Atomic operations, exclusive accesses, and those of several vectors.
            if is_vector {
                self.store_anywhere_above(base);
            } else {
                let to = Address::at(base, 0);
                self.emit(Operation::Store {
                    from: None,
                    to,
                    size: 16,
                });
                let is_pair = word.is(0xbfa0_7c00, 0x0820_7c00);
                let second = is_pair
                    .then(|| self.field(16) + 1)
                    .filter(|&second| second < SP);
                let has_second_result = word.is(0x3f20_0000, 0x0820_0000);
                let fields = [0, 16].into_iter().chain(has_second_result.then_some(10));
                for variable in Vec::from_iter(fields.map(|field| self.result(field)).chain(second))
                {
                    self.emit(Operation::Clobber(variable));
                }
            }
            if word.is(0xbe80_0000, 0x0c80_0000) || word.is(0xff20_0c00, 0xf820_0c00) {
                self.emit(Operation::Clobber(base));
            }
        }
    }

    fn transfer_one(&mut self) {
        let (word, base) = (self.word, self.field(5));
        let (size, kind, is_vector) = (word.bits(30, 2), word.bits(22, 2), word.bits(26, 1) == 1);
        let (bytes, is_load): (u8, _) = match is_vector {
            true => (1 << (size + kind / 2 * 4).min(4), kind % 2 == 1),
            false => (1 << size, kind != 0),
        };
        let (mut at, mut mode, mut offset) = (Address::at(base, 0), 0, 0);
        if word.bits(24, 1) == 1 {
            at.offset = i64::from(word.bits(10, 12)) * i64::from(bytes);
        } else if word.bits(21, 1) == 1 {
            let scale = if word.bits(12, 1) == 1 { bytes } else { 1 };
            at.index = Some((self.result(16), scale));
        } else {
            (mode, offset) = (word.bits(10, 2), word.signed(12, 9));
            at.offset = if mode == POST_INDEX { 0 } else { offset };
        }
        let is_prefetch = !is_vector && size == 3 && kind == 2;
        if !is_prefetch {
            self.access(0, at, bytes, is_load, kind >= 2);
        }
        if !is_vector && kind == 3 {
            // The sign is extended to 32 bits only.
            let to = self.result(0);
            self.emit(Operation::add(to, Source::Variable(to), 0, Width::Low));
        }
        self.write_back(mode, offset);
    }

    fn access(&mut self, field: u32, at: Address, size: u8, is_load: bool, is_signed: bool) {
        let is_vector = self.word.bits(26, 1) == 1;
        if !is_load {
            self.emit(Operation::Store {
                from: (!is_vector).then(|| self.source(field)),
                to: at,
                size: size.into(),
            });
        } else if !is_vector {
            self.emit(Operation::Load {
                to: self.result(field),
                from: at,
                size,
                is_signed,
            });
        }
    }

    fn write_back(&mut self, mode: u32, offset: i64) {
        if let POST_INDEX | PRE_INDEX = mode {
            let base = self.field(5);
            self.emit(Operation::add(
                base,
                Source::Variable(base),
                offset,
                Width::Full,
            ));
        }
    }
}

/// The immediate of a logical instruction: a run of ones, rotated within an element that is then repeated.
fn bit_mask(word: Word) -> Option<i64> {
    let length = (word.bits(22, 1) << 6 | !word.bits(10, 6) & 0x3f).checked_ilog2()?;
    let size = 1_u32 << length;
    let (ones, rotation) = (word.bits(10, 6) % size + 1, word.bits(16, 6) % size);
    let element = 1_u64.checked_shl(ones)? - 1;
    let repeated = (0..64)
        .step_by(size as usize)
        .fold(0, |all, at| all | element << at);
    Some(repeated.rotate_right(rotation) as i64)
}
