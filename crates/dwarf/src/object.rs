//! Where the bytes of a variable are.

use hangprobe_model::{Absence, Memory};
use hangprobe_symbols::variables::Location;

pub(crate) enum Object<'a> {
    Memory(u64),
    /// A register's contents, or what an expression computed.
    Bytes(Vec<u8>),
    /// A pointer that has no value, to a place in another object.
    Pointer(&'a Location, u64),
    Absent(Absence),
    Pieces(Vec<Piece<'a>>),
}

pub(crate) struct Piece<'a> {
    pub bit_size: u64,
    /// Where in `object` it starts.
    pub bit_offset: u64,
    pub object: Object<'a>,
}

impl<'a> Object<'a> {
    /// An integer of up to 128 bits.
    pub fn bits(&self, memory: &dyn Memory, start: u64, count: u64) -> Result<u128, Absence> {
        let end = start
            .checked_add(count)
            .filter(|_| count <= 128)
            .ok_or(Absence::Unreadable)?;
        if let Self::Pieces(pieces) = self {
            let (mut number, mut reached, mut piece_end) = (0, start, 0u64);
            for piece in pieces {
                let piece_start = piece_end;
                piece_end = piece_start.saturating_add(piece.bit_size);
                if reached < piece_end.min(end) {
                    let offset = piece.bit_offset.saturating_add(reached - piece_start);
                    number |= piece
                        .object
                        .bits(memory, offset, piece_end.min(end) - reached)?
                        << (reached - start);
                    reached = piece_end.min(end);
                }
            }
            return (reached == end)
                .then_some(number)
                .ok_or(Absence::OptimisedOut);
        }
        let mut bytes = [0; 16];
        let wanted = bytes
            .get_mut(..(end.div_ceil(8) - start / 8) as usize)
            .ok_or(Absence::Unreadable)?;
        self.read(memory, start / 8, wanted)?;
        Ok(truncated(u128::from_le_bytes(bytes) >> (start % 8), count))
    }

    pub fn read(&self, memory: &dyn Memory, offset: u64, buffer: &mut [u8]) -> Result<(), Absence> {
        match self {
            Self::Memory(address) => (address.checked_add(offset))
                .and_then(|address| memory.read_exact(address, buffer))
                .ok_or(Absence::Unreadable),
            Self::Bytes(bytes) => {
                let part = bytes
                    .get(offset as usize..)
                    .and_then(|rest| rest.get(..buffer.len()));
                buffer.copy_from_slice(part.ok_or(Absence::OptimisedOut)?);
                Ok(())
            }
            Self::Pointer(..) => Err(Absence::OptimisedOut),
            Self::Absent(why) => Err(*why),
            Self::Pieces(_) => (offset..u64::MAX)
                .zip(buffer)
                .try_for_each(|(offset, byte)| {
                    *byte = self.bits(memory, offset.saturating_mul(8), 8)? as u8;
                    Ok(())
                }),
        }
    }

    /// What the pointer at `offset` points to, if the pointer itself was optimized away.
    pub fn pointee(&self, offset: u64) -> Option<(&'a Location, u64)> {
        match self {
            Self::Pointer(location, at) if offset == 0 => Some((location, *at)),
            Self::Pieces(pieces) => {
                let mut rest = offset.checked_mul(8)?;
                for piece in pieces {
                    if rest == 0 {
                        return piece.object.pointee(0);
                    }
                    rest = rest.checked_sub(piece.bit_size)?;
                }
                None
            }
            _ => None,
        }
    }
}

pub(crate) fn truncated(number: u128, bits: u64) -> u128 {
    if bits < 128 {
        number & ((1 << bits) - 1)
    } else {
        number
    }
}
