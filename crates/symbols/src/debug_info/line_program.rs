//! Runs a unit's line program, and can go on from any row.
//!
//! After link-time optimization one program covers a whole interpreter. gimli's rows take several times as long to
//! go through, and can be resumed only at the start of a sequence.

use gimli::{LineProgramHeader, Reader};

use super::Slice;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub address: u64,
    pub file: u64,
    /// 0 where the code has none.
    pub line: u32,
    pub column: u32,
    pub ends_prologue: bool,
    /// Its address is the first behind the sequence.
    pub ends_sequence: bool,
}

impl Row {
    const FIRST: Self = Self {
        address: 0,
        file: 1,
        line: 1,
        column: 0,
        ends_prologue: false,
        ends_sequence: false,
    };
}

/// The place in a program behind `row`.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: Slice<'a>,
    pub row: Row,
}

/// What a program's header says of its opcodes.
pub(super) struct Opcodes<'a> {
    /// By opcode, what a special one adds to the address and to the line.
    special: [(u16, i16); 256],
    first_special: u8,
    instruction_bytes: u64,
    operand_counts: &'a [u8],
}

impl<'a> Opcodes<'a> {
    /// gimli has refused a header whose line range is 0.
    pub fn new(header: &LineProgramHeader<Slice<'a>>) -> Self {
        let (range, size) = (header.line_range(), header.minimum_instruction_length());
        let special = std::array::from_fn(|opcode| {
            let adjusted = (opcode as u8).wrapping_sub(header.opcode_base());
            (
                u16::from(adjusted / range) * u16::from(size),
                i16::from(header.line_base()) + i16::from(adjusted % range),
            )
        });
        Self {
            special,
            first_special: header.opcode_base(),
            instruction_bytes: size.into(),
            operand_counts: header.standard_opcode_lengths().slice(),
        }
    }
}

impl<'a> Cursor<'a> {
    pub fn at_start(header: &LineProgramHeader<Slice<'a>>) -> Self {
        Self {
            rest: header.raw_program_buf(),
            row: Row::FIRST,
        }
    }

    /// Moves to the next row. `None` at the end of the program, or where that is cut off.
    #[inline(always)]
    pub fn advance(&mut self, opcodes: &Opcodes) -> Option<()> {
        let Self { rest, row } = self;
        if row.ends_sequence {
            *row = Row::FIRST;
        }
        row.ends_prologue = false;
        loop {
            let opcode = rest.read_u8().ok()?;
            if opcode >= opcodes.first_special {
                let (bytes, lines) = opcodes.special[usize::from(opcode)];
                row.address = row.address.wrapping_add(bytes.into());
                row.line = row.line.wrapping_add_signed(lines.into());
                return Some(());
            }
            let mut skipped_bytes = 0;
            match gimli::DwLns(opcode) {
                gimli::DW_LNS_copy => return Some(()),
                gimli::DW_LNS_negate_stmt => {}
                gimli::DW_LNS_set_column => row.column = number(rest)? as u32,
                gimli::DW_LNS_set_file => row.file = number(rest)?,
                gimli::DW_LNS_set_prologue_end => row.ends_prologue = true,
                gimli::DW_LNS_advance_line => {
                    row.line = row.line.wrapping_add(rest.read_sleb128().ok()? as u32);
                }
                gimli::DW_LNS_advance_pc => {
                    skipped_bytes = number(rest)?.wrapping_mul(opcodes.instruction_bytes);
                }
                gimli::DW_LNS_const_add_pc => skipped_bytes = opcodes.special[255].0.into(),
                gimli::DW_LNS_fixed_advance_pc => skipped_bytes = rest.read_u16().ok()?.into(),
                gimli::DwLns(0) => {
                    let length = number(rest)?;
                    let mut extended = rest.split(length as usize).ok()?;
                    match gimli::DwLne(extended.read_u8().ok()?) {
                        gimli::DW_LNE_set_address => row.address = extended.read_u64().ok()?,
                        gimli::DW_LNE_end_sequence => {
                            row.ends_sequence = true;
                            return Some(());
                        }
                        _ => {}
                    }
                }
                _ => {
                    for _ in 0..*opcodes.operand_counts.get(usize::from(opcode) - 1)? {
                        number(rest)?;
                    }
                }
            }
            row.address = row.address.wrapping_add(skipped_bytes);
        }
    }
}

#[inline(always)]
fn number(bytes: &mut Slice) -> Option<u64> {
    match bytes.slice() {
        [small @ ..0x80, rest @ ..] => {
            *bytes = Slice::new(rest, gimli::LittleEndian);
            Some((*small).into())
        }
        _ => bytes.read_uleb128().ok(),
    }
}
