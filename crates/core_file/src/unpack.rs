//! Unpacks a core that is compressed or comes through a pipe, since neither can be read out of order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::CoreError;
use crate::elf::{HEADER_BYTES, PAGE, Table, check_header};

/// `/tmp` is often kept in memory.
const LARGE_FILES: &str = "/var/tmp";
const CHUNK_BYTES: usize = 256 << 10;
/// Twice what `xz -9` needs.
const XZ_MEMORY_KIB: u32 = 130 << 10;
/// The largest table of segments fits in this.
const MAX_TABLE_END: u64 = 64 << 20;

/// A recording is compressed in the same way.
pub fn is_gzipped_core(head: &[u8]) -> bool {
    let mut header = [0; HEADER_BYTES];
    MultiGzDecoder::new(head).read_exact(&mut header).is_ok()
        && !matches!(check_header(&header), Err(CoreError::NotACore))
}

/// The file has no name, and holes where the core has zeros. A stream that breaks off gives a core that is cut short.
pub(crate) fn to_temporary_file<'a>(
    head: &[u8],
    packed: impl Read + 'a,
) -> Result<File, CoreError> {
    let mut stream = decoder(head, BufReader::with_capacity(CHUNK_BYTES, packed));
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    let mut read_chunk = |chunk: &mut Vec<u8>| {
        chunk.clear();
        (stream.by_ref().take(CHUNK_BYTES as u64)).read_to_end(chunk)
    };
    let mut outcome = read_chunk(&mut chunk);
    match (check_header(&chunk), outcome) {
        (Err(CoreError::NotACore), Err(error)) => return Err(CoreError::Packing(error)),
        (checked, result) => outcome = checked.map(|()| result)?,
    }

    let directory = std::env::var_os("TMPDIR").map_or(LARGE_FILES.into(), PathBuf::from);
    let no_room = |error| CoreError::NoRoom {
        directory: directory.display().to_string(),
        error,
    };
    let file =
        (tempfile::tempfile_in(&directory).or_else(|_| tempfile::tempfile())).map_err(no_room)?;
    let (mut size, mut whole_size) = (0, None);
    loop {
        write_sparsely(&file, size, &chunk).map_err(no_room)?;
        size += chunk.len() as u64;
        if whole_size.is_none() {
            file.set_len(size).map_err(no_room)?;
            whole_size = Table::read(&file).ok().map(|table| table.file_size());
        }
        // What follows the last segment is not needed, and may have no end.
        if !matches!(outcome, Ok(CHUNK_BYTES)) || size > whole_size.unwrap_or(MAX_TABLE_END) {
            break;
        }
        outcome = read_chunk(&mut chunk);
    }
    file.set_len(size).map_err(no_room)?;
    Ok(file)
}

fn write_sparsely(file: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
    static ZEROS: [u8; PAGE as usize] = [0; _];
    while !bytes.is_empty() {
        let is_hole = ZEROS.starts_with(&bytes[..bytes.len().min(ZEROS.len())]);
        let alike =
            (bytes.chunks(ZEROS.len())).take_while(|page| ZEROS.starts_with(page) == is_hole);
        let (run, rest) = bytes.split_at(alike.map(<[u8]>::len).sum());
        if !is_hole {
            file.write_all_at(run, offset)?;
        }
        (offset, bytes) = (offset + run.len() as u64, rest);
    }
    Ok(())
}

fn decoder<'a>(head: &[u8], packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
    match head {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(Zstd::Between(Some(packed))),
        [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB))
        }
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(packed)),
        _ => Box::new(packed),
    }
}

/// ruzstd reads one frame, and a file may have several.
enum Zstd<R: Read> {
    Between(Option<R>),
    InFrame(Box<StreamingDecoder<R, FrameDecoder>>),
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Self::InFrame(frame) = self
                && let length @ 1.. = frame.read(buffer)?
            {
                return Ok(length);
            }
            let mut packed = match std::mem::replace(self, Self::Between(None)) {
                Self::InFrame(frame) => frame.into_inner(),
                Self::Between(Some(packed)) => packed,
                Self::Between(None) => return Ok(0),
            };
            if !packed.fill_buf()?.is_empty() {
                let frame = StreamingDecoder::new(packed).map_err(io::Error::other)?;
                *self = Self::InFrame(Box::new(frame));
            }
        }
    }
}
