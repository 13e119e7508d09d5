//! Joins a process's modules and a thread's frames to the reader of MPI.

use std::ops::Range;

use hangprobe_model::arch::CALLEE_SAVED;
use hangprobe_model::{FoundBy, Mapping, Memory, RankCall, Registers};
use hangprobe_mpi::{Arguments, Call, Library, Symbols};
use hangprobe_symbols::AddressSpace;
use hangprobe_unwind::{CallInProgress, Calls, argument_register};

use super::probe::Look;
use super::tools::Tools;
use crate::decoder::Decoder;

/// How much of a call's frames is searched for its request.
const HELD_BYTES: u64 = 2 << 10;
const MAX_TRIED: usize = 64;

/// What the threads of one process share.
#[derive(Default)]
pub(super) struct MpiCache {
    /// With its code.
    found: Option<(Library, Mapping)>,
    /// Code that has proved not to be an MPI library's.
    tried: Vec<Mapping>,
}

impl MpiCache {
    fn try_module(&mut self, code: &Mapping, space: &mut AddressSpace) {
        if self.found.is_none() && self.tried.len() < MAX_TRIED && !self.tried.contains(code) {
            match Library::find(&mut Module { space, code }) {
                Some(library) => self.found = Some((library, code.clone())),
                None => self.tried.push(code.clone()),
            }
        }
    }
}

fn file_name(mapping: &Mapping) -> Option<&str> {
    mapping.name.as_ref()?.file_name()?.to_str()
}

fn is_named_like_mpi(mapping: &Mapping) -> bool {
    mapping.executable && file_name(mapping).is_some_and(|name| name.starts_with("libmpi"))
}

pub(super) fn library<'a>(tools: &'a mut Tools) -> Option<&'a Library> {
    let (cache, space) = (&mut tools.caches.mpi, &tools.decoder.space);
    cache
        .found
        .take_if(|(_, code)| space.maps().find(code.start) != Some(code));
    cache.found.as_ref().map(|(library, _)| library)
}

/// Of the function that a test's name in any language stands for.
pub(super) fn entry_of(test: &str, tools: &mut Tools) -> Option<u64> {
    let test = test.to_ascii_lowercase();
    let name = test.split("mpi_").nth(1)?.split('_').next()?;
    if library(tools).is_none() {
        let space = &mut tools.decoder.space;
        let modules = space.maps().all().iter().filter(|at| is_named_like_mpi(at));
        for code in Vec::from_iter(modules.cloned()) {
            tools.caches.mpi.try_module(&code, space);
        }
    }
    library(tools)?.entry_of(&format!("mpi_{name}"))
}

/// The index in the walk of the last frame that is the MPI library's. Where the library is linked into the program, it
/// is that of the last MPI function.
pub(super) fn outermost_frame(look: &Look, tools: &mut Tools) -> Option<usize> {
    let frames = &look.unwound.walk.frames;
    if library(tools).is_none() {
        // A lookup takes long in a large library, so it is made only where a name points to MPI.
        let names = look
            .stack
            .frames
            .iter()
            .map(|frame| frame.function.as_deref());
        let mut named = names
            .enumerate()
            .filter(|(_, name)| name.is_some_and(|name| name.contains("MPI_")));
        let named = named
            .next()
            .and_then(|(index, _)| look.frames_from(index).first().copied());
        let space = &mut tools.decoder.space;
        for frame in frames {
            let is_named = named.is_some_and(|named| std::ptr::eq(named, frame));
            let code = space.maps().find(frame.address.lookup());
            if let Some(code) = code
                .filter(|code| is_named || is_named_like_mpi(code))
                .cloned()
            {
                tools.caches.mpi.try_module(&code, space);
            }
        }
    }
    let (library, code) = tools.caches.mpi.found.as_ref()?;
    let space = &mut tools.decoder.space;
    let is_shared = is_named_like_mpi(code);
    frames.iter().rposition(|frame| {
        let address = frame.address.lookup();
        let is_entry = |space: &mut AddressSpace| {
            space
                .rule(address)
                .is_some_and(|rule| library.function_at(rule.function.start).is_some())
        };
        (code.start..code.end).contains(&address) && (is_shared || is_entry(space))
    })
}

/// One MPI function may call another, and then the inner one is what waits.
pub(super) fn read_call(look: &Look, outermost: usize, tools: &mut Tools) -> Option<Call> {
    let (library, code) = tools.caches.mpi.found.as_ref()?;
    let Decoder {
        unwinder, space, ..
    } = &mut *tools.decoder;
    let (walk, stack) = (&look.unwound.walk, &look.unwound.stack);
    let mut calls = unwinder.calls(space, &mut tools.caches.functions, walk, stack);
    let known = |call: CallInProgress| Some((call, library.function_at(call.function)?));
    let is_ours = |&index: &usize| {
        let frame = &walk.frames[index];
        frame.site.found_by() != FoundBy::TailCall
            && (code.start..code.end).contains(&frame.address.lookup())
    };
    let mut ours = (0..=outermost).filter(is_ours);
    let (found, function) = match ours.clone().find_map(|index| known(calls.of_frame(index)?)) {
        Some(found) => found,
        None => calls
            .leading_to(ours.next_back()?)
            .into_iter()
            .find_map(known)?,
    };
    let mut call = Call::read(function, &mut InFrames(&mut calls, found));
    calls.is_consistent().then_some(())?;

    let frames = &walk.frames[..=found.frame];
    call.frames = frames[0].registers.sp()?..frames[found.frame].cfa?;
    let start = call
        .frames
        .start
        .max(call.frames.end.saturating_sub(HELD_BYTES));
    call.held.extend(
        (start..call.frames.end)
            .step_by(8)
            .filter_map(|at| stack.read_u64(at)),
    );
    for frame in frames.iter().rev().take(4) {
        call.held.extend(
            CALLEE_SAVED
                .iter()
                .filter_map(|&register| frame.registers.get(register)),
        );
    }
    Some(call)
}

pub(super) fn describe(calls: &[Call], tools: &mut Tools) -> Option<RankCall> {
    let (library, code) = tools.caches.mpi.found.as_mut()?;
    let Decoder { target, space, .. } = &mut *tools.decoder;
    library.describe(calls, &mut Module { space, code }, &*target.memory())
}

struct InFrames<'a, 'b>(&'a mut Calls<'b>, CallInProgress);

impl Arguments for InFrames<'_, '_> {
    fn int(&mut self, position: usize) -> Option<i32> {
        self.0.int(self.1, position)
    }

    fn word(&mut self, position: usize) -> Option<u64> {
        self.0.word(self.1, position)
    }

    fn passed_on(&mut self, position: usize) -> Option<i32> {
        let callee = self.0.made_by(self.1)?;
        self.0.int(callee, position)
    }
}

/// The registers at a function's first instruction.
pub(super) struct AtEntry(pub Registers);

impl Arguments for AtEntry {
    fn int(&mut self, position: usize) -> Option<i32> {
        self.word(position).map(|word| word as i32)
    }

    fn word(&mut self, position: usize) -> Option<u64> {
        self.0.get(argument_register(position)?)
    }
}

struct Module<'a> {
    space: &'a mut AddressSpace,
    code: &'a Mapping,
}

impl Symbols for Module<'_> {
    fn address(&mut self, name: &str) -> Option<u64> {
        self.space.symbol_address(self.code, name)
    }

    fn address_in(&mut self, module: &str, name: &str) -> Option<u64> {
        let mut mappings = self.space.maps().all().iter();
        let code = mappings
            .find(|at| at.executable && file_name(at) == Some(module))?
            .clone();
        self.space.symbol_address(&code, name)
    }

    /// What the file holds is followed by the variables that start as zero.
    fn data(&self) -> Vec<Range<u64>> {
        let mut data: Vec<Range<u64>> = Vec::new();
        let mut follows_file = false;
        let mappings = self.space.maps().all().iter();
        for mapping in
            mappings.filter(|at| at.start >= self.code.start && at.writable && !at.shared)
        {
            let is_of_file = mapping.file == self.code.file;
            let is_next = data.last().is_some_and(|last| last.end == mapping.start);
            if is_of_file || follows_file && is_next && mapping.file.is_none() {
                data.push(mapping.start..mapping.end);
            }
            follows_file = is_of_file;
        }
        data
    }
}
