//! Open MPI 4 and 5.

mod communicators;
mod libfabric;
mod ob1;
mod objects;
mod ucx;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

use crate::bytes::{Object, read_field, read_text};
use crate::communicator::Comm;
use crate::implementation::{Implementation, Queues, Reader, Request, Status};
use crate::ucx::Matching;
use crate::{Call, Symbols};
use communicators::{Layout, World};
use objects::Classes;

/// In `opal_datatype_t`.
const DATATYPE_SIZE: u64 = 24;

/// In `ompi_request_t`.
const REQUEST_TYPE: u64 = 56;
const REQUEST_COMPLETE: u64 = 88;
const REQUEST_STATE: u64 = 96;
const REQUEST_OBJECT: u64 = 152;
const REQUEST_SIZE: u64 = 160;
/// In the requests of ob1 and of cm, which go on alike.
const MESSAGE_TYPE: u64 = REQUEST_SIZE + 8;
const COMMUNICATOR: u64 = REQUEST_SIZE + 16;
const CONVERTOR: u64 = REQUEST_SIZE + 32;
const TYPE_MESSAGE: i32 = 0;
const TYPE_COLLECTIVE: i32 = 4;
const STATE_INACTIVE: i32 = 1;
const STATE_ACTIVE: i32 = 2;

pub(crate) struct OpenMpi {
    layout: Layout,
    classes: Classes,
    /// The table of all communicators.
    communicators: u64,
    world: World,
    /// The free lists of send and of receive requests.
    request_lists: [u64; 2],
    ucx: Option<Matching>,
}

impl OpenMpi {
    pub fn find(symbols: &mut dyn Symbols, memory: &dyn Memory) -> Option<Self> {
        let layout = Layout::of(&read_text(memory, symbols.address("ompi_version_string")?)?)?;
        let classes = Classes::default();
        // The program may have its own copy of `ompi_mpi_comm_world`, which leaves the library's unused.
        let communicators = symbols.address("ompi_mpi_communicators")?;
        let world = World::read(&layout, &classes, communicators, memory)?;
        let lists = ["mca_pml_base_send_requests", "mca_pml_base_recv_requests"];
        let [sends, receives] = lists.map(|name| symbols.address(name));
        Some(Self {
            layout,
            classes,
            communicators,
            world,
            request_lists: [sends?, receives?],
            ucx: ucx::find(symbols, memory),
        })
    }
}

impl Implementation for OpenMpi {
    fn reader<'a>(&'a self, memory: &'a dyn Memory) -> Box<dyn Reader + 'a> {
        Box::new(Reading {
            library: self,
            memory,
            comms: RefCell::default(),
            all_comms: OnceCell::new(),
            endpoints: OnceCell::new(),
            queues: OnceCell::new(),
        })
    }
}

struct Reading<'a> {
    library: &'a OpenMpi,
    memory: &'a dyn Memory,
    comms: RefCell<FxHashMap<u64, Option<Rc<Comm>>>>,
    all_comms: OnceCell<Option<Vec<u64>>>,
    /// The world rank to which each address of the network leads.
    endpoints: OnceCell<FxHashMap<u64, Option<u32>>>,
    queues: OnceCell<Queues>,
}

impl Reading<'_> {
    fn object(&self, address: u64, class: &str) -> Option<Object> {
        self.library.classes.object(self.memory, address, class)
    }

    /// By their index, with 0 for an index that is free.
    fn all_comms(&self) -> Option<&[u64]> {
        let read = || {
            objects::table(
                &self.library.classes,
                self.memory,
                self.library.communicators,
            )
        };
        self.all_comms.get_or_init(read).as_deref()
    }
}

fn is_pending(request: &Object) -> bool {
    request.int(REQUEST_STATE) == Some(STATE_ACTIVE) && request.word(REQUEST_COMPLETE) != Some(1)
}

impl Reader for Reading<'_> {
    fn communicator(&self, handle: u64) -> Option<Rc<Comm>> {
        let read = || self.read_communicator(handle).map(Rc::new);
        self.comms
            .borrow_mut()
            .entry(handle)
            .or_insert_with(read)
            .clone()
    }

    fn window(&self, handle: u64) -> Option<Rc<Comm>> {
        self.read_window(handle)
    }

    fn datatype_size(&self, handle: u64) -> Option<u64> {
        self.library
            .classes
            .of(self.memory, handle)?
            .size_of("opal_datatype_t")?;
        read_field(self.memory, handle, DATATYPE_SIZE)
    }

    fn request(&self, handle: u64) -> Option<Status> {
        let class = self.library.classes.of(self.memory, handle)?;
        (class.size_of("ompi_request_t")? == REQUEST_SIZE).then_some(())?;
        let request = Object::read(self.memory, handle, class.size)?;
        if request.int(REQUEST_STATE)? == STATE_INACTIVE || request.word(REQUEST_COMPLETE)? == 1 {
            return Some(Status::Done);
        }
        is_pending(&request).then_some(())?;
        let pending = &self.queues().pending;
        if let Some(listed) = pending.iter().find(|listed| listed.address == handle) {
            return Some(Status::Pending(listed.clone()));
        }
        let comm = || self.communicator(request.word(REQUEST_OBJECT)?);
        let request = match (request.int(REQUEST_TYPE)?, class.name()) {
            (TYPE_COLLECTIVE, _) => Request::nonblocking_collective(handle, &*comm()?),
            (TYPE_MESSAGE, "ompi_request_t") => self.ucx_request(handle, &*comm()?)?,
            (TYPE_MESSAGE, "mca_pml_ucx_persistent_request_t") => {
                let started = request.word(REQUEST_SIZE)?;
                let inner = self.object(started, "ompi_request_t").filter(is_pending)?;
                self.ucx_request(inner.address, &*comm()?)?
            }
            (TYPE_MESSAGE, name) if name.starts_with("mca_pml_cm_") => self.cm_request(&request)?,
            _ => return None,
        };
        Some(Status::Pending(request))
    }

    fn destination(&self, call: &Call) -> Option<u32> {
        self.library.ucx.and_then(|_| self.ucx_destination(call))
    }

    fn queues(&self) -> &Queues {
        self.queues.get_or_init(|| match self.library.ucx {
            Some(matching) => self.ucx_queues(matching),
            None => self.cm_queues().unwrap_or_else(|| self.ob1_queues()),
        })
    }
}
