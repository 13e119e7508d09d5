use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use object::SymbolIndex;
use rustc_hash::FxHashMap;

use crate::bytes::hex;
use crate::cfi::{UnwindRule, UnwindTable};
use crate::debug_files::{Finder, Found};
use crate::elf::ElfFile;
use crate::layout::{ElfLayout, Linkage, ModuleBytes};
use crate::symbol_table::{SymbolTable, Wanted};

/// One build of a program or library. Its addresses are ELF addresses.
pub(crate) struct Module {
    pub path: Arc<Path>,
    pub layout: ElfLayout,
    pub linkage: Linkage,
    /// `None` where only the process's memory could be read.
    pub file: Option<ElfFile>,
    pub finder: Finder,
    eh_frame: Option<UnwindTable>,
    debug_frame: OnceLock<Option<UnwindTable>>,
    debug_file: OnceLock<Found>,
    /// For the code that has no unwind table.
    symbols: OnceLock<Mutex<Vec<SymbolTable>>>,
    /// By name. Each process of a job asks for the same few.
    addresses: Mutex<FxHashMap<Box<str>, Option<u64>>>,
    imports: OnceLock<Option<FxHashMap<u64, SymbolIndex>>>,
}

impl Module {
    /// Takes all that it needs from `source` at once, because a process's memory may not last.
    pub fn new(
        path: Arc<Path>,
        layout: ElfLayout,
        source: &dyn ModuleBytes,
        bias: u64,
        file: Option<ElfFile>,
        finder: Finder,
    ) -> Self {
        Self {
            linkage: layout.linkage(source, bias).unwrap_or_default(),
            eh_frame: UnwindTable::indexed_eh_frame(&layout, source)
                .or_else(|| UnwindTable::eh_frame(file.as_ref()?)),
            finder,
            debug_frame: OnceLock::new(),
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            addresses: Mutex::default(),
            imports: OnceLock::new(),
            path,
            layout,
            file,
        }
    }

    pub fn describe(&self) -> hangprobe_model::Module {
        let build_id = self.layout.build_id.as_deref().map(|id| hex(id).into());
        hangprobe_model::Module {
            path: self.path.to_string_lossy().into(),
            build_id,
        }
    }

    /// The separate debug file on this machine, if the module needs one.
    pub fn debug_file(&self) -> &Found {
        self.debug_file.get_or_init(|| match &self.file {
            Some(file) if file.has_dwarf() => Found::default(),
            _ => self.finder.debug_file(self),
        })
    }

    pub fn rule(&self, address: u64) -> Option<UnwindRule> {
        self.in_tables(|table| table.rule(address))
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.in_tables(|table| table.function_start(address))
    }

    fn in_tables<T>(&self, look: impl Fn(&UnwindTable) -> Option<T>) -> Option<T> {
        self.eh_frame.as_ref().and_then(&look).or_else(|| {
            let debug_frame = self.debug_frame.get_or_init(|| {
                let own = self.file.as_ref().and_then(UnwindTable::debug_frame);
                own.or_else(|| UnwindTable::debug_frame(self.debug_file().file.as_ref()?))
            });
            look(debug_frame.as_ref()?)
        })
    }

    /// The extent of the symbol at an address, unless that is a part that its function jumps to.
    pub fn symbol_extent(&self, address: u64) -> Option<Range<u64>> {
        let mut wanted = [Wanted {
            address,
            function_start: None,
            symbol: None,
        }];
        let tables = self
            .symbols
            .get_or_init(|| Mutex::new(self.own_symbols().collect()));
        tables
            .lock()
            .unwrap()
            .iter_mut()
            .for_each(|table| table.improve(&mut wanted));
        let [Wanted { symbol, .. }] = wanted;
        symbol
            .filter(|symbol| !symbol.extent.is_empty() && !symbol.name.contains(".cold"))
            .map(|symbol| symbol.extent)
    }

    fn own_symbols(&self) -> impl Iterator<Item = SymbolTable> {
        let full = std::iter::once_with(|| self.file.as_ref()?.symbols().ok()?);
        self.linkage
            .exports
            .clone()
            .into_iter()
            .chain(full.flatten())
    }

    /// The symbol that the loader puts in a slot of the global offset table.
    pub fn import(&self, slot: u64) -> Option<&str> {
        let file = self.file.as_ref()?;
        let imports = self.imports.get_or_init(|| file.imports()).as_ref()?;
        file.dynamic_symbol_name(*imports.get(&slot)?)
    }

    pub fn symbol_address(&self, name: &str) -> Option<u64> {
        if let Some(&known) = self.addresses.lock().unwrap().get(name) {
            return known;
        }
        let address = self.own_symbols().find_map(|table| table.address_of(name));
        self.addresses.lock().unwrap().insert(name.into(), address);
        address
    }
}
