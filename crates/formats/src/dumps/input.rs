//! Reads a file of any size as blocks of whole lines.

use std::io::{self, Read};

use encoding_rs::{Decoder, UTF_8};

/// A longer line is cut here.
const BLOCK_BYTES: usize = 8 << 20;

pub struct Blocks<R> {
    input: R,
    /// It turns to UTF-16 at a byte-order mark.
    decoder: Decoder,
    /// The start of the next block.
    rest: String,
    pub has_ended: bool,
}

impl<R: Read> Blocks<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            decoder: UTF_8.new_decoder(),
            rest: String::new(),
            has_ended: false,
        }
    }

    pub fn next_block(&mut self) -> io::Result<Option<String>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        (self.input.by_ref().take(BLOCK_BYTES as u64)).read_to_end(&mut bytes)?;
        self.has_ended = bytes.len() < BLOCK_BYTES;
        let mut text = std::mem::take(&mut self.rest);
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        text.reserve(room.expect("a block is small"));
        let _all_read = (self.decoder).decode_to_string(&bytes, &mut text, self.has_ended);
        if let Some(end) = text.rfind(['\n', '\r']).filter(|_| !self.has_ended) {
            self.rest = text.split_off(end + 1);
        }
        Ok(Some(text))
    }
}
