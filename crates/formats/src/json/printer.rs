//! Writes a value as indented JSON that is safe to show on a terminal.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::plain::{is_active, replace_where};

const BUFFER_BYTES: usize = 256 << 10;

pub fn print(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, Inert(out));
    value.serialize(&mut Serializer::with_formatter(
        &mut buffered,
        Indented::new(),
    ))?;
    let Inert(out) = buffered
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?;
    writeln!(out)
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

    fn new() -> Self {
        Self {
            separator: b",\n".to_vec(),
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

impl Formatter for Indented {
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
    #[test]
    fn the_layout_is_that_of_serde_json() {
        let value =
            serde_json::json!({"a": [], "b": {}, "c": [[], [1, {"d": null}], {}], "e": "f"});
        let mut printed = Vec::new();
        super::print(&value, &mut printed).unwrap();
        assert_eq!(String::from_utf8(printed).unwrap(), format!("{value:#}\n"));
    }
}
