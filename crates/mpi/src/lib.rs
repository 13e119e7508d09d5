//! Reads what a blocked MPI call waits for, from its arguments and the library's own objects.
//!
//! It needs no debug information. A layout is used only once the process's objects have been found to fit it, and a
//! value that cannot be checked is left out.

#![forbid(unsafe_code)]

mod bytes;
mod call;
mod communicator;
mod describe;
mod implementation;
mod mpich;
mod open_mpi;
mod signatures;
mod ucx;

use std::ops::Range;

use hangprobe_model::{Memory, RankCall};
use rustc_hash::FxHashMap;

pub use call::{Arguments, Call, Function};
use implementation::{Abi, Implementation};

/// The modules of a process, as far as MPI needs them.
pub trait Symbols {
    /// A symbol of the MPI library itself.
    fn address(&mut self, name: &str) -> Option<u64>;

    /// A symbol of the loaded module whose file has this name.
    fn address_in(&mut self, file_name: &str, name: &str) -> Option<u64>;

    /// Where the MPI library keeps its variables, in address order.
    fn data(&self) -> Vec<Range<u64>>;
}

/// The MPI library of one process.
pub struct Library {
    abi: Abi,
    functions: FxHashMap<u64, Function>,
    /// Found at the first call that is described, when MPI has been initialized.
    implementation: Option<Box<dyn Implementation>>,
}

impl Library {
    /// `None` unless the module is Open MPI, or has the binary interface of MPICH.
    pub fn find(symbols: &mut dyn Symbols) -> Option<Self> {
        let abi = if symbols.address("ompi_mpi_communicators").is_some() {
            Abi::OpenMpi
        } else {
            // A program that is linked statically has only what it uses.
            let names = ["MPIR_Dup_fn", "MPIR_Err_create_code"];
            names
                .into_iter()
                .find_map(|name| symbols.address(name))
                .map(|_| Abi::Mpich)?
        };
        let entry = |function: Function| Some((symbols.address(&function.symbol())?, function));
        Some(Self {
            abi,
            functions: Function::all(abi).filter_map(entry).collect(),
            implementation: None,
        })
    }

    /// The function that starts at an address, if it is one that may wait for other ranks.
    pub fn function_at(&self, entry: u64) -> Option<Function> {
        self.functions.get(&entry).copied()
    }

    /// Where a function starts, by a name such as `MPI_Iprobe` in any case.
    pub fn entry_of(&self, name: &str) -> Option<u64> {
        let mut functions = self.functions.iter();
        let is_named = |function: Function| {
            function.name().eq_ignore_ascii_case(name) && !function.has_large_counts
        };
        functions.find_map(|(&entry, &function)| is_named(function).then_some(entry))
    }

    /// What the calls wait for. There are several where a loop tests one thing after another.
    ///
    /// The process may be running, so all is read twice, and there is no answer unless both agree.
    pub fn describe(
        &mut self,
        calls: &[Call],
        symbols: &mut dyn Symbols,
        memory: &dyn Memory,
    ) -> Option<RankCall> {
        if self.implementation.is_none() {
            self.implementation = match self.abi {
                Abi::OpenMpi => {
                    open_mpi::OpenMpi::find(symbols, memory).map(|it| Box::new(it) as _)
                }
                Abi::Mpich => Some(Box::new(mpich::Mpich::find(symbols, memory))),
            };
        }
        let implementation = self.implementation.as_deref()?;
        let read = || describe::describe(calls, self.abi, &*implementation.reader(memory), memory);
        read().filter(|first| read().as_ref() == Some(first))
    }
}
