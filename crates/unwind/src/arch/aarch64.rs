mod operations;

use hangprobe_instructions::{
    AccessKind, Flow, Instruction, Opcode, Undecoded, WriteBack, register,
};
use hangprobe_model::{CodeAddress, Maps, Memory, Register, Registers};

use super::{CallOperand, read_words};
use crate::arguments::operation::{Address, Operation, Operator, Source, Variable, Width};
use crate::code::Code;
use crate::flow::Tracked::{Frame, Link, Stack};
use crate::flow::{Effect, Step, Tracked};
use crate::signal;
pub(crate) use operations::{ARGUMENT_REGISTERS, lower};

pub const LINK_REGISTER: Option<Register> = Some(hangprobe_model::arch::LINK_REGISTER);
pub const PUSHED_BY_CALL: u64 = 0;

/// In the kernel's `rt_sigframe`.
pub const SIGNAL_INFO_OFFSET: u64 = 0;
pub const SIGNAL_MASK_OFFSET: u64 = 168;
const FAULT_ADDRESS_OFFSET: u64 = 304;
const SIGNAL_REGISTERS_OFFSET: u64 = 312;

const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;
const SVC: u32 = 0xd400_0001;

fn first_word(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?))
}

fn last_word(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.last_chunk()?))
}

/// Those of `code`, after any no-ops that it starts with.
fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let words = code.chunks(4).zip(0..);
    words
        .skip_while(|(bytes, _)| padding(bytes).is_some())
        .map_while(move |(bytes, index)| {
            Instruction::decode(bytes, address.wrapping_add(index * 4))
        })
}

/// Pointer authentication signs a return address in the bits above those that any mapping needs.
pub fn without_signature(address: u64, maps: &Maps) -> u64 {
    let highest = maps
        .all()
        .last()
        .map_or(u64::MAX, |mapping| mapping.end - 1);
    address & u64::MAX >> highest.leading_zeros()
}

/// The length of the no-op that `bytes` start with.
pub fn padding(bytes: &[u8]) -> Option<u64> {
    matches!(first_word(bytes)?, NOP | BTI_C).then_some(4)
}

pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    let instruction = Instruction::decode(bytes, address)?;
    let mut operations = Vec::new();
    // Matrix kernels keep results in z29 and z30, which are not x29 and x30.
    if !matches!(instruction.undecoded, Some(Undecoded::Vector(_))) {
        operations::add_operations(&instruction, &mut operations);
    }
    let mut effects: Vec<_> = operations.into_iter().filter_map(effect).collect();
    if instruction.flow == Flow::Call {
        effects.push(Effect::Clobber(Link));
    }
    Some(Step {
        length: instruction.length,
        effects,
        flow: instruction.flow,
    })
}

fn tracked(variable: Variable) -> Option<Tracked> {
    let index = usize::from(variable).checked_sub(29)?;
    [Frame, Link, Stack].get(index).copied()
}

fn slot(address: Address) -> Option<(Tracked, i64)> {
    match (address.base, address.index) {
        (Source::Variable(base), None) => Some((tracked(base)?, address.offset)),
        _ => None,
    }
}

fn effect(operation: Operation) -> Option<Effect> {
    match operation {
        Operation::Compute {
            to,
            operator: operator @ (Operator::Add | Operator::Subtract),
            left: Source::Variable(from),
            right: Source::Constant(amount),
            width: Width::Full,
        } => {
            let offset = match operator {
                Operator::Add => amount,
                _ => amount.wrapping_neg(),
            };
            Some(match (tracked(to)?, tracked(from)) {
                (to, Some(from)) => Effect::Add { to, from, offset },
                (Stack, None) => Effect::Restore {
                    from: Register(from.into()),
                    offset,
                },
                (to, None) => Effect::Clobber(to),
            })
        }
        Operation::Load { to, from, size, .. } => Some(match (tracked(to)?, slot(from), size) {
            (to, Some((base, offset)), 8) => Effect::Load { to, base, offset },
            (to, ..) => Effect::Clobber(to),
        }),
        Operation::Store {
            from: Some(Source::Variable(from)),
            to,
            size: 8,
        } => {
            let (from, (base, offset)) = (tracked(from)?, slot(to)?);
            Some(Effect::Store { from, base, offset })
        }
        Operation::Store { .. } => None,
        Operation::Compute { to, .. } | Operation::Clobber(to) => tracked(to).map(Effect::Clobber),
    }
}

pub fn call_before(before: &[u8], end: u64, _: impl Fn(u64) -> bool) -> Option<CallOperand> {
    let call = Instruction::decode(before.last_chunk::<4>()?, end.wrapping_sub(4))?;
    (call.flow == Flow::Call && end.is_multiple_of(4)).then(|| {
        call.callee
            .map_or(CallOperand::Computed, CallOperand::Direct)
    })
}

/// Where `stp x29, x30, [sp, offset]` is, with or without writeback. A mask finds it faster than decoding would.
pub fn prologues(code: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let words = code.as_chunks().0.iter().enumerate();
    words
        .filter(|&(_, &word)| u32::from_le_bytes(word) & 0xff40_7fff == 0xa900_7bfd)
        .map(|(index, _)| index * 4)
}

/// The slot that a PLT entry jumps through: it starts with `adrp x16, page; ldr x17, [x16, offset]`.
pub fn plt_slot(entry: &[u8], address: u64) -> Option<u64> {
    let mut entry = instructions(entry, address);
    let page = entry
        .next()
        .filter(|it| it.opcode == Opcode::ADRP && it.result() == Some(16))?;
    let load = entry
        .next()
        .filter(|it| it.opcode == Opcode::LDR && register(it.operands[0]) == Some(17))?;
    let access = load.access()?;
    ((access.base, access.index, access.write_back) == (Some(16), None, WriteBack::None))
        .then_some(page.target()?.wrapping_add_signed(access.offset))
}

/// The PLT's header has no unwind table, and starts with `stp x16, x30, [sp, -16]!`.
pub fn pushed_by_plt(before: &[u8]) -> u64 {
    if before
        .rchunks(4)
        .take(4)
        .any(|bytes| first_word(bytes) == Some(0xa9bf_7bf0))
    {
        16
    } else {
        0
    }
}

/// Whether the address is at either instruction of `mov x8, SYS_rt_sigreturn; svc 0`.
pub fn is_signal_return(before: &[u8], after: &[u8]) -> bool {
    let words = [
        last_word(before),
        first_word(after),
        after.get(4..).and_then(first_word),
    ];
    words
        .windows(2)
        .any(|pair| pair == [Some(0xd280_1168), Some(SVC)])
}

/// glibc's `__startcontext`, which begins with `mov x0, x19; cbnz x0, setcontext`.
pub fn is_context_start(code: &[u8]) -> bool {
    let parts = instructions(code, 0).map(|it| (it.opcode, it.operands.map(register)));
    parts.take(2).eq([
        (Opcode::ORR, [Some(0), None, Some(19), None]),
        (Opcode::CBNZ, [Some(0), None, None, None]),
    ])
}

pub fn interrupted_registers(stack: &dyn Memory, frame: u64) -> Option<Registers> {
    read_words(stack, frame.wrapping_add(SIGNAL_REGISTERS_OFFSET)).map(Registers::all)
}

/// The signal of a fault, or the one that the thread had just sent with `tgkill`, as `abort` and `raise` do.
pub fn self_inflicted_signal(
    code: &Code,
    stack: &dyn Memory,
    frame: u64,
    interrupted: &Registers,
) -> Option<i32> {
    const SYS_TGKILL: u64 = 131;
    const SIGILL: i32 = 4;
    const SIGTRAP: i32 = 5;
    /// How far an access may be from its base register.
    const REACH: u64 = 1 << 16;
    let (pc, register) = (interrupted.pc()?, |number| {
        interrupted.get(Register(number))
    });
    if !code.space.is_code(pc) {
        return Some(signal::SIGSEGV);
    }
    let (before, after) = code.window(CodeAddress::Exact(pc))?;
    if last_word(&before) == Some(SVC) {
        return (register(8)? == SYS_TGKILL && register(0)? == 0).then_some(register(2)? as i32);
    }
    let instruction = Instruction::decode(&after, pc)?;
    match instruction.opcode {
        Opcode::BRK => return Some(SIGTRAP),
        _ if instruction.flow == Flow::Trap => return Some(SIGILL),
        _ => {}
    }
    // The address is that of the thread's last fault, however old, so the instruction must be an access to it.
    let address = stack.read_u64(frame.wrapping_add(FAULT_ADDRESS_OFFSET))?;
    let access = instruction
        .access()
        .filter(|it| it.kind != AccessKind::Prefetch)?;
    // With no fault so far the address is 0, and a small "base" may be the index, added to a good pointer.
    let is_good_pointer =
        |(number, _)| register(number).is_some_and(|value| code.space.maps().find(value).is_some());
    let is_access = register(access.base?)?.abs_diff(address) < REACH
        && !access.index.is_some_and(is_good_pointer);
    let may_fault = code
        .space
        .maps()
        .find(address)
        .is_none_or(|at| at.file.is_some() || !at.writable);
    (is_access && may_fault)
        .then(|| signal::of_page_fault(code.space.maps(), address, access.kind.writes(), false))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(word: u32) -> Step {
        step(&word.to_le_bytes(), 0x1000).unwrap()
    }

    #[test]
    fn effects_on_the_stack() {
        let add = |to, from, offset| Effect::Add { to, from, offset };
        let load = |to, offset| Effect::Load {
            to,
            base: Stack,
            offset,
        };
        let store = |from, offset| Effect::Store {
            from,
            base: Stack,
            offset,
        };
        for (text, word, effects) in [
            (
                "stp x29, x30, [sp, -48]!",
                0xa9bd_7bfd,
                vec![store(Frame, -48), store(Link, -40), add(Stack, Stack, -48)],
            ),
            (
                "ldp x29, x30, [sp], 48",
                0xa8c3_7bfd,
                vec![load(Frame, 0), load(Link, 8), add(Stack, Stack, 48)],
            ),
            (
                "str x30, [sp, -16]!",
                0xf81f_0ffe,
                vec![store(Link, -16), add(Stack, Stack, -16)],
            ),
            ("ldr x30, [sp, 24]", 0xf940_0ffe, vec![load(Link, 24)]),
            (
                "stp q8, q9, [sp, -64]!",
                0xadbe_27e8,
                vec![add(Stack, Stack, -64)],
            ),
            ("stp xzr, xzr, [sp, 16]", 0xa901_7fff, vec![]),
            (
                "ld1 {v8.1d-v11.1d}, [sp], 32",
                0x0cdf_2fe8,
                vec![add(Stack, Stack, 32)],
            ),
            ("mov x29, sp", 0x9100_03fd, vec![add(Frame, Stack, 0)]),
            (
                "sub sp, sp, 2, lsl 12",
                0xd140_0bff,
                vec![add(Stack, Stack, -8192)],
            ),
            ("sub sp, sp, x12", 0xcb2c_63ff, vec![Effect::Clobber(Stack)]),
            ("and sp, x9, -64", 0x927a_e53f, vec![Effect::Clobber(Stack)]),
            (
                "addvl sp, sp, -2",
                0x043f_57df,
                vec![Effect::Clobber(Stack)],
            ),
            ("cmp x0, 1", 0xf100_041f, vec![]),
            ("mov x30, x1", 0xaa01_03fe, vec![Effect::Clobber(Link)]),
            ("paciasp", 0xd503_233f, vec![]),
            ("xpaci x30", 0xdac1_43fe, vec![]),
            ("fmul z30.d, z0.d, z1.d", 0x65c1_081e, vec![]),
        ] {
            assert_eq!(decoded(word).effects, effects, "{text}");
        }
    }
}
