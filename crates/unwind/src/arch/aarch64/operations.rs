//! What each instruction does to the general-purpose registers and to memory.

use hangprobe_instructions::{
    Access, AccessKind, Flow, Instruction, LINK_REGISTER, Opcode, Operand, STACK_POINTER,
    ShiftStyle, SizeCode, Undecoded, WriteBack, register,
};

use super::NOP;
use crate::arguments::operation::{
    Address, COMPARISON, Lowered, Operation, Operator, SCRATCH, Source, TARGET, Variable, Width,
};

pub const ARGUMENT_REGISTERS: [Variable; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

/// For a store of several vectors, which may be as long as 256 bytes each.
const ANY_SIZE: u32 = 1 << 16;
/// The most that an atomic instruction writes.
const ATOMIC_SIZE: u32 = 16;
const ZERO: Source = Source::Constant(0);

pub fn lower(bytes: &[u8], address: u64, operations: &mut Vec<Operation>) -> Option<Lowered> {
    let instruction = Instruction::decode(bytes, address)?;
    add_operations(&instruction, operations);
    Some(Lowered {
        length: instruction.length,
        flow: instruction.flow,
        callee: instruction.callee,
        is_padding: bytes.starts_with(&NOP.to_le_bytes()),
        is_pop: false,
    })
}

pub(super) fn add_operations(instruction: &Instruction, operations: &mut Vec<Operation>) {
    let first = operations.len();
    let mut lowering = Lowering {
        instruction,
        operations,
    };
    if let Some(class) = instruction.undecoded {
        lowering.undecoded(class);
    } else if let Some(access) = instruction.access() {
        lowering.transfer(access);
    } else if instruction.flow == Flow::Next {
        if lowering.arithmetic().is_none() {
            lowering.operations.truncate(first);
            lowering.anything_else();
        }
    } else if matches!(instruction.flow, Flow::Call | Flow::ComputedJump)
        && instruction.callee.is_none()
    {
        let target = source(instruction.operands[0]);
        lowering.emit(Operation::add(TARGET, target, 0, Width::Full));
    }
}

/// Of an operand that is a general-purpose register.
fn source(operand: Operand) -> Source {
    register(operand).map_or(ZERO, |number| Source::Variable(number as Variable))
}

/// What goes to the zero register is dropped.
fn destination(operand: Operand) -> Variable {
    register(operand).map_or(SCRATCH, |number| number as Variable)
}

struct Lowering<'a> {
    instruction: &'a Instruction,
    operations: &'a mut Vec<Operation>,
}

impl Lowering<'_> {
    fn emit(&mut self, operation: Operation) {
        self.operations.push(operation);
    }

    fn width(&self) -> Width {
        match self.instruction.operands[0] {
            Operand::Register(SizeCode::W, _) | Operand::RegisterOrSP(SizeCode::W, _) => Width::Low,
            _ => Width::Full,
        }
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

    fn with_constant(
        &mut self,
        to: Variable,
        operator: Operator,
        left: Source,
        right: i64,
    ) -> Source {
        self.compute(to, operator, left, Source::Constant(right))
    }

    /// The last operand of an arithmetic or logical instruction, once it is extended and shifted.
    fn value(&mut self, operand: Operand) -> Option<Source> {
        use ShiftStyle::*;
        let (style, shift) = match operand {
            Operand::Immediate(value) => return Some(Source::Constant(value.into())),
            Operand::Imm64(value) => return Some(Source::Constant(value as i64)),
            Operand::ImmShift(value, shift) => {
                return Some(Source::Constant(
                    i64::from(value).checked_shl(shift.into())?,
                ));
            }
            // yaxpeax leaves out the `uxtw` of a 32-bit register that is added to one of 64.
            Operand::Register(SizeCode::W, _) if self.width() == Width::Full => (UXTW, 0),
            Operand::RegShift(LSL, shift, SizeCode::W, _) if self.width() == Width::Full => {
                (UXTW, shift)
            }
            Operand::Register(..) => return Some(source(operand)),
            Operand::RegShift(style, shift, ..) => (style, shift),
            _ => return None,
        };
        let mut extend = |operator, by| self.with_constant(SCRATCH, operator, source(operand), by);
        let extended = match style {
            LSL | UXTX | SXTX => source(operand),
            UXTB => extend(Operator::And, 0xff),
            UXTH => extend(Operator::And, 0xffff),
            UXTW => extend(Operator::And, 0xffff_ffff),
            SXTB => extend(Operator::SignExtend, 8),
            SXTH => extend(Operator::SignExtend, 16),
            SXTW => extend(Operator::SignExtend, 32),
            LSR | ASR | ROR => return None,
        };
        Some(match 1_i64.checked_shl(shift.into())? {
            1 => extended,
            factor => self.with_constant(SCRATCH, Operator::Multiply, extended, factor),
        })
    }

    /// The instructions with which compilers move and compute integers.
    fn arithmetic(&mut self) -> Option<Source> {
        use Opcode::*;
        let (opcode, [first, second, third, fourth]) =
            (self.instruction.opcode, self.instruction.operands);
        if !matches!(first, Operand::Register(..) | Operand::RegisterOrSP(..)) {
            return None;
        }
        let (to, left) = (destination(first), source(second));
        let (to, operator, left, right) = match (opcode, second, third, fourth) {
            (ADR | ADRP, ..) => {
                let target = self.instruction.target()? as i64;
                (to, Operator::Add, ZERO, Source::Constant(target))
            }
            // With the flags set and the result dropped, a subtraction is a comparison.
            (SUBS, ..) if to == SCRATCH => {
                (COMPARISON, Operator::Compare, left, self.value(third)?)
            }
            (ADD | ADDS | SUB, ..) if to == SCRATCH => return None,
            (ADD | ADDS, ..) => (to, Operator::Add, left, self.value(third)?),
            (SUB | SUBS, ..) => (to, Operator::Subtract, left, self.value(third)?),
            (MOVZ, ..) => (to, Operator::Add, ZERO, self.value(second)?),
            (MOVN, Operand::ImmShift(part, shift), ..) => {
                let value = Source::Constant(!(i64::from(part) << shift));
                (to, Operator::Add, ZERO, value)
            }
            (MOVK, Operand::ImmShift(_, shift), ..) => {
                let rest = self.with_constant(to, Operator::And, source(first), !(0xffff << shift));
                (to, Operator::Or, rest, self.value(second)?)
            }
            // mov.
            (ORR, _, Operand::RegShift(ShiftStyle::LSL, 0, ..), _) if left == ZERO => {
                (to, Operator::Add, source(third), ZERO)
            }
            (AND | ANDS, ..) => (to, Operator::And, left, self.value(third)?),
            (ORR, ..) => (to, Operator::Or, left, self.value(third)?),
            (EOR, ..) => (to, Operator::Xor, left, self.value(third)?),
            // sxtw.
            (SBFM, _, Operand::Immediate(0), Operand::Immediate(31))
                if self.width() == Width::Full =>
            {
                (to, Operator::SignExtend, left, Source::Constant(32))
            }
            // lsl of 32 bits.
            (UBFM, _, Operand::Immediate(rotation), Operand::Immediate(top))
                if self.width() == Width::Low && top + 1 == rotation =>
            {
                let factor = 1 << 32_u32.checked_sub(rotation)?;
                (to, Operator::Multiply, left, Source::Constant(factor))
            }
            (MADD, ..) => {
                let product = self.compute(SCRATCH, Operator::Multiply, left, source(third));
                (to, Operator::Add, product, source(fourth))
            }
            _ => return None,
        };
        Some(self.compute(to, operator, left, right))
    }

    /// Forgets whatever the instruction may write.
    fn anything_else(&mut self) {
        use Opcode::*;
        let written = match (self.instruction.opcode, self.instruction.result()) {
            (SVC, _) => 0,
            // A return address is the same with its signature and without.
            (
                PACIA | PACIB | PACIZA | PACIZB | AUTIA | AUTIB | AUTIZA | AUTIZB | XPACI,
                Some(LINK_REGISTER),
            ) => return,
            (_, Some(number)) => number as Variable,
            (CCMN | CCMP | ADDS | SUBS, None) => COMPARISON,
            _ => return,
        };
        self.emit(Operation::Clobber(written));
    }

    fn undecoded(&mut self, class: Undecoded) {
        match class {
            Undecoded::VectorLength(number) => self.clobber(number),
            Undecoded::Vector(STACK_POINTER) => {}
            Undecoded::Vector(number) => self.clobber(number),
            Undecoded::VectorStore(base) => self.store_anywhere_near(base),
            Undecoded::Other(numbers) => {
                numbers
                    .into_iter()
                    .for_each(|number| self.store_anywhere_near(number));
                let general = numbers
                    .into_iter()
                    .filter(|&number| number != STACK_POINTER);
                general.for_each(|number| self.clobber(number));
            }
        }
    }

    fn clobber(&mut self, number: u16) {
        self.emit(Operation::Clobber(number as Variable));
    }

    fn store_anywhere_near(&mut self, base: u16) {
        self.emit(Operation::Store {
            from: None,
            to: Address::at(base as Variable, -i64::from(ANY_SIZE)),
            size: 2 * ANY_SIZE,
        });
    }

    fn transfer(&mut self, access: Access) {
        let base = (access.base).map_or(ZERO, |base| Source::Variable(base as Variable));
        let at = |index: usize, size: u8| Address {
            base,
            offset: access.offset.wrapping_add(index as i64 * i64::from(size)),
            index: (access.index).map(|(index, scale)| (index as Variable, scale)),
        };
        let mut registers: Vec<_> = self.instruction.transferred().enumerate().collect();
        match access.kind {
            AccessKind::Load { size, is_signed } => {
                // `ldp x0, x1, [x0]` reads both before it changes its base.
                registers.sort_by_key(|&(_, operand)| register(operand) == access.base);
                for (index, operand) in registers {
                    self.load(operand, at(index, size), size, is_signed);
                }
            }
            AccessKind::Store { size } => {
                for (index, operand) in registers {
                    self.emit(Operation::Store {
                        from: matches!(operand, Operand::Register(..)).then(|| source(operand)),
                        to: at(index, size),
                        size: size.into(),
                    });
                }
            }
            AccessKind::StoreVectors => {
                (access.base.into_iter()).for_each(|base| self.store_anywhere_near(base))
            }
            AccessKind::LoadVectors | AccessKind::Prefetch => {}
            AccessKind::Update | AccessKind::Exchange => {
                self.emit(Operation::Store {
                    from: None,
                    to: at(0, 0),
                    size: ATOMIC_SIZE,
                });
                let numbers = registers
                    .into_iter()
                    .flat_map(|(_, operand)| match operand {
                        Operand::RegisterPair(_, first) => [Some(first), Some(first + 1)],
                        _ => [register(operand), None],
                    });
                let general = numbers.flatten().filter(|&number| number < STACK_POINTER);
                general.for_each(|number| self.clobber(number));
            }
        }
        match (access.base, access.write_back) {
            (Some(to), WriteBack::Add(step)) => {
                self.emit(Operation::add(to as Variable, base, step, Width::Full))
            }
            (Some(to), WriteBack::AddRegister) => self.clobber(to),
            _ => {}
        }
    }

    fn load(&mut self, operand: Operand, from: Address, size: u8, is_signed: bool) {
        let Operand::Register(width, _) = operand else {
            return;
        };
        let to = destination(operand);
        self.emit(Operation::Load {
            to,
            from,
            size,
            is_signed,
        });
        if is_signed && width == SizeCode::W {
            // The sign is extended to 32 bits only.
            self.emit(Operation::add(to, Source::Variable(to), 0, Width::Low));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_register_is_extended_before_it_is_added() {
        let compute = |to, operator, left, right| Operation::Compute {
            to,
            operator,
            left: Source::Variable(left),
            right,
            width: Width::Full,
        };
        let mut operations = Vec::new();
        // add x0, x1, w2, uxtw
        lower(&0x8b22_4020_u32.to_le_bytes(), 0, &mut operations);
        let extend = compute(SCRATCH, Operator::And, 2, Source::Constant(0xffff_ffff));
        let add = compute(0, Operator::Add, 1, Source::Variable(SCRATCH));
        assert_eq!(operations, [extend, add]);
    }
}
