//! A thread that names the addresses of one module.
//!
//! With a thread each, modules load in parallel, and one on a file system that stops answering holds up no other.

use std::io;
use std::sync::Arc;
// These block at once. crossbeam's channels yield first, which on a busy node costs whole turns of the target's.
use std::sync::mpsc::{Receiver, Sender, channel};

use typed_arena::Arena;

use crate::debug_files::Found;
use crate::debug_info::{Budget, DebugInfo, Purpose, load};
use crate::demangle::demangle;
use crate::elf::ElfFile;
use crate::error::Error;
use crate::lines::{self, SourceFrame};
use crate::module::Module;
use crate::symbol_table::{SymbolTable, Wanted};

/// Demanglers and DWARF readers recurse as deep as their input nests.
const STACK_SIZE: usize = 32 << 20;

/// All that is known of one address.
#[derive(Clone, Default)]
pub(crate) struct Naming {
    /// The function that holds the address.
    pub outer: SourceFrame,
    pub function_start: Option<u64>,
    /// Innermost first.
    pub inlined: Vec<SourceFrame>,
}

pub(crate) enum Request {
    /// Addresses in order.
    Name(Vec<u64>),
    /// Loads the debug information around an address, and gives no names.
    Load(u64),
}

pub(crate) enum Reply {
    /// The symbols alone, in case the lines take too long.
    Early(Vec<Naming>),
    Final(Vec<Naming>),
    Problem(String),
}

pub(crate) struct Namer {
    pub requests: Sender<Request>,
    pub replies: Receiver<Reply>,
}

impl Namer {
    /// The thread ends when the namer is dropped.
    pub fn start(module: Arc<Module>) -> io::Result<Self> {
        let ((requests, inbox), (outbox, replies)) = (channel(), channel());
        let thread = std::thread::Builder::new()
            .name("namer".into())
            .stack_size(STACK_SIZE);
        thread.spawn(move || {
            serve(
                &module,
                &inbox,
                &Outbox {
                    replies: outbox,
                    has_complained: false.into(),
                },
            )
        })?;
        Ok(Self { requests, replies })
    }
}

struct Outbox {
    replies: Sender<Reply>,
    has_complained: std::cell::Cell<bool>,
}

impl Outbox {
    fn send(&self, reply: Reply) {
        self.replies.send(reply).ok();
    }

    /// One line for each module is enough.
    fn complain(&self, problem: Option<String>) {
        if let Some(problem) = problem.filter(|_| !self.has_complained.get()) {
            self.has_complained.set(true);
            self.send(Reply::Problem(problem));
        }
    }

    fn accept(&self, found: Found) -> Option<ElfFile> {
        self.complain(
            found
                .problem
                .map(|problem| format!("{problem}: some names or lines may be missing")),
        );
        found.file
    }

    fn check<T>(&self, file: &ElfFile, result: Result<T, Error>) -> Option<T> {
        let lost = |error| {
            self.complain(Some(format!(
                "{} {error}: names or lines are missing",
                file.path.display()
            )))
        };
        result.map_err(lost).ok()
    }
}

fn serve(module: &Module, requests: &Receiver<Request>, outbox: &Outbox) {
    let debug_file = outbox.accept(debug_file(module));
    let files = || module.file.iter().chain(&debug_file);
    let mut tables = symbol_tables(module, files(), outbox);
    let dwarf_file = files().find(|file| file.has_dwarf());
    let arena = Arena::new();
    let (budget, mut info) = (Budget::default(), None);
    budget.set(usize::MAX);
    let open = |file| {
        let mut dwarf = outbox.check(file, load(file, Purpose::Lines, &arena))?;
        if let Some(supplement) = outbox.accept(module.finder.supplement(file)) {
            dwarf.set_sup(outbox.check(file, load(&supplement, Purpose::Lines, &arena))?);
        }
        Some(DebugInfo::new(dwarf, budget.clone(), module, &arena))
    };

    for request in requests {
        let addresses = match request {
            Request::Name(addresses) => addresses,
            Request::Load(address) => {
                if let Some(info) =
                    dwarf_file.and_then(|file| info.get_or_insert_with(|| open(file)).as_mut())
                {
                    lines::load(info, address);
                }
                continue;
            }
        };
        let mut namings = by_symbols(module, &mut tables, &addresses);
        if let Some(file) = dwarf_file {
            outbox.send(Reply::Early(namings.clone()));
            let info = info.get_or_insert_with(|| open(file));
            if let Some(info) = info {
                for (naming, &address) in namings.iter_mut().zip(&addresses) {
                    naming.add(lines::frames(info, address));
                }
                outbox.accept(Found {
                    file: None,
                    problem: info.take_split_problem(),
                });
            }
            if let Some(damage) = budget.take_damage() {
                outbox.check::<()>(file, Err(damage.into()));
            }
        }
        if let Some(file) = files().find(|file| !file.bytes.is_intact()) {
            outbox.check::<()>(file, Err(Error::Changed));
            namings.fill(Naming::default());
        }
        outbox.send(Reply::Final(namings));
    }
}

pub(crate) fn debug_file(module: &Module) -> Found {
    let local = module.debug_file();
    let has_dwarf = module
        .file
        .iter()
        .chain(&local.file)
        .any(ElfFile::has_dwarf);
    match &module.layout.build_id {
        Some(id) if !has_dwarf && module.finder.may_download() => {
            let remote = module.finder.download(id);
            Found {
                file: remote.file.or_else(|| local.file.clone()),
                problem: remote.problem,
            }
        }
        _ => local.clone(),
    }
}

/// The exports, and the fullest other table that there is.
fn symbol_tables<'a>(
    module: &Module,
    mut files: impl Iterator<Item = &'a ElfFile>,
    outbox: &Outbox,
) -> Vec<SymbolTable> {
    let full = files.find_map(|file| outbox.check(file, file.symbols())?);
    let packed = || {
        module
            .file
            .iter()
            .find_map(|file| outbox.check(file, file.packed_symbols())?)
    };
    full.or_else(packed)
        .into_iter()
        .chain(module.linkage.exports.clone())
        .collect()
}

fn by_symbols(module: &Module, tables: &mut [SymbolTable], addresses: &[u64]) -> Vec<Naming> {
    let want = |&address| Wanted {
        address,
        function_start: module.function_start(address),
        symbol: None,
    };
    let mut wanted: Vec<_> = addresses.iter().map(want).collect();
    for table in tables {
        table.improve(&mut wanted);
    }
    let naming = |Wanted {
                      function_start,
                      symbol,
                      ..
                  }| Naming {
        function_start: symbol
            .as_ref()
            .map(|symbol| symbol.extent.start)
            .or(function_start),
        outer: SourceFrame {
            function: symbol.map(|symbol| demangle(&symbol.name).into()),
            ..SourceFrame::default()
        },
        inlined: Vec::new(),
    };
    wanted.into_iter().map(naming).collect()
}

impl Naming {
    /// The symbol's name stands, so that it is the same with and without debug files. Fortran's symbols, such as
    /// `MAIN__`, are the exception.
    fn add(&mut self, mut frames: Vec<SourceFrame>) {
        let Some(mut outer) = frames.pop() else {
            return;
        };
        if let Some(symbol) = self.outer.function.take()
            && (!outer.is_fortran || symbol.contains("::"))
        {
            outer.function = Some(symbol);
        }
        (self.outer, self.inlined) = (outer, frames);
    }
}
