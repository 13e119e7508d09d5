mod operations;

use hangprobe_instructions::{
    Flow, Instruction, Opcode, Operand, RegSpec, immediate, register_class,
};
use hangprobe_model::{CodeAddress, Maps, Memory, Register, Registers};

use super::{CallOperand, read_words};
use crate::code::Code;
use crate::flow::Tracked::{Frame, Link, Stack};
use crate::flow::{Effect, Step, Tracked};
use crate::signal;
pub(crate) use operations::{ARGUMENT_REGISTERS, lower};

pub const LINK_REGISTER: Option<Register> = None;
pub const PUSHED_BY_CALL: u64 = 8;

/// In the kernel's `rt_sigframe`, from just past the handler's return address.
const SIGNAL_CONTEXT_OFFSET: u64 = 40;
pub const SIGNAL_MASK_OFFSET: u64 = 296;
pub const SIGNAL_INFO_OFFSET: u64 = 304;

/// By the numbers that instructions use.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const SYSCALL: &[u8] = &[0x0f, 0x05];

pub fn without_signature(address: u64, _: &Maps) -> u64 {
    address
}

/// The length of the no-op that `bytes` start with.
pub fn padding(bytes: &[u8]) -> Option<u64> {
    let instruction = Instruction::decode(bytes, 0)?;
    (instruction.opcode == Opcode::NOP).then_some(instruction.length)
}

pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    let instruction = Instruction::decode(bytes, address)?;
    let (first, second) = (instruction.operand(0), instruction.operand(1));
    Some(Step {
        length: instruction.length,
        effects: effects(instruction.opcode, &first, &second),
        flow: instruction.flow,
    })
}

fn effects(opcode: Opcode, first: &Operand, second: &Operand) -> Vec<Effect> {
    let grow = |offset| Effect::Add {
        to: Stack,
        from: Stack,
        offset,
    };
    let top = |to| Effect::Load {
        to,
        base: Stack,
        offset: 0,
    };
    let precise = || match opcode {
        Opcode::PUSH if whole(first) == Some(Frame) => Some(vec![
            grow(-8),
            Effect::Store {
                from: Frame,
                base: Stack,
                offset: 0,
            },
        ]),
        Opcode::PUSH | Opcode::PUSHF => Some(vec![grow(-8)]),
        Opcode::POP if whole(first) == Some(Frame) => Some(vec![top(Frame), grow(8)]),
        Opcode::POP | Opcode::POPF => whole(first).is_none().then(|| vec![grow(8)]),
        Opcode::LEAVE => Some(vec![
            Effect::Add {
                to: Stack,
                from: Frame,
                offset: 0,
            },
            top(Frame),
            grow(8),
        ]),
        Opcode::ENTER => Some(vec![Effect::Clobber(Stack), Effect::Clobber(Frame)]),
        Opcode::RETURN => Some(vec![top(Link), grow(8)]),
        Opcode::ADD | Opcode::SUB => {
            let (register, amount) = (whole(first)?, immediate(second)?);
            let offset = if opcode == Opcode::ADD {
                amount
            } else {
                amount.wrapping_neg()
            };
            Some(vec![Effect::Add {
                to: register,
                from: register,
                offset,
            }])
        }
        Opcode::LEA => Some(vec![sum(whole(first)?, memory(second)?)?]),
        Opcode::MOV => Some(vec![match (whole(first), second) {
            (Some(to), &Operand::Register { reg }) => sum(to, (reg, 0))?,
            (Some(Stack), _) if second.is_memory() && slot(second).is_none() => Effect::Switch,
            (Some(to), _) => {
                slot(second).map(|(base, offset)| Effect::Load { to, base, offset })?
            }
            (None, _) if whole(second) == Some(Frame) => {
                slot(first).map(|(base, offset)| Effect::Store {
                    from: Frame,
                    base,
                    offset,
                })?
            }
            (None, _) => return None,
        }]),
        Opcode::CMP | Opcode::TEST | Opcode::BT | Opcode::CALL | Opcode::JMP => Some(Vec::new()),
        _ => None,
    };
    precise().unwrap_or_else(|| {
        let also_written =
            matches!(opcode, Opcode::XCHG | Opcode::XADD | Opcode::MULX).then_some(second);
        also_written
            .into_iter()
            .chain([first])
            .filter_map(any_part)
            .map(Effect::Clobber)
            .collect()
    })
}

fn tracked(register: RegSpec) -> Option<Tracked> {
    [(RegSpec::rsp(), Stack), (RegSpec::rbp(), Frame)]
        .into_iter()
        .find(|pair| pair.0 == register)
        .map(|pair| pair.1)
}

fn whole(operand: &Operand) -> Option<Tracked> {
    if let Operand::Register { reg } = *operand {
        tracked(reg)
    } else {
        None
    }
}

fn any_part(operand: &Operand) -> Option<Tracked> {
    use register_class::{D, Q, RB, W};
    let Operand::Register { reg } = *operand else {
        return None;
    };
    [Q, D, W, RB]
        .contains(&reg.class())
        .then(|| tracked(RegSpec::q(reg.num())))?
}

fn memory(operand: &Operand) -> Option<(RegSpec, i64)> {
    match *operand {
        Operand::MemDeref { base } => Some((base, 0)),
        Operand::Disp { base, disp } => Some((base, disp.into())),
        _ => None,
    }
}

fn slot(operand: &Operand) -> Option<(Tracked, i64)> {
    memory(operand).and_then(|(base, offset)| Some((tracked(base)?, offset)))
}

fn sum(to: Tracked, (from, offset): (RegSpec, i64)) -> Option<Effect> {
    match tracked(from) {
        Some(from) => Some(Effect::Add { to, from, offset }),
        None if to == Stack && from.class() == register_class::Q => Some(Effect::Restore {
            from: Register(*DWARF_NUMBERS.get(usize::from(from.num()))?),
            offset,
        }),
        None => None,
    }
}

/// Instructions cannot be read backwards for sure, so this is the likeliest call that ends at `end`.
pub fn call_before(before: &[u8], end: u64, is_code: impl Fn(u64) -> bool) -> Option<CallOperand> {
    let (direct, slot) = match before.split_last_chunk() {
        Some((opcode, &distance)) => {
            let target = end.wrapping_add_signed(i32::from_le_bytes(distance).into());
            (
                opcode.ends_with(&[0xe8]).then_some(target),
                opcode.ends_with(&[0xff, 0x15]).then_some(target),
            )
        }
        None => (None, None),
    };
    let is_computed = || {
        (2..=before.len().min(7))
            .map(|length| &before[before.len() - length..])
            .any(|bytes| {
                let is_call = |call: Instruction| {
                    call.flow == Flow::Call && call.length == bytes.len() as u64
                };
                bytes[0] == 0xff && Instruction::decode(bytes, 0).is_some_and(is_call)
            })
    };
    match (direct, slot) {
        (Some(target), _) if is_code(target) || !is_computed() => Some(CallOperand::Direct(target)),
        (_, Some(slot)) => Some(CallOperand::Slot(slot)),
        _ => is_computed().then_some(CallOperand::Computed),
    }
}

/// Where `push %rbp; mov %rsp, %rbp` may be, in either of its encodings.
pub fn prologues(code: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let is_prologue =
        |bytes: &[u8]| matches!(bytes, [0x55, 0x48, 0x89, 0xe5] | [0x55, 0x48, 0x8b, 0xec]);
    code.windows(4)
        .enumerate()
        .filter(move |(_, bytes)| is_prologue(bytes))
        .map(|(offset, _)| offset)
}

/// The slot that a PLT entry jumps through.
pub fn plt_slot(entry: &[u8], address: u64) -> Option<u64> {
    let mut offset = 0;
    loop {
        let instruction = Instruction::decode(entry.get(offset as usize..)?, 0)?;
        offset += instruction.length;
        match (instruction.opcode, instruction.operand(0)) {
            (Opcode::ENDBR64, _) => {}
            // mold's entries first load their index.
            (Opcode::MOV, Operand::Register { reg }) if reg == RegSpec::r11d() => {}
            (Opcode::JMP, Operand::Disp { base, disp }) if base == RegSpec::rip() => {
                return Some(
                    address
                        .wrapping_add(offset)
                        .wrapping_add_signed(disp.into()),
                );
            }
            _ => return None,
        }
    }
}

/// What matters only to a return address in a register.
pub fn pushed_by_plt(_: &[u8]) -> u64 {
    0
}

/// Whether the address is at either instruction of `mov $SYS_rt_sigreturn, %rax; syscall`.
pub fn is_signal_return(before: &[u8], after: &[u8]) -> bool {
    const MOVES: [&[u8]; 2] = [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0], &[0xb8, 15, 0, 0, 0]];
    MOVES.iter().any(|load| {
        after
            .strip_prefix(*load)
            .or(before.ends_with(load).then_some(after))
            .is_some_and(|rest| rest.starts_with(SYSCALL))
    })
}

/// glibc's `__start_context`, which begins with `mov %rbx, %rsp`.
pub fn is_context_start(code: &[u8]) -> bool {
    code.strip_prefix(ENDBR64)
        .unwrap_or(code)
        .starts_with(&[0x48, 0x89, 0xdc])
}

pub fn interrupted_registers(stack: &dyn Memory, frame: u64) -> Option<Registers> {
    let [
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rdi,
        rsi,
        rbp,
        rbx,
        rdx,
        rax,
        rcx,
        rsp,
        rip,
    ] = read_words(stack, frame.wrapping_add(SIGNAL_CONTEXT_OFFSET))?;
    Some(Registers::all([
        rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip,
    ]))
}

/// The signal of a fault, or the one that the thread had just sent with `tgkill`, as `abort` and `raise` do.
pub fn self_inflicted_signal(
    code: &Code,
    stack: &dyn Memory,
    frame: u64,
    interrupted: &Registers,
) -> Option<i32> {
    const RESUME_FLAG: u64 = 1 << 16;
    const LOAD_TGKILL: &[u8] = &[0xb8, 234, 0, 0, 0];
    const SIGILL: i32 = 4;
    const SIGFPE: i32 = 8;
    let [flags, _, error, trap, _, address] =
        read_words(stack, frame.wrapping_add(SIGNAL_CONTEXT_OFFSET + 17 * 8))?;
    let pc = CodeAddress::Exact(interrupted.pc()?);
    let (before, after) = code
        .space
        .is_code(pc.value())
        .then(|| code.window(pc))
        .flatten()
        .unwrap_or_default();

    // The trap number is that of the thread's last fault, however old. Only a fault of just now sets the resume flag.
    if flags & RESUME_FLAG == 0 {
        let has_sent = before.ends_with(SYSCALL)
            && before
                .windows(LOAD_TGKILL.len())
                .any(|bytes| bytes == LOAD_TGKILL);
        let (result, signal) = (interrupted.get(Register(0))?, interrupted.get(Register(1))?);
        return (has_sent && result == 0).then_some(signal as i32);
    }
    match trap {
        0 => Instruction::decode(&after, 0)
            .filter(|it| matches!(it.opcode, Opcode::DIV | Opcode::IDIV))
            .map(|_| SIGFPE),
        6 => Some(SIGILL),
        12 | 17 => Some(signal::SIGBUS),
        13 => Some(signal::SIGSEGV),
        14 => Some(signal::of_page_fault(
            code.space.maps(),
            address,
            error & 2 != 0,
            error & 16 != 0,
        )),
        16 | 19 => Some(SIGFPE),
        _ => None,
    }
}
