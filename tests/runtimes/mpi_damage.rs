//! Damage to an MPI library's objects costs facts, and never a panic or unbounded work.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use hangprobe_attach::Process;
use hangprobe_model::{Maps, Memory, Pattern, RankCall};
use hangprobe_mpi::{Arguments, Call, Library, Symbols};
use object::{Object, ObjectSymbol};

use crate::support::{Build, Mpi, Transport, is_long, wait_for};

/// What one description may read, in all.
const MAX_BYTES: usize = 256 << 20;

/// Changes some words of a process's memory, the same ones at each reading.
struct Damaged<'a> {
    memory: &'a dyn Memory,
    seed: u64,
    bytes_read: Cell<usize>,
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.bytes_read
            .set(self.bytes_read.get() + buffer.len().max(1 << 10));
        assert!(self.bytes_read.get() < MAX_BYTES, "seed {}", self.seed);
        let length = self.memory.read(address, buffer);
        // The search for MPICH's pools reads more at once, and would take all the time.
        let words = buffer[..length]
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .take(1 << 10);
        for (word, at) in words
            .zip((address..).step_by(8))
            .filter(|(word, _)| **word != [0; 8])
        {
            let mut hasher = DefaultHasher::new();
            (self.seed, at).hash(&mut hasher);
            let (random, old) = (hasher.finish(), u64::from_le_bytes(*word));
            let others = [
                0,
                1,
                u64::MAX,
                u64::MAX - 7,
                1 << 63,
                i32::MAX as u64,
                at,
                old.wrapping_add(8),
                old ^ 1 << (random >> 58),
            ];
            if random % (50 << (self.seed % 4)) == 0 {
                *word = others[(random >> 32) as usize % others.len()].to_le_bytes();
            }
        }
        length
    }
}

/// The exported symbols and the variables of the MPI library, and of Open MPI's part for UCX.
#[derive(Default)]
struct Modules(HashMap<String, u64>, Vec<Range<u64>>);

impl Modules {
    fn of(maps: &Maps) -> Self {
        let mut modules = Self::default();
        for (index, mapping) in maps.all().iter().enumerate() {
            let name = mapping
                .name
                .as_deref()
                .and_then(|path| path.file_name()?.to_str())
                .unwrap_or_default();
            let is_library = name.starts_with("libmpi.so") || name.starts_with("libmpich.so");
            if mapping.file_offset == 0 && (is_library || name == "mca_pml_ucx.so") {
                let bytes = fs::read(mapping.name.as_ref().unwrap()).unwrap();
                let file = object::File::parse(&*bytes).unwrap();
                let defined = file
                    .dynamic_symbols()
                    .filter(|symbol| !symbol.is_undefined());
                modules.0.extend(defined.map(|symbol| {
                    (
                        symbol.name().unwrap().into(),
                        mapping.start + symbol.address(),
                    )
                }));
            }
            if is_library && mapping.writable {
                modules.1.push(mapping.start..maps.all()[index + 1].end);
            }
        }
        modules
    }
}

impl Symbols for Modules {
    fn address(&mut self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    fn address_in(&mut self, _: &str, name: &str) -> Option<u64> {
        self.address(name)
    }

    fn data(&self) -> Vec<Range<u64>> {
        self.1.clone()
    }
}

/// Of `MPI_Waitall`.
struct Requests(u64);

impl Arguments for Requests {
    fn int(&mut self, _: usize) -> Option<i32> {
        Some(4)
    }

    fn word(&mut self, _: usize) -> Option<u64> {
        Some(self.0)
    }
}

fn assert_survives_damage(mpi: Mpi, transport: Transport) {
    let job = mpi.launch(
        transport,
        2,
        &Build::new("tests/runtimes/programs/queued.c")
            .mpi(mpi)
            .command(),
    );
    let line = job.launcher.wait_line("ready");
    let (pid, requests) = line.split_once(' ').unwrap();
    let (pid, requests) = (pid.parse().unwrap(), requests.parse().unwrap());
    let process = Arc::new(Process::open(pid).unwrap());
    process.memory.refresh();
    let mut modules = Modules::of(&process.memory.maps());
    let mut describe = |memory: &dyn Memory| -> Option<RankCall> {
        let mut library = Library::find(&mut modules).unwrap();
        let function = library
            .function_at(library.entry_of("MPI_Waitall").unwrap())
            .unwrap();
        library.describe(
            &[Call::read(function, &mut Requests(requests))],
            &mut modules,
            memory,
        )
    };
    let whole = wait_for("the call", || describe(&*process.memory));
    assert_eq!(
        (whole.operations.len(), whole.unmatched.len()),
        (4, 1),
        "{whole:?}"
    );

    let (mut lost, mut kept) = (0, 0);
    for seed in 0..if is_long() { 2000 } else { 60 } {
        let described = describe(&Damaged {
            memory: &*process.memory,
            seed,
            bytes_read: Cell::new(0),
        })
        .unwrap_or_default();
        *if described == whole {
            &mut kept
        } else {
            &mut lost
        } += 1;
        for operation in described
            .operations
            .iter()
            .chain(&described.posted)
            .chain(&described.unmatched)
        {
            assert!(
                !matches!(operation.peer, Some(Pattern::Is(2..))),
                "seed {seed}: {operation:?}"
            );
        }
    }
    assert!(
        lost > 0 && kept > 0,
        "{lost} readings lost facts, and {kept} kept all"
    );
}

#[test]
#[ignore = "needs openmpi, netns"]
fn of_ob1() {
    assert_survives_damage(Mpi::OpenMpi4, Transport::SharedMemory);
}

#[test]
#[ignore = "needs openmpi, netns"]
fn of_ucx() {
    assert_survives_damage(Mpi::OpenMpi4, Transport::Ucx);
}

#[test]
#[ignore = "needs mpich, netns"]
fn of_mpich() {
    assert_survives_damage(Mpi::Mpich4, Transport::SharedMemory);
}
