//! Writes a value as indented JSON that is safe to show on a terminal.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use hangprobe_model::parallel;
use serde::Serialize;
use serde::ser::{Error, SerializeSeq};
use serde_json::ser::{Formatter, Serializer};

use crate::plain::{is_active, replace_where};

const BUFFER_BYTES: usize = 256 << 10;
/// Of the items of a long list that are printed to memory at a time.
const BLOCK_WEIGHT: usize = 256;

pub fn print(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, Inert(out));
    value.serialize(&mut Serializer::with_formatter(
        &mut buffered,
        &mut Indented::at_depth(0),
    ))?;
    let Inert(out) = buffered
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?;
    writeln!(out)
}

/// Serializes a list that is a field of the value given to [`print`]. Its items are made and printed side by side.
///
/// `weights` has one for each item: roughly the kilobytes of its text.
pub fn long_list<S: serde::Serializer, T: Serialize>(
    serializer: S,
    weights: impl Iterator<Item = usize>,
    item: impl Fn(usize) -> T + Sync,
) -> Result<S::Ok, S::Error> {
    const DEPTH: usize = 2;

    let print_block = |indexes: &Range<usize>| {
        let (mut text, mut layout) = (Vec::new(), Indented::at_depth(DEPTH));
        for index in indexes.clone() {
            if !text.is_empty() {
                text.extend_from_slice(&layout.separator);
            }
            item(index).serialize(&mut Serializer::with_formatter(&mut text, &mut layout))?;
        }
        serde_json::Result::Ok(Printed(text))
    };
    let mut list = serializer.serialize_seq(None)?;
    parallel::in_order(&blocks(weights), print_block, |block| {
        list.serialize_element(&block.map_err(S::Error::custom)?)
    })?;
    list.end()
}

/// An item that is heavier than a block is one by itself.
fn blocks(weights: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let (mut blocks, mut filled) = (Vec::<Range<usize>>::new(), 0);
    for (index, weight) in weights.enumerate() {
        filled += weight;
        match blocks.last_mut() {
            Some(block) if filled <= BLOCK_WEIGHT => block.end += 1,
            _ => {
                blocks.push(index..index + 1);
                filled = weight;
            }
        }
    }
    blocks
}

/// Text that is JSON already. It goes through the serializer as bytes, which a report has no other use for.
struct Printed(Vec<u8>);

impl Serialize for Printed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// Gives what serde_json's `PrettyFormatter` does. That makes a write for each level of each line.
struct Indented {
    /// A comma, a line end and the indentation.
    separator: Vec<u8>,
    /// Of the innermost array or object.
    is_empty: bool,
}

impl Indented {
    const INDENT: &[u8] = b"  ";

    fn at_depth(depth: usize) -> Self {
        Self {
            separator: [b",\n", &Self::INDENT.repeat(depth)[..]].concat(),
            is_empty: true,
        }
    }

    fn open<W: Write + ?Sized>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.separator.extend_from_slice(Self::INDENT);
        self.is_empty = true;
        out.write_all(&[bracket])
    }

    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.separator
            .truncate(self.separator.len() - Self::INDENT.len());
        if !self.is_empty {
            out.write_all(&self.separator[1..])?;
        }
        self.is_empty = false;
        out.write_all(&[bracket])
    }

    fn begin_line<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.is_empty = false;
        out.write_all(&self.separator[usize::from(is_first)..])
    }
}

impl Formatter for &mut Indented {
    /// See [`Printed`].
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, text: &[u8]) -> io::Result<()> {
        out.write_all(text)
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'[')
    }

    fn begin_array_value<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_line(out, is_first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b']')
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'{')
    }

    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_line(out, is_first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b'}')
    }
}

/// Escapes the characters that JSON allows in a string, but that a terminal acts on.
struct Inert<'a>(&'a mut dyn Write);

impl Write for Inert<'_> {
    /// The serializer hands over whole characters, and a buffer passes on whole writes.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().copied().fold(0, u8::max) <= b'~' {
            return self.0.write_all(bytes).map(|()| bytes.len());
        }
        let text = str::from_utf8(bytes).map_err(io::Error::other)?;
        let escape = |character| format!("\\u{:04x}", u32::from(character));
        let text = replace_where(
            text,
            |character| character > '~' && is_active(character),
            escape,
        );
        self.0.write_all(text.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn item(index: usize) -> Value {
        json!({"a": [], "b": {}, "c": [[], [index, {"d": null}], {}], "e": "f"})
    }

    fn items<S: serde::Serializer>(count: &usize, serializer: S) -> Result<S::Ok, S::Error> {
        long_list(serializer, std::iter::repeat_n(1, *count), item)
    }

    #[derive(Serialize)]
    struct Document {
        #[serde(serialize_with = "items")]
        list: usize,
        next: bool,
    }

    #[test]
    fn heavy_items_make_short_blocks() {
        let weights = [1, 1, 10_000, 10_000, 200, 56, 1];
        assert_eq!(blocks(weights.into_iter()), [0..2, 2..3, 3..4, 4..6, 6..7]);
    }

    #[test]
    fn the_layout_is_that_of_serde_json() {
        for count in [0, 1, 300] {
            let mut printed = Vec::new();
            print(
                &Document {
                    list: count,
                    next: true,
                },
                &mut printed,
            )
            .unwrap();
            let same = json!({"list": Vec::from_iter((0..count).map(item)), "next": true});
            assert!(printed == format!("{same:#}\n").as_bytes());
        }
    }
}
