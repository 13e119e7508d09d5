//! Works out each [`Place`] once, on a thread for each module.
//!
//! The threads are not the namers, so that debug information that is damaged or slow costs variables and no names.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use hangprobe_model::CodeAddress;
use rustc_hash::FxHashMap;
use typed_arena::Arena;

use super::place::Place;
use super::scopes;
use super::types::Types;
use crate::debug_info::{Budget, DebugInfo, Purpose, load};
use crate::module::Module;
use crate::site::{Origin, Role, Shared};
use crate::{AddressSpace, Site};

const TIMEOUT: Duration = Duration::from_secs(20);
const STACK_SIZE: usize = 32 << 20;
const ENTRIES_PER_PLACE: usize = 2_000_000;
/// Past these, what was read is dropped. A thread that computes is found at ever new addresses.
const PLACE_LIMIT: usize = 20_000;
const READER_LIMIT: usize = 128;

#[derive(Default)]
pub(crate) struct Places {
    known: FxHashMap<(Shared, CodeAddress), Option<Arc<Place>>>,
    /// `None` for a module that was given up.
    readers: FxHashMap<Shared, Option<Reader>>,
    notes: Vec<String>,
}

struct Reader {
    requests: Sender<CodeAddress>,
    replies: Receiver<Option<Place>>,
}

impl AddressSpace {
    /// The place of the frame at `site` and `address`, and what turns its ELF addresses into the process's.
    ///
    /// `None` where no debug information covers the site, or where its address is not sure.
    pub fn place(&mut self, site: &Site, address: CodeAddress) -> Option<(Arc<Place>, u64)> {
        let mut places = self.cache.places.lock().unwrap();
        let place = places.get(site);
        self.notes.append(&mut places.notes);
        Some((place?, address.value().wrapping_sub(site.address.value())))
    }
}

impl Places {
    fn get(&mut self, site: &Site) -> Option<Arc<Place>> {
        let (Origin::Module(module), Role::Ordinary) = (&site.origin, site.role) else {
            return None;
        };
        let key = (module.clone(), site.address);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        if self.known.len() >= PLACE_LIMIT || self.readers.len() > READER_LIMIT {
            self.known.clear();
            self.readers.retain(|_, reader| reader.is_none());
        }
        let place = self.ask(module, key.1).map(Arc::new);
        self.known.insert(key, place.clone());
        place
    }

    fn ask(&mut self, module: &Shared, address: CodeAddress) -> Option<Place> {
        let start = || Reader::start(module.0.clone());
        let slot = self.readers.entry(module.clone()).or_insert_with(start);
        let reader = slot.as_ref()?;
        reader.requests.send(address).ok();
        let why = match reader.replies.recv_timeout(TIMEOUT) {
            Ok(place) => return place,
            Err(RecvTimeoutError::Timeout) => {
                format!("took more than {} s to read", TIMEOUT.as_secs())
            }
            Err(RecvTimeoutError::Disconnected) => "could not be understood".to_owned(),
        };
        *slot = None;
        let path = module.0.path.display();
        self.notes
            .push(format!("{path} {why}: its variables are missing"));
        None
    }
}

impl Reader {
    /// The thread ends when the reader is dropped.
    fn start(module: Arc<Module>) -> Option<Self> {
        let ((requests, inbox), (outbox, replies)) = (channel(), channel());
        let thread = std::thread::Builder::new()
            .name("variables".into())
            .stack_size(STACK_SIZE);
        thread.spawn(move || serve(&module, &inbox, &outbox)).ok()?;
        Some(Self { requests, replies })
    }
}

/// The namer has already said what is wrong with the module's debug files.
fn serve(
    module: &Module,
    requests: &Receiver<CodeAddress>,
    replies: &Sender<Option<Place>>,
) -> Option<()> {
    let debug_file = crate::namer::debug_file(module).file;
    let Some(file) = module
        .file
        .iter()
        .chain(&debug_file)
        .find(|file| file.has_dwarf())
    else {
        return requests.iter().try_for_each(|_| replies.send(None).ok());
    };
    let arena = Arena::new();
    let mut dwarf = load(file, Purpose::Variables, &arena).ok()?;
    if let Some(supplement) = module.finder.supplement(file).file {
        dwarf.set_sup(load(&supplement, Purpose::Variables, &arena).ok()?);
    }
    let (budget, mut types) = (Budget::default(), Types::default());
    let mut info = DebugInfo::new(dwarf, budget.clone(), module, &arena);
    for address in requests {
        budget.set(ENTRIES_PER_PLACE);
        let place = info.unit_at(address.lookup()).and_then(|code| {
            let function = code.function_at(address.lookup())?;
            scopes::place(&function, &code.lines, address, &mut types)
        });
        if budget.is_spent() {
            // Any of them may be cut short.
            types = Types::default();
        }
        file.bytes.is_intact().then_some(())?;
        replies.send(place.filter(|_| !budget.is_spent())).ok()?;
    }
    Some(())
}
