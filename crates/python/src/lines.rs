//! The three ways in which a code object maps its instructions to lines.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFormat {
    /// `co_lnotab`, up to 3.9: pairs of steps, in bytes and in lines, to where each line starts.
    Starts,
    /// `co_linetable` of 3.10: pairs of a length in bytes and a step in lines.
    Ranges,
    /// `co_linetable` from 3.11: entries of varying length, each of which starts with the only byte that has bit 7 set.
    Locations,
}

impl LineFormat {
    /// How many lines after the function's first is the instruction at byte `offset`. Some instructions have no line.
    pub fn distance(self, table: &[u8], offset: u32) -> Option<i64> {
        let pairs = table
            .as_chunks()
            .0
            .iter()
            .map(|&[bytes, lines]| (u32::from(bytes), lines as i8));
        match self {
            Self::Starts => {
                let starts = pairs.scan(0, |start, (bytes, lines)| {
                    *start += bytes;
                    (*start <= offset).then_some(i64::from(lines))
                });
                Some(starts.sum())
            }
            Self::Ranges => in_ranges(
                pairs.map(|(bytes, lines)| (bytes, (lines != i8::MIN).then_some(lines.into()))),
                offset,
            ),
            Self::Locations => in_ranges(
                table.chunk_by(|_, next| next & 0x80 == 0).map(location),
                offset,
            ),
        }
    }
}

/// Each range has a length in bytes and, if it has a line, a step from the last line.
fn in_ranges(ranges: impl Iterator<Item = (u32, Option<i64>)>, offset: u32) -> Option<i64> {
    let (mut end, mut distance) = (0, 0);
    for (bytes, step) in ranges {
        end += bytes;
        distance += step.unwrap_or(0);
        if offset < end {
            return step.map(|_| distance);
        }
    }
    None
}

fn location(entry: &[u8]) -> (u32, Option<i64>) {
    let instructions = u32::from(entry[0] & 7) + 1;
    let step = match entry[0] >> 3 & 15 {
        ..=9 => Some(0),
        form @ 10..=12 => Some(i64::from(form) - 10),
        13 | 14 => Some(signed_varint(&entry[1..])),
        _ => None,
    };
    (instructions * 2, step)
}

/// Six bits a byte, lowest first; bit 6 says that more follow, and the value's lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes
        .iter()
        .position(|byte| byte & 0x40 == 0)
        .map_or(0, |last| last + 1);
    let value = bytes[..length.min(6)]
        .iter()
        .rfold(0, |high, low| high << 6 | i64::from(low & 0x3f));
    if value & 1 == 1 {
        -(value >> 1)
    } else {
        value >> 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn distances(format: LineFormat, table: &[u8], offsets: &[u32]) -> Vec<Option<i64>> {
        offsets
            .iter()
            .map(|&offset| format.distance(table, offset))
            .collect()
    }

    #[test]
    fn a_start_may_take_several_steps_or_go_back() {
        let table = [0, 1, 6, 127, 0, 73, 4, -5_i8 as u8];
        assert_eq!(
            distances(LineFormat::Starts, &table, &[0, 4, 6, 10, 99]),
            [1, 1, 201, 196, 196].map(Some)
        );
    }

    #[test]
    fn a_range_may_be_empty_or_have_no_line() {
        let table = [2, 0x80, 0, 127, 4, 3, 2, -1_i8 as u8];
        assert_eq!(
            distances(LineFormat::Ranges, &table, &[0, 2, 6, 8]),
            [None, Some(130), Some(129), None]
        );
    }

    #[test]
    fn every_form_of_location_is_read() {
        let table = [0x80, 0, 0xe1, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 7, 0, 1, 1];
        let expected = [Some(0), Some(2), Some(2), None, Some(102), Some(99), None];
        assert_eq!(
            distances(LineFormat::Locations, &table, &[0, 2, 4, 6, 8, 10, 12]),
            expected
        );
    }

    proptest! {
        #[test]
        fn no_table_gives_a_line_past_its_end(table: Vec<u8>) {
            for format in [LineFormat::Ranges, LineFormat::Locations] {
                prop_assert_eq!(format.distance(&table, table.len() as u32 * 128), None);
            }
        }
    }
}
