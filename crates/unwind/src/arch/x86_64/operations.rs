//! What each instruction does to the general-purpose registers and to memory.

use hangprobe_instructions::register_class::{B, D, Q, RB, W};
use hangprobe_instructions::{Instruction, Opcode, Operand, RegSpec};

use super::DWARF_NUMBERS;
use crate::arguments::operation::{
    Address, COMPARISON, Lowered, Operation, Operator, SCRATCH, Source, TARGET, Variable, Width,
};

const RAX: Variable = 0;
const RDX: Variable = 1;
const RCX: Variable = 2;
const RBX: Variable = 3;
const RSI: Variable = 4;
const RDI: Variable = 5;
const RBP: Variable = 6;
const RSP: Variable = 7;
const R11: Variable = 11;

/// rdi, rsi, rdx, rcx, r8 and r9.
pub const ARGUMENT_REGISTERS: [Variable; 6] = [RDI, RSI, RDX, RCX, 8, 9];

/// For a store whose size the decoder does not give, such as `xsave`.
const ANY_SIZE: u32 = 1 << 16;

pub fn lower(bytes: &[u8], address: u64, operations: &mut Vec<Operation>) -> Option<Lowered> {
    let instruction = Instruction::decode(bytes, address)?;
    let first = operations.len();
    let mut lowering = Lowering {
        instruction: &instruction,
        end: address.wrapping_add(instruction.length),
        operations,
    };
    if instruction.opcode == Opcode::Invalid {
        // It may write to any register or slot.
        operations.extend((0..16).filter(|&at| at != RSP).map(Operation::Clobber));
        operations.push(Operation::Store {
            from: None,
            to: Address::at(RSP, -i64::from(ANY_SIZE)),
            size: 2 * ANY_SIZE,
        });
    } else if lowering.precisely().is_none() {
        lowering.operations.truncate(first);
        lowering.roughly();
    }
    Some(Lowered {
        length: instruction.length,
        flow: instruction.flow,
        callee: instruction.callee,
        is_padding: instruction.opcode == Opcode::NOP,
        is_pop: instruction.opcode == Opcode::POP,
    })
}

struct Lowering<'a> {
    instruction: &'a Instruction,
    end: u64,
    operations: &'a mut Vec<Operation>,
}

impl Lowering<'_> {
    fn emit(&mut self, operation: Operation) -> Option<()> {
        self.operations.push(operation);
        Some(())
    }

    /// `None` for thread-local storage, and for what is no memory operand.
    fn address(&self, operand: &Operand) -> Option<Address> {
        use Operand::*;
        let (base, index, offset) = match *operand {
            AbsoluteU32 { addr } => (None, None, addr as i32),
            MemDeref { base } | MemDerefMasked { base, .. } => (Some(base), None, 0),
            Disp { base, disp } | DispMasked { base, disp, .. } => (Some(base), None, disp),
            MemIndexScale { index, scale } => (None, Some((index, scale)), 0),
            MemIndexScaleDisp { index, scale, disp } => (None, Some((index, scale)), disp),
            MemBaseIndexScale { base, index, scale }
            | MemBaseIndexScaleMasked {
                base, index, scale, ..
            } => (Some(base), Some((index, scale)), 0),
            MemBaseIndexScaleDisp {
                base,
                index,
                scale,
                disp,
            }
            | MemBaseIndexScaleDispMasked {
                base,
                index,
                scale,
                disp,
                ..
            } => (Some(base), Some((index, scale)), disp),
            _ => return None,
        };
        let prefixes = self.instruction.prefixes()?;
        let whole = |register: RegSpec| variable(register).filter(|_| register.class() == Q);
        let base = match base {
            _ if prefixes.fs() || prefixes.gs() => return None,
            None => Source::Constant(0),
            Some(base) if base == RegSpec::rip() => Source::Constant(self.end as i64),
            Some(base) => Source::Variable(whole(base)?),
        };
        // A gather has a vector for its index.
        let index = index.map(|(index, scale)| (whole(index).unwrap_or(SCRATCH), scale));
        Some(Address {
            base,
            offset: offset.into(),
            index,
        })
    }

    /// Memory is first loaded into the scratch variable.
    fn source(&mut self, operand: &Operand) -> Option<Source> {
        Some(match *operand {
            Operand::ImmediateI8 { imm } => Source::Constant(imm.into()),
            Operand::ImmediateU8 { imm } => Source::Constant(imm.into()),
            Operand::ImmediateI32 { imm } => Source::Constant(imm.into()),
            Operand::ImmediateU32 { imm } => Source::Constant(imm.into()),
            Operand::ImmediateI64 { imm } => Source::Constant(imm),
            Operand::ImmediateU64 { imm } => Source::Constant(imm as i64),
            Operand::Register { .. } => Source::Variable(wide(operand)?.0),
            _ => {
                self.load(SCRATCH, operand, false)?;
                Source::Variable(SCRATCH)
            }
        })
    }

    fn load(&mut self, to: Variable, operand: &Operand, is_signed: bool) -> Option<()> {
        let (from, size) = (
            self.address(operand)?,
            self.instruction.access_size().filter(|&size| size <= 8)?,
        );
        self.emit(Operation::Load {
            to,
            from,
            size,
            is_signed,
        })
    }

    fn compute(
        &mut self,
        (to, width): (Variable, Width),
        operator: Operator,
        left: Source,
        right: Source,
    ) -> Option<()> {
        self.emit(Operation::Compute {
            to,
            operator,
            left,
            right,
            width,
        })
    }

    fn move_stack(&mut self, offset: i64) -> Option<()> {
        self.emit(Operation::add(
            RSP,
            Source::Variable(RSP),
            offset,
            Width::Full,
        ))
    }

    fn pop(&mut self, to: Variable) -> Option<()> {
        self.emit(load_word(to, Address::at(RSP, 0)));
        self.move_stack(8)
    }

    /// The instructions with which compilers move and compute integers.
    fn precisely(&mut self) -> Option<()> {
        use Opcode::*;
        let (opcode, first, second) = (
            self.instruction.opcode,
            self.instruction.operand(0),
            self.instruction.operand(1),
        );
        match opcode {
            PUSH => {
                let (from, to) = (self.source(&first), Address::at(RSP, -8));
                self.emit(Operation::Store { from, to, size: 8 });
                self.move_stack(-8)
            }
            POP => self.pop(wide(&first).filter(|&(to, _)| to != RSP)?.0),
            LEAVE => {
                self.emit(Operation::add(RSP, Source::Variable(RBP), 0, Width::Full));
                self.pop(RBP)
            }
            CALL | JMP if first.is_memory() => match self.address(&first) {
                Some(from) => self.emit(load_word(TARGET, from)),
                None => self.emit(Operation::Clobber(TARGET)),
            },
            CALL | JMP => match wide(&first) {
                Some((from, _)) => self.emit(Operation::add(
                    TARGET,
                    Source::Variable(from),
                    0,
                    Width::Full,
                )),
                None => Some(()),
            },
            MOV if first.is_memory() => {
                let (to, size) = (
                    self.address(&first)?,
                    self.instruction.access_size()?.into(),
                );
                let from = self.source(&second);
                self.emit(Operation::Store { from, to, size })
            }
            MOV | MOVZX if second.is_memory() => self.load(wide(&first)?.0, &second, false),
            MOV => {
                let ((to, width), from) = (wide(&first)?, self.source(&second)?);
                self.emit(Operation::add(to, from, 0, width))
            }
            MOVSXD if second.is_memory() => {
                let (to, _) = wide(&first).filter(|&(_, width)| width == Width::Full)?;
                self.load(to, &second, true)
            }
            MOVSXD => {
                let from = self.source(&second)?;
                self.compute(
                    wide(&first)?,
                    Operator::SignExtend,
                    from,
                    Source::Constant(32),
                )
            }
            CDQE => self.compute(
                (RAX, Width::Full),
                Operator::SignExtend,
                Source::Variable(RAX),
                Source::Constant(32),
            ),
            LEA => self.sum(wide(&first)?, self.address(&second)?),
            XOR | SUB if first == second => self.emit(Operation::add(
                wide(&first)?.0,
                Source::Constant(0),
                0,
                Width::Full,
            )),
            IMUL if self.instruction.operands().count() == 3 => {
                let (left, right) = (
                    self.source(&second)?,
                    self.source(&self.instruction.operand(2))?,
                );
                self.compute(wide(&first)?, Operator::Multiply, left, right)
            }
            CMP => {
                let ((left, width), right) = (wide(&first)?, self.source(&second)?);
                self.compute(
                    (COMPARISON, width),
                    Operator::Compare,
                    Source::Variable(left),
                    right,
                )
            }
            _ => {
                let to = wide(&first)?;
                let (operator, right) = match opcode {
                    ADD => (Operator::Add, self.source(&second)?),
                    SUB => (Operator::Subtract, self.source(&second)?),
                    IMUL => (Operator::Multiply, self.source(&second)?),
                    AND => (Operator::And, self.source(&second)?),
                    OR => (Operator::Or, self.source(&second)?),
                    XOR => (Operator::Xor, self.source(&second)?),
                    INC => (Operator::Add, Source::Constant(1)),
                    DEC => (Operator::Add, Source::Constant(-1)),
                    SHL | SAL => match self.source(&second)? {
                        Source::Constant(bits @ 0..32) => {
                            (Operator::Multiply, Source::Constant(1 << bits))
                        }
                        _ => return None,
                    },
                    _ => return None,
                };
                self.compute(to, operator, Source::Variable(to.0), right)
            }
        }
    }

    fn sum(&mut self, (to, width): (Variable, Width), address: Address) -> Option<()> {
        let Some((index, scale)) = address.index else {
            return self.emit(Operation::add(to, address.base, address.offset, width));
        };
        let mut scaled = Source::Variable(index);
        if scale > 1 {
            self.compute(
                (TARGET, width),
                Operator::Multiply,
                scaled,
                Source::Constant(scale.into()),
            );
            scaled = Source::Variable(TARGET);
        }
        self.emit(Operation::add(SCRATCH, address.base, address.offset, width));
        self.compute(
            (to, width),
            Operator::Add,
            Source::Variable(SCRATCH),
            scaled,
        )
    }

    /// Forgets whatever the instruction may write.
    fn roughly(&mut self) {
        use Opcode::*;
        let opcode = self.instruction.opcode;
        let operands = Vec::from_iter(self.instruction.operands());
        let is_special = |operand: &Operand| match *operand {
            Operand::Register { reg } => variable(reg).is_none(),
            _ => !operand.is_memory() && operand.width() > Some(8),
        };
        let is_string = matches!(opcode, MOVS | STOS | LODS | CMPS | SCAS);
        let (written, implied): (usize, &[Variable]) = match opcode {
            CMP | TEST | BT => (0, &[COMPARISON]),
            NOP | RETURN | ENDBR64 | MFENCE | LFENCE | SFENCE | VZEROUPPER | PREFETCH0
            | PREFETCH1 | PREFETCH2 | PREFETCHNTA | PREFETCHW | UD2 | INT | HLT => (0, &[]),
            _ if opcode.is_jcc() => (0, &[]),
            IMUL if operands.len() > 1 => (1, &[]),
            MUL | IMUL | DIV | IDIV | RDTSC => (0, &[RAX, RDX]),
            CDQ | CQO | CWD => (0, &[RDX]),
            CBW | CWDE => (0, &[RAX]),
            CMPXCHG => (1, &[RAX]),
            CMPXCHG8B | CMPXCHG16B => (1, &[RAX, RDX]),
            XCHG | XADD | MULX => (2, &[]),
            POP | POPF | PUSHF => (1, &[RSP]),
            ENTER => (0, &[RSP, RBP]),
            CPUID => (0, &[RAX, RBX, RCX, RDX]),
            PCMPESTRI | PCMPISTRI | VPCMPESTRI | VPCMPISTRI => (0, &[RCX]),
            MOV | MOVZX | MOVSX | MOVSXD | LEA | ADD | ADC | SUB | SBB | AND | OR | XOR | NOT
            | NEG | INC | DEC | SHL | SAL | SHR | SAR | ROL | ROR | SHLD | SHRD | BTS | BTR
            | BTC | BSF | BSR | BSWAP | TZCNT | LZCNT | POPCNT | ANDN | SHLX | SHRX | SARX
            | RORX | BZHI | MOVBE | MOVNTI => (1, &[]),
            _ if opcode.is_cmovcc() || opcode.is_setcc() => (1, &[]),
            _ if !is_string && operands.iter().any(is_special) => (1, &[]),
            _ => (2, &[RAX, RCX, RDX, RSI, RDI, R11]),
        };
        for operand in operands.iter().take(written) {
            if operand.is_memory() {
                self.operations.push(Operation::Clobber(SCRATCH));
                let to = self.address(operand).filter(|_| !is_string);
                self.operations.push(Operation::Store {
                    from: None,
                    to: to.unwrap_or(Address::at(SCRATCH, 0)),
                    size: self.instruction.access_size().map_or(ANY_SIZE, u32::from),
                });
            } else if let Operand::Register { reg } = *operand {
                self.operations
                    .extend(variable(reg).map(Operation::Clobber));
            }
        }
        // A pointer to the frame may be copied by an instruction that is not followed, such as `cmov` or `movq`.
        if let Some((from @ (RSP | RBP), Width::Full)) =
            operands.get(1).and_then(wide).filter(|_| written > 0)
        {
            self.operations.push(Operation::add(
                SCRATCH,
                Source::Variable(from),
                0,
                Width::Full,
            ));
        }
        self.operations
            .extend(implied.iter().copied().map(Operation::Clobber));
    }
}

/// The register of which this is a part.
fn variable(register: RegSpec) -> Option<Variable> {
    let number = match register.class() {
        Q | D | W | RB => register.num(),
        // ah to bh follow al to bl.
        B => register.num() & 3,
        _ => return None,
    };
    Some(*DWARF_NUMBERS.get(usize::from(number))? as Variable)
}

/// A register of 32 or 64 bits, a write to which leaves nothing of its old value.
fn wide(operand: &Operand) -> Option<(Variable, Width)> {
    let Operand::Register { reg } = *operand else {
        return None;
    };
    let width = match reg.class() {
        Q => Width::Full,
        D => Width::Low,
        _ => return None,
    };
    Some((variable(reg)?, width))
}

fn load_word(to: Variable, from: Address) -> Operation {
    Operation::Load {
        to,
        from,
        size: 8,
        is_signed: false,
    }
}
