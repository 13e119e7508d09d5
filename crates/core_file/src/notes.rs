//! The notes of a core file: the process, its threads' registers, its mapped files and the signal.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use hangprobe_model::FloatRegisters;

use crate::arch;
use crate::elf::{ADDRESS_LIMIT, MAX_MAPPINGS, Segment};

const NT_PRSTATUS: u32 = 1;
const NT_PRFPREG: u32 = 2;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_ARM_TLS: u32 = 0x401;
const NT_SIGINFO: u32 = u32::from_be_bytes(*b"SIGI");
const NT_FILE: u32 = u32::from_be_bytes(*b"FILE");

pub(crate) const SIGNAL_INFO_BYTES: usize = 128;
/// The most that the kernel can be set to write for the list of files, and as much again.
const MAX_FILE_LIST_BYTES: u64 = 32 << 20;
const MAX_NOTE_BYTES: u64 = 4096;
const MAX_THREADS: usize = 1 << 17;
const MAX_NOTES: usize = 16 * MAX_THREADS;
/// `PF_FORKNOEXEC`.
const IS_COPY: u64 = 0x40;

#[derive(Default)]
pub(crate) struct Notes {
    pub process: Option<ProcessNote>,
    pub threads: Vec<ThreadNote>,
    pub files: Vec<FileNote>,
    pub auxiliary_vector: Vec<u8>,
    pub signal: Option<Signal>,
    /// The kernel begins with a thread, and gdb with the process.
    pub is_from_kernel: bool,
    pub are_whole: bool,
    count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ProcessNote {
    pub pid: u32,
    pub parent_pid: Option<u32>,
    /// The kernel's name for its main thread.
    pub name: String,
    /// It was forked, and has not run a program of its own.
    pub is_copy: bool,
}

pub(crate) struct ThreadNote {
    pub tid: u32,
    pub registers: arch::Raw,
    pub floats: Option<Box<FloatRegisters>>,
    /// Where that is not among the registers.
    pub thread_pointer: Option<u64>,
}

pub(crate) struct FileNote {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: Arc<Path>,
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub number: i32,
    /// The thread that took it.
    pub tid: u32,
    /// The process that sent it, which may be the process itself. It is 0 for one outside its container.
    pub sender: Option<u32>,
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Of a `siginfo_t` that is whole, and for this signal.
pub(crate) fn sender(info: &[u8], signal: i32) -> Option<u32> {
    const USED_BYTES: usize = 48;
    let field = |at| u32_at(info, at).map(u32::cast_signed);
    let is_sent = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&field(8)?);
    let is_whole = [field(0)?, field(4)?, field(12)?] == [signal, 0, 0]
        && info.get(USED_BYTES..)?.iter().all(|&byte| byte == 0);
    (is_sent && is_whole).then(|| u32_at(info, 16))?
}

impl Notes {
    /// Gives those that come before any damage.
    pub fn read(file: &File, segments: &[Segment]) -> Self {
        let mut notes = Self::default();
        let mut segments = segments.iter();
        notes.are_whole = segments.all(|segment| notes.read_segment(file, segment).is_some());
        notes
    }

    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        u64_at(&self.auxiliary_vector, self.auxiliary_offset(key)? + 8)
    }

    pub fn auxiliary_offset(&self, key: u64) -> Option<usize> {
        let mut offsets = (0..self.auxiliary_vector.len()).step_by(16);
        offsets.find(|&at| u64_at(&self.auxiliary_vector, at) == Some(key))
    }

    fn read_segment(&mut self, file: &File, segment: &Segment) -> Option<()> {
        let (mut at, end) = (segment.offset, segment.offset + segment.stored);
        // Vector registers take most of the room, and are passed over unread.
        while at + 20 <= end {
            let mut header = [0; 20];
            file.read_exact_at(&mut header, at).ok()?;
            let [name_size, size, kind] = [0, 4, 8].map(|at| u32_at(&header, at).unwrap_or(0));
            let start = at + 12 + u64::from(name_size).next_multiple_of(4);
            self.count += 1;
            if name_size == 0 || start + u64::from(size) > end || self.count > MAX_NOTES {
                return None;
            }
            let limit = match kind {
                NT_FILE if self.files.is_empty() => MAX_FILE_LIST_BYTES,
                NT_PRSTATUS | NT_PRFPREG | NT_PRPSINFO | NT_AUXV | NT_SIGINFO | NT_ARM_TLS => {
                    MAX_NOTE_BYTES
                }
                _ => 0,
            };
            let owner: &[u8] = if kind == NT_ARM_TLS {
                b"LINUX\0"
            } else {
                b"CORE\0"
            };
            if limit > 0 && header[12..].starts_with(owner) {
                let mut bytes = vec![0; limit.min(size.into()) as usize];
                file.read_exact_at(&mut bytes, start).ok()?;
                self.add(kind, bytes)?;
            }
            at = start + u64::from(size).next_multiple_of(4);
        }
        Some(())
    }

    fn add(&mut self, kind: u32, bytes: Vec<u8>) -> Option<()> {
        match kind {
            NT_PRSTATUS => self.add_thread(&bytes)?,
            // It follows its thread's status.
            NT_PRFPREG => {
                if let Some(thread) = self.threads.last_mut() {
                    thread.floats = FloatRegisters::from_set(&bytes).map(Box::new);
                }
            }
            NT_PRPSINFO => self.process = process(&bytes),
            NT_ARM_TLS => self.threads.last_mut()?.thread_pointer = u64_at(&bytes, 0),
            NT_AUXV => self.auxiliary_vector = bytes,
            NT_FILE => self.files = files(&bytes)?,
            // gdb writes one for each thread.
            NT_SIGINFO if self.threads.len() == 1 => {
                if let Some(signal) = &mut self.signal {
                    signal.sender = sender(&bytes, signal.number);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// From `struct elf_prstatus`. The thread that took the signal comes first.
    fn add_thread(&mut self, status: &[u8]) -> Option<()> {
        let tid = u32_at(status, 32).filter(|_| self.threads.len() < MAX_THREADS)?;
        let words = status.get(112..112 + size_of::<arch::Raw>())?.as_chunks().0;
        if self.threads.is_empty() {
            self.is_from_kernel = self.process.is_none();
            let number = (u32_at(status, 12)? & 0xffff).cast_signed();
            // gdb stops a process with these.
            let is_debuggers = [libc::SIGSTOP, libc::SIGTRAP, libc::SIGINT].contains(&number);
            self.signal =
                (number != 0 && (self.is_from_kernel || !is_debuggers)).then_some(Signal {
                    number,
                    tid,
                    sender: None,
                });
        }
        let registers = std::array::from_fn(|index| u64::from_le_bytes(words[index]));
        self.threads.push(ThreadNote {
            tid,
            registers,
            floats: None,
            thread_pointer: None,
        });
        Some(())
    }
}

/// From `struct elf_prpsinfo`.
fn process(info: &[u8]) -> Option<ProcessNote> {
    let name = info.get(40..56)?.split(|&byte| byte == 0).next()?;
    Some(ProcessNote {
        pid: u32_at(info, 24)?,
        parent_pid: u32_at(info, 28).filter(|&parent| parent != 0),
        name: String::from_utf8_lossy(name).into_owned(),
        is_copy: u64_at(info, 8)? & IS_COPY != 0,
    })
}

/// A count and the unit of the offsets, three numbers for each mapping, and then the paths. Gives at least one.
fn files(list: &[u8]) -> Option<Vec<FileNote>> {
    let count = u64_at(list, 0).filter(|&count| count <= MAX_MAPPINGS)? as usize;
    let unit = u64_at(list, 8)?;
    let (numbers, paths) = list[16..].split_at_checked(24 * count)?;
    let file = |(numbers, path): (&[u8], &[u8])| {
        let unmarked = path.strip_suffix(b" (deleted)");
        let file = FileNote {
            start: u64_at(numbers, 0)?,
            end: u64_at(numbers, 8)?,
            offset: u64_at(numbers, 16)?.checked_mul(unit)?,
            path: Path::new(OsStr::from_bytes(unmarked.unwrap_or(path))).into(),
            is_deleted: unmarked.is_some(),
        };
        (file.start < file.end && file.end.max(file.offset) <= ADDRESS_LIMIT).then_some(file)
    };
    let paths = paths.split(|&byte| byte == 0);
    let mut files = Vec::from_iter(numbers.chunks(24).zip(paths).filter_map(file));
    files.sort_by_key(|file| file.start);
    files.dedup_by(|next, last| next.start < last.end);
    (!files.is_empty()).then_some(files)
}
