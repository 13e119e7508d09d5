//! The unwinder and the symbolizer on a live process, without the sampler, so that a test can choose what they see.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hangprobe_attach::{LiveFiles, LiveMemory, Process};
use hangprobe_model::{Catalog, Mapping, Memory, ProcessFiles, Registers};
use hangprobe_symbols::{AddressSpace, DebugSearch, ModuleCache, Site, Symbolizer};
use hangprobe_unwind::{Unwinder, Walk};

pub struct Subject {
    pub memory: Arc<LiveMemory>,
    pub space: AddressSpace,
    unwinder: Unwinder,
}

impl Subject {
    pub fn new(pid: u32) -> Self {
        Self::with_program(pid, None)
    }

    /// `stand_in` is read in place of the file of the same name.
    pub fn with_program(pid: u32, stand_in: Option<&Path>) -> Self {
        let process = Process::open(pid).unwrap();
        let memory = process.memory.clone();
        memory.refresh();
        let files = Files {
            live: process.files.clone(),
            stand_in: stand_in.map(Path::to_owned),
        };
        let mut space = AddressSpace::new(
            ModuleCache::new(DebugSearch::default()),
            Arc::new(files),
            memory.clone(),
        );
        space.set_maps(memory.maps());
        Self {
            memory,
            space,
            unwinder: Unwinder::default(),
        }
    }

    pub fn symbol(&mut self, name: &str) -> u64 {
        let maps = self.memory.maps();
        self.space
            .symbol_address(&maps.all()[0], name)
            .unwrap_or_else(|| panic!("no symbol {name}"))
    }

    pub fn walk(&mut self, registers: Registers, stack: &dyn Memory) -> Walk {
        self.unwinder.unwind(&mut self.space, registers, stack)
    }
}

/// The function of each frame, or `?`, and the symbolizer's notes.
pub fn names(sites: &[Site]) -> (Vec<String>, Vec<String>) {
    let (mut symbolizer, mut catalog) = (Symbolizer::default(), Catalog::default());
    symbolizer.prepare(sites);
    let ids: Vec<_> = sites
        .iter()
        .flat_map(|site| symbolizer.frames(site, &mut catalog).to_vec())
        .collect();
    let names = ids
        .into_iter()
        .map(|id| catalog[id].function.as_deref().unwrap_or("?").to_owned());
    (names.collect(), symbolizer.take_notes())
}

struct Files {
    live: Arc<LiveFiles>,
    stand_in: Option<PathBuf>,
}

impl ProcessFiles for Files {
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        match &self.stand_in {
            Some(path) if path.file_name() == mapping.name.as_ref().unwrap().file_name() => {
                File::open(path)
            }
            _ => self.live.open_mapped(mapping),
        }
    }

    fn open_in_root(&self, path: &Path) -> io::Result<File> {
        self.live.open_in_root(path)
    }

    fn open_local(&self, path: &Path) -> io::Result<File> {
        self.live.open_local(path)
    }

    fn may_have_written(&self, file: &std::fs::Metadata) -> bool {
        self.live.may_have_written(file)
    }

    fn inner_pid(&self) -> u32 {
        self.live.inner_pid()
    }
}

/// A stack that a test made or changed.
#[derive(Clone)]
pub struct Words {
    pub start: u64,
    pub words: Vec<u64>,
}

impl Memory for Words {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(offset) = address.checked_sub(self.start) else {
            return 0;
        };
        let words = self.words.get((offset / 8) as usize..).unwrap_or_default();
        let bytes = words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .skip((offset % 8) as usize);
        buffer
            .iter_mut()
            .zip(bytes)
            .map(|(slot, byte)| *slot = byte)
            .count()
    }
}
