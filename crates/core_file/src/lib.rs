//! Reads the threads, memory and mappings in a core file, the kernel's or gdb's.
//!
//! Opening a [`CoreFile`] reads its headers and notes, and the first page of each mapped file. The rest is read when it
//! is asked for. Code is not in a core, and comes from the files on disk once they are known to be the mapped ones.

#![forbid(unsafe_code)]

mod arch;
mod contents;
mod elf;
mod files;
mod mappings;
mod memory;
mod notes;
mod start;
mod unpack;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use hangprobe_model::{FloatRegisters, Maps, Memory, Registers};
use rustc_hash::FxHashSet;

use contents::Contents;
pub use files::{CoreFiles, FileSearch};
pub use memory::CoreMemory;
use notes::Notes;
pub use notes::{ProcessNote, Signal};
pub use start::CommandLine;
pub use unpack::is_gzipped_core;

/// Each reads as the end of a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("it is not a core file")]
    NotACore,
    #[error(
        "it is a core file of {0}, and this hangprobe reads only those of {own}",
        own = arch::NAME
    )]
    Foreign(String),
    #[error(
        "it is a core file that was cut short before the registers of its threads, without which no stack can be read. \
         gdb writes them last, so only the whole of one of its cores is of use"
    )]
    CutShort,
    #[error("it is a damaged core file: {0}")]
    Damaged(&'static str),
    #[error("it could not be unpacked: {0}")]
    Packing(io::Error),
    #[error("it could not be unpacked into {directory}: {error}. Set TMPDIR to another directory")]
    NoRoom { directory: String, error: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct CoreFile {
    pub process: ProcessNote,
    /// The main thread first, and then by their ids.
    pub threads: Vec<CoreThread>,
    /// The signal for which the core was written.
    pub signal: Option<Signal>,
    pub maps: Arc<Maps>,
    pub memory: Arc<CoreMemory>,
    pub files: Arc<CoreFiles>,
    pub executable: Option<Arc<Path>>,
    pub command_line: CommandLine,
    /// The threads' `inner_tid`s are known, and none is missing. An id that is not among them is then that of no thread.
    pub has_all_ids: bool,
    /// What the core lacks.
    pub notes: Vec<String>,
}

pub struct CoreThread {
    pub tid: u32,
    /// The id that the process itself has for it, which in a container may be another.
    pub inner_tid: u32,
    pub registers: Registers,
    pub floats: Option<Box<FloatRegisters>>,
    /// The number and arguments of the system call that it slept in.
    pub call: Option<(usize, [u64; 6])>,
}

impl CoreFile {
    /// `head` is what has been read of `file` already. That may be compressed, or a pipe.
    pub fn open(head: &[u8], file: File, search: &FileSearch) -> Result<Self, CoreError> {
        let metadata = file.metadata()?;
        let file = match metadata.is_file() && elf::is_elf(head) {
            true => file,
            false => unpack::to_temporary_file(head, head.chain(file))?,
        };
        let table = elf::Table::read(&file)?;
        let mut found = Notes::read(&file, &table.notes);
        let (size, whole_size) = (file.metadata()?.len(), table.file_size());
        if found.threads.is_empty() {
            return Err(match size < whole_size {
                true => CoreError::CutShort,
                false => CoreError::Damaged("it holds no thread"),
            });
        }

        let contents = Contents::new(file, table.loads);
        let (maps, mapped) = mappings::build(&contents, &found);
        let maps = Arc::new(maps);
        let executable =
            (found.auxiliary(libc::AT_ENTRY)).and_then(|entry| maps.find(entry)?.name.clone());
        let process = found.process.take().unwrap_or_else(|| ProcessNote {
            pid: found.threads.iter().map(|it| it.tid).min().unwrap_or(0),
            ..ProcessNote::default()
        });
        let own_ids = own_thread_ids(&found, &contents);
        let has_all_ids = found.are_whole && (found.is_from_kernel || own_ids.is_some());
        let inner_tids = own_ids.unwrap_or_else(|| found.threads.iter().map(|it| it.tid).collect());
        let mut ids = found.threads.iter().zip(&inner_tids);
        let inner_pid = (ids.find(|(thread, _)| thread.tid == process.pid))
            .map_or(process.pid, |(_, &inner)| inner);
        let files = Arc::new(CoreFiles::new(
            mapped,
            search.clone(),
            executable.clone(),
            metadata.modified()?,
            inner_pid,
        ));
        let command_line = CommandLine::read(&contents, &found).unwrap_or_default();
        let memory = Arc::new(CoreMemory::new(contents, maps.clone(), files.clone()));

        let mut notes = Vec::from_iter(files.check_named_executable());
        if size < whole_size {
            notes.push(format!(
                "the core file was cut short, at {size} of {whole_size} bytes, so stacks may be cut or missing"
            ));
        }
        if found.files.is_empty() {
            notes.push(
                "the core file does not list its mapped files, so frames have no names".into(),
            );
        }
        let threads =
            (found.threads.iter().zip(inner_tids)).map(|(thread, inner_tid)| CoreThread {
                tid: thread.tid,
                inner_tid,
                registers: arch::registers(&thread.registers),
                floats: thread.floats.clone(),
                call: arch::interrupted_call(&thread.registers, &*memory),
            });
        let mut threads = Vec::from_iter(threads);
        threads.sort_by_key(|thread| (thread.tid != process.pid, thread.tid));
        threads.dedup_by_key(|thread| thread.tid);
        Ok(Self {
            process,
            threads,
            signal: found.signal,
            maps,
            memory,
            files,
            executable,
            command_line,
            has_all_ids,
            notes,
        })
    }

    /// The process that sent `signal` with `kill`, if a handler's frame says so. `frame` is the trampoline's stack
    /// pointer.
    pub fn sender_in_frame(&self, frame: u64, signal: i32) -> Option<u32> {
        let mut info = [0; notes::SIGNAL_INFO_BYTES];
        (self.memory).read_exact(frame.checked_add(arch::SIGNAL_INFO_OFFSET)?, &mut info)?;
        notes::sender(&info, signal)
    }

    /// The same for a handler that has just returned to `registers`, whose frame is still below the stack pointer.
    pub fn sender_below(&self, registers: &Registers, signal: i32) -> Option<u32> {
        // A frame holds the vector registers too.
        const REACH: u64 = 32 << 10;
        let (sp, pc) = registers.sp().zip(registers.pc())?;
        let returns_here = |&frame: &u64| {
            let saved = |at: u64| {
                self.memory
                    .read_u64(frame.checked_add(arch::SAVED_STACK_POINTER_OFFSET + at)?)
            };
            saved(0) == Some(sp) && saved(8) == Some(pc)
        };
        let frames = (sp.checked_sub(REACH)? & !15..sp).step_by(16);
        (frames.filter(returns_here)).find_map(|frame| self.sender_in_frame(frame, signal))
    }
}

/// gdb writes the ids that it sees, which from outside a container are not those in the process's locks. glibc keeps
/// each thread's own.
fn own_thread_ids(notes: &Notes, contents: &Contents) -> Option<Vec<u32>> {
    const MAX_TID: u32 = 1 << 22;
    if notes.is_from_kernel {
        return None;
    }
    let mut seen = FxHashSet::default();
    let own = |thread: &notes::ThreadNote| {
        arch::own_thread_id(thread, contents)
            .filter(|&tid| (1..MAX_TID).contains(&tid) && seen.insert(tid))
    };
    notes.threads.iter().map(own).collect()
}
