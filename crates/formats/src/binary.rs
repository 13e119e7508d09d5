//! Tells a binary file by its first bytes, so that it is not searched for stacks.

/// [`Binary::of`] wants this much of a file, where the file has it.
pub const HEAD_BYTES: usize = 64 << 10;

/// Random bytes have three times as many control characters. A log may have a few.
const BYTES_PER_CONTROL: usize = 32;
const FEWEST_CONTROLS: usize = 8;
const ELF_CORE: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Binary {
    #[error("it is a core file")]
    Core,
    #[error("it is a program or a library, not a log or a dump of stacks")]
    Program,
    /// Holds the program that unpacks it.
    #[error("it is compressed with {0}. If it is a log, use `{0} -dc FILE | hangprobe report -`")]
    Compressed(&'static str),
    #[error("it is {0}. Unpack it, and give the logs in it")]
    Archive(&'static str),
    #[error("it is {0}, and hangprobe reads stacks only from text")]
    Other(&'static str),
    #[error(
        "it starts with {} KiB of zero bytes. If a log follows, use `tr -d '\\0' <FILE | hangprobe report -`",
        HEAD_BYTES >> 10
    )]
    Zeros,
}

/// Each with its offset in the file.
const SIGNATURES: [(usize, &[u8], Binary); 14] = [
    (0, b"\x1f\x8b", Binary::Compressed("gzip")),
    (0, b"\x28\xb5\x2f\xfd", Binary::Compressed("zstd")),
    (0, b"\xfd7zXZ\0", Binary::Compressed("xz")),
    (0, b"\x04\x22\x4d\x18", Binary::Compressed("lz4")),
    (4, b"1AY&SY", Binary::Compressed("bzip2")),
    (0, b"PK\x03\x04", Binary::Archive("a zip archive")),
    (257, b"ustar\0", Binary::Archive("a tar archive")),
    (257, b"ustar  \0", Binary::Archive("a tar archive")),
    (0, b"%PDF-", Binary::Other("a PDF document")),
    (0, b"\x89PNG", Binary::Other("a PNG image")),
    (0, b"\xff\xd8\xff", Binary::Other("a JPEG image")),
    (0, b"\x89HDF", Binary::Other("an HDF5 file")),
    (0, b"PERFILE2", Binary::Other("a recording of perf")),
    (0, b"\x80\x02}", Binary::Other("a Python pickle")),
];

impl Binary {
    /// `None` for text, which may hold runs of zeros: ranks that write to one file over NFS leave them.
    pub fn of(head: &[u8]) -> Option<Self> {
        if head.starts_with(b"\x7fELF") {
            let is_core = matches!(head.get(16..18), Some([ELF_CORE, 0] | [0, ELF_CORE]));
            return Some(if is_core { Self::Core } else { Self::Program });
        }
        let is_there = |&&(offset, signature, _): &&(usize, &[u8], Self)| {
            (head.get(offset..)).is_some_and(|rest| rest.starts_with(signature))
        };
        if let Some(&(.., binary)) = SIGNATURES.iter().find(is_there) {
            return Some(binary);
        }
        let filled = head.iter().filter(|&&byte| byte != 0).count();
        if filled == 0 {
            return (head.len() >= HEAD_BYTES).then_some(Self::Zeros);
        }
        let is_control = |byte: &&u8| matches!(byte, 1..=6 | 0x10..=0x1a | 0x1c..=0x1f);
        let controls = head.iter().filter(is_control).count();
        let is_utf16 = head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff");
        (!is_utf16 && controls >= FEWEST_CONTROLS.max(filled / BYTES_PER_CONTROL))
            .then_some(Self::Other("a binary file"))
    }
}
