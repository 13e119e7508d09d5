use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::amd64::{self, InstDecoder};
pub use yaxpeax_x86::amd64::{Opcode, Operand, RegSpec, register_class};

use crate::Flow;

pub const LONGEST_INSTRUCTION: u64 = 15;
pub const INSTRUCTION_ALIGNMENT: usize = 1;

pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
    /// Where a direct call goes.
    pub callee: Option<u64>,
    /// `Invalid` for a vector instruction of which only the length is known.
    pub opcode: Opcode,
    decoded: Option<amd64::Instruction>,
}

impl Instruction {
    pub fn decode(bytes: &[u8], address: u64) -> Option<Self> {
        let decoded = InstDecoder::default().decode_slice(bytes).ok();
        let mut instruction = Self {
            length: match &decoded {
                Some(decoded) => decoded.len().to_const(),
                None => vector_length(bytes)?,
            },
            flow: Flow::Next,
            callee: None,
            opcode: decoded.map_or(Opcode::Invalid, |decoded| decoded.opcode()),
            decoded,
        };
        let end = address.wrapping_add(instruction.length);
        let target = || Some(end.wrapping_add_signed(immediate(&instruction.operand(0))?));
        (instruction.flow, instruction.callee) = match instruction.opcode {
            Opcode::CALL => (Flow::Call, target()),
            opcode => (flow(opcode, target)?, None),
        };
        Some(instruction)
    }

    /// `Nothing` past the last.
    pub fn operand(&self, index: u8) -> Operand {
        match &self.decoded {
            Some(decoded) if index < decoded.operand_count() => decoded.operand(index),
            _ => Operand::Nothing,
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        let count = self.decoded.map_or(0, |decoded| decoded.operand_count());
        (0..count).map(|index| self.operand(index))
    }

    /// How many bytes of memory it reads or writes, where that is fixed.
    pub fn access_size(&self) -> Option<u8> {
        self.decoded?.mem_size()?.bytes_size()
    }

    pub fn prefixes(&self) -> Option<amd64::Prefixes> {
        Some(self.decoded?.prefixes)
    }
}

pub fn immediate(operand: &Operand) -> Option<i64> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm.into()),
        Operand::ImmediateI64 { imm } => Some(imm),
        _ => None,
    }
}

fn flow(opcode: Opcode, target: impl Fn() -> Option<u64>) -> Option<Flow> {
    Some(match opcode {
        Opcode::RETURN => Flow::Return,
        Opcode::JMP => target().map_or(Flow::ComputedJump, Flow::Jump),
        Opcode::LOOP | Opcode::LOOPZ | Opcode::LOOPNZ | Opcode::JRCXZ => Flow::Branch(target()?),
        Opcode::INT | Opcode::HLT | Opcode::UD0 | Opcode::UD1 | Opcode::UD2 => Flow::Trap,
        _ if opcode.is_jcc() => Flow::Branch(target()?),
        _ => Flow::Next,
    })
}

/// yaxpeax lacks some of the vector instructions that matrix kernels are full of, such as those for masks and for
/// 16-bit floats. None of them touches the stack pointer or the flow, and their encoding gives their length.
fn vector_length(bytes: &[u8]) -> Option<u64> {
    let (prefix, map) = match *bytes {
        [0xc5, ..] => (2, 1),
        [0xc4, second, ..] => (3, second & 0x1f),
        [0x62, second, ..] => (4, second & 0x07),
        _ => return None,
    };
    let (opcode, modrm) = (*bytes.get(prefix)?, *bytes.get(prefix + 1)?);
    let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
    let base = if has_sib {
        *bytes.get(prefix + 2)?
    } else {
        modrm
    } & 7;
    let displacement = if mode == 0 && base == 5 {
        4
    } else {
        [0, 1, 4, 0][usize::from(mode)]
    };
    let has_immediate = match map {
        1 => matches!(opcode, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6),
        2 | 5 | 6 => false,
        3 => true,
        _ => return None,
    };
    Some(prefix as u64 + 2 + u64::from(has_sib) + displacement + u64::from(has_immediate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_instructions_have_their_length() {
        for (text, bytes) in [
            ("kmovw %eax,%k4", &[0xc5, 0xf8, 0x92, 0xe0][..]),
            (
                "kmovw 0x100(%rip),%k1",
                &[0xc5, 0xf8, 0x90, 0x0d, 0, 1, 0, 0],
            ),
            ("kshiftlw $1,%k4,%k4", &[0xc4, 0xe3, 0xf9, 0x32, 0xe4, 0x01]),
            (
                "vgatherqpd -0x400(%rcx,%zmm4),%zmm0{%k4}",
                &[0x62, 0xf2, 0xfd, 0x4c, 0x93, 0x44, 0x21, 0x80],
            ),
            (
                "vmulph %zmm0,%zmm1,%zmm2",
                &[0x62, 0xf5, 0x74, 0x48, 0x59, 0xd0],
            ),
        ] {
            let code = [bytes, &[0xc3; 8]].concat();
            assert_eq!(
                Instruction::decode(&code, 0).map(|instruction| instruction.length),
                Some(bytes.len() as u64),
                "{text}"
            );
        }
    }
}
