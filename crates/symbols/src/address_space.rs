use std::ops::Range;
use std::sync::Arc;

use hangprobe_model::{CodeAddress, FoundBy, Mapping, Maps, Memory, ProcessFiles};
use rustc_hash::FxHashMap;

use crate::demangle::demangle;
use crate::image::Image;
use crate::module::Module;
use crate::perf_map::PerfMap;
use crate::site::{Origin, Role, Shared};
use crate::{ModuleCache, Site, UnwindRule, moved_code};

/// The code of one process. Its addresses are the process's own.
pub struct AddressSpace {
    pub(crate) cache: Arc<ModuleCache>,
    files: Arc<dyn ProcessFiles>,
    memory: Arc<dyn Memory + Send + Sync>,
    maps: Arc<Maps>,
    generation: u64,
    /// By the start of a mapping. `None` for one that holds no module.
    loaded: FxHashMap<u64, Option<Loaded>>,
    perf_map: PerfMap,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone)]
struct Loaded {
    module: Arc<Module>,
    /// What turns an ELF address into an address in the process.
    bias: u64,
}

impl AddressSpace {
    pub fn new(
        cache: Arc<ModuleCache>,
        files: Arc<dyn ProcessFiles>,
        memory: Arc<dyn Memory + Send + Sync>,
    ) -> Self {
        let (maps, loaded, perf_map, notes) = Default::default();
        Self {
            cache,
            files,
            memory,
            maps,
            generation: 0,
            loaded,
            perf_map,
            notes,
        }
    }

    pub fn set_maps(&mut self, maps: Arc<Maps>) {
        let old = std::mem::replace(&mut self.maps, maps);
        let stayed = |mapping: &Mapping| self.maps.find(mapping.start) == Some(mapping);
        let is_loaded = |start| matches!(self.loaded.get(&start), Some(Some(_)));
        let is_module_code = |mapping: &&Mapping| {
            mapping.executable && (mapping.name.is_some() || is_loaded(mapping.start))
        };
        if !old.all().iter().filter(is_module_code).all(stayed) {
            self.generation += 1;
        }
        // A library that was still being loaded gets another try.
        self.loaded
            .retain(|&start, loaded| loaded.is_some() && old.find(start).is_some_and(stayed));
    }

    pub fn maps(&self) -> &Maps {
        &self.maps
    }

    pub fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    /// Changes when a module is unloaded, which voids what was learnt about the addresses in modules.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// One line for each module that could not be read in full since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Where a symbol of the module that `mapping` is part of lies in the process.
    pub fn symbol_address(&mut self, mapping: &Mapping, name: &str) -> Option<u64> {
        let Loaded { module, bias } = self.load(mapping.start)?;
        Some(module.symbol_address(name)?.wrapping_add(*bias))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.maps
            .find(address)
            .is_some_and(|mapping| mapping.executable)
    }

    /// Whether the code at the address is a module's, and so will not change.
    pub fn is_in_module(&mut self, address: u64) -> bool {
        self.code_at(address).is_some()
    }

    pub fn rule(&mut self, address: u64) -> Option<UnwindRule> {
        let Loaded { module, bias } = self.code_at(address)?;
        let mut rule = module.rule(address.wrapping_sub(*bias))?;
        rule.function =
            rule.function.start.wrapping_add(*bias)..rule.function.end.wrapping_add(*bias);
        Some(rule)
    }

    /// Where the kernel starts the program or loader that holds the address.
    pub fn entry_point(&mut self, address: u64) -> Option<u64> {
        let Loaded { module, bias } = self.code_at(address)?;
        // Linkers used to give every library an entry point, which was merely the start of its code.
        let is_loader = module
            .path
            .file_name()?
            .as_encoded_bytes()
            .starts_with(b"ld-");
        (module.layout.is_program || is_loader).then(|| module.layout.entry.wrapping_add(*bias))
    }

    /// Whether a pointer that the code at `user` calls through is the loader's, and so keeps its value once bound.
    pub fn is_bound_once(&mut self, slot: u64, user: u64) -> bool {
        self.maps
            .find(slot)
            .is_some_and(|mapping| !mapping.writable && mapping.file.is_some())
            || self.code_at(user).is_some_and(|at| {
                at.module
                    .linkage
                    .jump_slots
                    .contains(&slot.wrapping_sub(at.bias))
            })
    }

    /// The function that the loader binds a slot to, which the code at `user` jumps through.
    pub fn import(&mut self, slot: u64, user: u64) -> Option<String> {
        let Loaded { module, bias } = self.code_at(user)?;
        Some(demangle(module.import(slot.wrapping_sub(*bias))?))
    }

    /// Takes in what the process has added to its perf map.
    pub fn refresh_jit_functions(&mut self) {
        self.perf_map.refresh(&*self.files);
    }

    /// The function at an address that no unwind table covers, by the module's symbols or the perf map.
    pub fn untabled_function(&mut self, address: u64) -> Option<Range<u64>> {
        let Some(Loaded { module, bias }) = self.code_at(address) else {
            return self
                .perf_map
                .find(address)
                .map(|function| function.code.clone());
        };
        let extent = module.symbol_extent(address.wrapping_sub(*bias))?;
        Some(extent.start.wrapping_add(*bias)..extent.end.wrapping_add(*bias))
    }

    pub fn site(&mut self, address: CodeAddress, found_by: FoundBy) -> Site {
        let (origin, bias) = match self.code_at(address.lookup()) {
            Some(Loaded { module, bias }) => (Origin::Module(Shared(module.clone())), *bias),
            None => {
                let function = self
                    .perf_map
                    .find(address.lookup())
                    .filter(|_| self.is_code(address.lookup()));
                (function.cloned().map_or(Origin::Anonymous, Origin::Jit), 0)
            }
        };
        let address = match address {
            CodeAddress::Exact(value) => CodeAddress::Exact(value.wrapping_sub(bias)),
            CodeAddress::Return(value) => CodeAddress::Return(value.wrapping_sub(bias)),
        };
        Site {
            origin,
            address,
            role: Role::Ordinary,
            found_by,
        }
    }

    fn code_at(&mut self, address: u64) -> Option<&Loaded> {
        self.is_code(address).then(|| self.load(address))?
    }

    fn load(&mut self, address: u64) -> Option<&Loaded> {
        let mapping = (self.maps.find(address)).filter(|it| it.name.is_some() || it.executable)?;
        let loaded = self.loaded.entry(mapping.start).or_insert_with(|| {
            let mut from_file = |mapping| {
                let image = Image::new(mapping, &self.maps, &*self.memory);
                let module = self.cache.load(&image, &self.files, &mut self.notes)?;
                Some(Loaded {
                    bias: image.bias(&module.layout)?,
                    module,
                })
            };
            let origin = moved_code::likely_origin(mapping, &self.maps).and_then(&mut from_file);
            origin
                .filter(|it| moved_code::is_copy(mapping, &it.module, it.bias, &*self.memory))
                .or_else(|| from_file(mapping))
        });
        loaded.as_ref()
    }
}
