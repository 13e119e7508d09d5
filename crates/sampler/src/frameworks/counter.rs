//! How many collectives a process group's backend has begun.
//!
//! The counter's place differs between releases, so it is taken from the code of a function that reads it.

use hangprobe_model::{Maps, Memory};
use hangprobe_symbols::AddressSpace;
use hangprobe_unwind::first_loaded_field;

/// The library, the class's table of virtual functions, and a function whose first act is to load the counter.
const BACKENDS: [(&str, &str, &str); 2] = [
    (
        "libtorch_cpu.so",
        "_ZTVN4c10d16ProcessGroupGlooE",
        // Gloo's own sequence number counts sends too, and so differs between ranks.
        "_ZN4c10d16ProcessGroupGloo7nextTagEv",
    ),
    (
        "libtorch_cuda.so",
        "_ZTVN4c10d16ProcessGroupNCCLE",
        "_ZN4c10d16ProcessGroupNCCL25getSequenceNumberForGroupEv",
    ),
];
/// An object points this far into its class's table.
const VTABLE_HEADER: u64 = 16;
/// Of the part of `c10d::ProcessGroup` that has its tables of backends.
const TABLES_BYTES: u64 = 256;
/// In a node of a `std::unordered_map`, after the link and the key.
const NODE_VALUE: u64 = 16;

/// For each backend that is loaded: what its objects begin with, and the offset of the counter's low 32 bits.
pub(crate) struct Counters(Vec<(u64, u64)>);

impl Counters {
    pub fn find(space: &mut AddressSpace, maps: &Maps) -> Self {
        let find = |&(library, vtable, reader): &(&str, &str, &str)| {
            let mut code = maps.all().iter().filter(|mapping| mapping.executable);
            let mapping =
                code.find(|it| it.name.as_ref().is_some_and(|path| path.ends_with(library)))?;
            let vtable = space.symbol_address(mapping, vtable)?;
            let (reader, mut code) = (space.symbol_address(mapping, reader)?, [0; 16]);
            space.memory().read_exact(reader, &mut code)?;
            Some((vtable + VTABLE_HEADER, first_loaded_field(&code)?))
        };
        Self(BACKENDS.iter().filter_map(find).collect())
    }

    /// Of a group that has one backend. `tables` is [`super::group::NativeGroup::tables`].
    pub fn read(&self, tables: u64, memory: &dyn Memory) -> Option<u64> {
        let (backend, offset) = self.backend(tables, memory)?;
        memory.read_u32(backend.checked_add(offset)?).map(u64::from)
    }

    /// The address of a group's backend, and the offset of its counter.
    pub fn backend(&self, tables: u64, memory: &dyn Memory) -> Option<(u64, u64)> {
        (tables..tables + TABLES_BYTES).step_by(8).find_map(|at| {
            let backend = memory.read_u64(memory.read_u64(at)?.checked_add(NODE_VALUE)?)?;
            let class = memory.read_u64(backend)?;
            let (_, offset) = self.0.iter().find(|known| known.0 == class)?;
            Some((backend, *offset))
        })
    }
}
