//! The arguments and the environment that the kernel put at the top of the main thread's stack.
//!
//! From the bottom up, that holds the number of arguments, the pointers to them and to the variables, the auxiliary
//! vector, 16 random bytes, the platform's name, a gap, the arguments, the variables and the program's path.

use hangprobe_model::Memory;

use crate::notes::Notes;

/// The kernel allows no more for the strings.
const MAX_STRING_BYTES: u64 = 6 << 20;
/// How far below the random bytes the auxiliary vector may begin.
const VECTOR_BYTES: u64 = 1024;
/// No pointer into the stack is this small.
const MAX_STRINGS: u64 = 1 << 20;

/// What `/proc/PID/cmdline` and `/proc/PID/environ` would have given.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    pub environment: Vec<Vec<u8>>,
}

impl CommandLine {
    pub(crate) fn read(memory: &dyn Memory, notes: &Notes) -> Option<Self> {
        let count = argument_count(memory, notes)?;
        let start = notes.auxiliary(libc::AT_PLATFORM)?;
        let length = notes.auxiliary(libc::AT_EXECFN)?.checked_sub(start)?;
        let mut bytes = vec![0; length.min(MAX_STRING_BYTES) as usize];
        memory.read_exact(start, &mut bytes)?;
        let gap = memchr::memchr(0, &bytes)?;
        let first = gap + bytes[gap..].iter().position(|&byte| byte != 0)?;
        let strings = bytes[first..].strip_suffix(b"\0")?.split(|&byte| byte == 0);
        let mut strings = strings.take(MAX_STRINGS as usize);
        let arguments = strings.by_ref().take(count).map(String::from_utf8_lossy);
        Some(Self {
            arguments: arguments.map(String::from).collect(),
            environment: strings.map(<[u8]>::to_vec).collect(),
        })
    }
}

fn argument_count(memory: &dyn Memory, notes: &Notes) -> Option<usize> {
    let random = notes.auxiliary(libc::AT_RANDOM)?;
    let below = |top: u64, words: u64| (1..=words).map_while(move |at| top.checked_sub(8 * at));
    let is_entry = |&at: &u64| {
        memory.read_u64(at) == Some(libc::AT_RANDOM) && memory.read_u64(at + 8) == Some(random)
    };
    let entry = below(random & !7, VECTOR_BYTES / 8).find(is_entry)?;
    let vector = entry.checked_sub(notes.auxiliary_offset(libc::AT_RANDOM)? as u64)?;
    let mut words = below(vector, MAX_STRINGS).map_while(|at| memory.read_u64(at));
    (words.find(|word| (1..MAX_STRINGS).contains(word))).map(|count| count as usize)
}
