//! MPICH 4 and 5 with the ch4 device, and what its binary interface tells of any library that shares it.

mod communicators;
mod pools;
mod requests;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

use crate::Symbols;
use crate::communicator::Comm;
use crate::implementation::{Implementation, Queues, Reader, Status};
use crate::ucx::Matching;
use communicators::World;
use pools::{Handle, Kind, Pools};

/// In `MPIR_Datatype`.
const DATATYPE_SIZE: u64 = 8;
/// How far into an `MPIR_Win` its communicator may be.
const WINDOW_SEARCH: u64 = 160;

pub(crate) struct Mpich {
    pools: Pools,
    /// Absent where the layout is not known.
    world: Option<World>,
    /// Found through the first request that UCX carries.
    ucx: Cell<Option<Matching>>,
}

impl Mpich {
    pub fn find(symbols: &mut dyn Symbols, memory: &dyn Memory) -> Self {
        let pools = Pools::find(&symbols.data(), memory);
        Self {
            world: World::read(&pools, memory),
            pools,
            ucx: Cell::new(None),
        }
    }
}

impl Implementation for Mpich {
    fn reader<'a>(&'a self, memory: &'a dyn Memory) -> Box<dyn Reader + 'a> {
        Box::new(Reading {
            library: self,
            memory,
            comms: RefCell::default(),
            contexts: OnceCell::new(),
            queues: OnceCell::new(),
        })
    }
}

struct Reading<'a> {
    library: &'a Mpich,
    memory: &'a dyn Memory,
    comms: RefCell<FxHashMap<Handle, Option<Rc<Comm>>>>,
    /// Each communicator, by the context in which it receives.
    contexts: OnceCell<FxHashMap<i32, Handle>>,
    queues: OnceCell<Queues>,
}

impl Reading<'_> {
    fn comm(&self, handle: Handle) -> Option<Rc<Comm>> {
        let read = || self.read_communicator(handle).map(Rc::new);
        self.comms
            .borrow_mut()
            .entry(handle)
            .or_insert_with(read)
            .clone()
    }

    /// The communicator that the library keeps at an address.
    fn comm_at(&self, address: u64) -> Option<Rc<Comm>> {
        let handle = Handle(self.memory.read_u32(address)?);
        let object = self
            .library
            .pools
            .object(self.memory, handle, Kind::Communicator)?;
        (object.address == address).then(|| self.comm(handle))?
    }
}

impl Reader for Reading<'_> {
    fn communicator(&self, handle: u64) -> Option<Rc<Comm>> {
        self.comm(Handle(handle as u32))
    }

    fn window(&self, handle: u64) -> Option<Rc<Comm>> {
        self.library.world?;
        let window = self
            .library
            .pools
            .object(self.memory, Handle(handle as u32), Kind::Window)?;
        let fields = window.part(0, WINDOW_SEARCH)?;
        let mut comms = fields.words().filter_map(|(_, word)| self.comm_at(word));
        comms.next().filter(|_| comms.next().is_none())
    }

    fn datatype_size(&self, handle: u64) -> Option<u64> {
        let handle = Handle(handle as u32);
        if handle.is_builtin(Kind::Datatype) {
            return Some(u64::from(handle.0 >> 8 & 0xff)).filter(|&size| size > 0);
        }
        self.library.world?;
        self.library
            .pools
            .object(self.memory, handle, Kind::Datatype)?
            .word(DATATYPE_SIZE)
    }

    fn request(&self, handle: u64) -> Option<Status> {
        self.read_request(Handle(handle as u32))
    }

    fn queues(&self) -> &Queues {
        self.queues
            .get_or_init(|| self.read_queues().unwrap_or_default())
    }
}
