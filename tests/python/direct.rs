//! Reads an interpreter through the library, so that a test can see single objects, and can alter what is read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use hangprobe_model::Memory;
use hangprobe_python::Interpreter;

use crate::support::Target;

/// A process's memory, in which some words read as other values. The process itself is not written to.
pub struct AlteredMemory {
    file: File,
    pub altered: RefCell<BTreeMap<u64, u64>>,
    /// The start and length of each read so far.
    pub reads: RefCell<BTreeSet<(u64, usize)>>,
}

impl Memory for AlteredMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.file.read_at(buffer, address).unwrap_or(0);
        self.reads.borrow_mut().insert((address, count));
        let altered = self.altered.borrow();
        for (at, word) in altered.range(address..address + count as u64) {
            let place = buffer[(at - address) as usize..].iter_mut();
            place
                .zip(word.to_le_bytes())
                .for_each(|(old, new)| *old = new);
        }
        count
    }
}

/// The target must have given `witness.symbols()` in its ready line.
pub fn open(target: &Target) -> (Interpreter, AlteredMemory) {
    let memory = AlteredMemory {
        file: File::open(format!("/proc/{}/mem", target.pid())).unwrap(),
        altered: RefCell::default(),
        reads: RefCell::default(),
    };
    let symbol = |name: &str| {
        let mut words = target.ready_words().iter();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    };
    let mut interpreter = Interpreter::open(symbol, target.pid(), &memory).unwrap();
    interpreter.refresh(&memory);
    (interpreter, memory)
}
