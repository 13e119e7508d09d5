//! Open MPI's communicators, groups and windows.

use std::rc::Rc;

use hangprobe_model::{Memory, RankSet};
use rustc_hash::FxHashMap;

use super::Reading;
use super::objects::{self, Classes, MUTEX};
use crate::bytes::{Object, read_text};
use crate::communicator::{Comm, Group};
use crate::implementation::Reader;

/// Communicators and windows start with an `opal_infosubscriber_t` and a lock.
const NAME: u64 = 96 + MUTEX;
const NAME_LENGTH: usize = 64;
const INTER: i32 = 0x1;
const NAME_IS_SET: i32 = 0x2;
const INVALID: i32 = 0x20;

/// In `ompi_group_t`.
const GROUP_SIZE: u64 = 16;
const GROUP_RANK: u64 = 20;
const GROUP_PROCESSES: u64 = 32;
const GROUP_FLAGS: u64 = 40;
const DENSE: i32 = 0x4;

/// In `opal_proc_t`: the job's id, and then the rank in it.
const PROCESS_NAME: u64 = 40;
/// In `ompi_proc_t`, the endpoints of the components start here or soon after.
const PROCESS_ENDPOINTS: u64 = 72;
const MAX_CONNECTED: usize = 4096;

/// In `ompi_win_t`.
const WINDOW_GROUP: u64 = NAME + 64;
const WINDOW_MODULE: u64 = NAME + 112;
const WINDOW_SIZE: u64 = NAME + 128;
const MODULE_SEARCH: u64 = 1 << 10;

/// Of `ompi_communicator_t`.
pub(super) struct Layout {
    size: u64,
    /// From version 5 on, the name is a pointer, and a context id of 128 bits follows it.
    has_extended_ids: bool,
    /// The index in the table of communicators, which the rank and the flags follow.
    index: u64,
    /// The local group, which the remote one follows.
    groups: u64,
    pub messaging: u64,
}

impl Layout {
    pub fn of(version: &str) -> Option<Self> {
        let (size, has_extended_ids, index, groups) = match version.split_at_checked(4)?.0 {
            "4.0." | "4.1." => (192, false, 64, 88),
            "5.0." => (224, true, 56, 104),
            _ => return None,
        };
        Some(Self {
            size: NAME + size,
            has_extended_ids,
            index: NAME + index,
            groups: NAME + groups,
            messaging: NAME + 168,
        })
    }

    /// A build may lack the last few fields, which are for fault tolerance.
    fn fits(&self, comm: &Object) -> bool {
        (self.messaging + 16..=self.size).contains(&comm.size())
    }

    pub fn rank(&self, comm: &Object) -> Option<i32> {
        comm.int(self.index + 4)
    }
}

#[derive(Clone, Copy)]
pub(super) struct World {
    group: u64,
    size: u32,
    rank: u32,
    job: u32,
}

impl World {
    /// `None` unless `MPI_COMM_WORLD`, its group and the process's own entry in that all fit the layout.
    pub fn read(
        layout: &Layout,
        classes: &Classes,
        table: u64,
        memory: &dyn Memory,
    ) -> Option<Self> {
        let address = *objects::table(classes, memory, table)?.first()?;
        let comm = classes.object(memory, address, "ompi_communicator_t")?;
        let group = comm.word(layout.groups)?;
        (layout.fits(&comm)
            && comm.int(layout.index)? == 0
            && comm.word(layout.groups + 8)? == group)
            .then_some(())?;
        let object = classes.object(memory, group, "ompi_group_t")?;
        let (size, rank) = (
            object.int(GROUP_SIZE)? as u32,
            object.int(GROUP_RANK)? as u32,
        );
        (size <= RankSet::MAX_SIZE && rank < size && layout.rank(&comm)? as u32 == rank)
            .then_some(())?;
        let entry = object
            .word(GROUP_PROCESSES)?
            .checked_add(u64::from(rank) * 8)?;
        let own = classes.object(memory, memory.read_u64(entry)?, "ompi_proc_t")?;
        (own.int(PROCESS_NAME + 4)? as u32 == rank).then_some(Self {
            group,
            size,
            rank,
            job: own.int(PROCESS_NAME)? as u32,
        })
    }
}

impl Reading<'_> {
    pub(super) fn comm_object(&self, address: u64) -> Option<Object> {
        let layout = &self.library.layout;
        let comm = self.object(address, "ompi_communicator_t")?;
        // One that was freed has left the table.
        let index = usize::try_from(comm.int(layout.index)?).ok()?;
        (self.all_comms()?.get(index) == Some(&address)
            && comm.int(layout.index + 8)? & INVALID == 0)
            .then_some(comm)
    }

    pub(super) fn read_communicator(&self, address: u64) -> Option<Comm> {
        let (layout, comm) = (&self.library.layout, self.comm_object(address)?);
        let (name, id) = if layout.has_extended_ids {
            let id = match (comm.word(NAME + 8)?, comm.word(NAME + 16)?) {
                (0, context) => context.to_string(),
                (base, context) => format!("{base:x}.{context:x}"),
            };
            (read_text(self.memory, comm.word(NAME)?), id)
        } else {
            (
                comm.text(NAME, NAME_LENGTH),
                comm.int(layout.index)?.to_string(),
            )
        };
        // The library makes up names such as "MPI COMMUNICATOR 3 DUP FROM 0", which the program does not know.
        let flags = comm.int(layout.index + 8)?;
        let name = name.filter(|_| flags & NAME_IS_SET != 0);
        if flags & INTER != 0 {
            return Some(Comm::inter(
                name,
                id,
                self.group(comm.word(layout.groups + 8)?)?,
            ));
        }
        let group = self.group(comm.word(layout.groups)?)?;
        Comm::intra(
            name,
            Some(id),
            group,
            layout.rank(&comm)?,
            self.library.world.rank,
        )
    }

    /// The members' `ompi_proc_t`. One with which the process has not talked yet is its name, with the lowest bit set.
    fn processes(&self, group: u64) -> Option<Vec<u64>> {
        let group = self.object(group, "ompi_group_t")?;
        let size = u32::try_from(group.int(GROUP_SIZE)?).ok()?;
        (size <= self.library.world.size && group.int(GROUP_FLAGS)? & DENSE != 0).then_some(())?;
        let entries = Object::read(
            self.memory,
            group.word(GROUP_PROCESSES)?,
            u64::from(size) * 8,
        )?;
        Some(entries.words().map(|(_, process)| process).collect())
    }

    /// The world rank of the one process that has an endpoint with this address. A process uses one network, so
    /// `address_of` is the same at each call.
    pub(super) fn rank_at(
        &self,
        address: u64,
        address_of: impl Fn(&Self, u64) -> Option<u64>,
    ) -> Option<u32> {
        let read = || {
            let mut ranks = FxHashMap::default();
            let processes = (0..).zip(self.processes(self.library.world.group).unwrap_or_default());
            for (rank, process) in processes
                .filter(|(_, process)| process & 1 == 0)
                .take(MAX_CONNECTED)
            {
                let process = self.object(process, "ompi_proc_t");
                let fields = process.iter().flat_map(Object::words);
                for (_, endpoint) in
                    fields.filter(|&(at, word)| at >= PROCESS_ENDPOINTS && word > 1)
                {
                    if let Some(address) = address_of(self, endpoint) {
                        let known = ranks.entry(address).or_insert(Some(rank));
                        known.take_if(|other| *other != rank);
                    }
                }
            }
            ranks
        };
        *self.endpoints.get_or_init(read).get(&address)?
    }

    /// `None` where a member belongs to another job.
    fn group(&self, address: u64) -> Option<Group> {
        let world = self.library.world;
        if address == world.group {
            return Some(Group::World(world.size));
        }
        let rank = |process: u64| {
            let name = match process & 1 {
                1 => process & !0xffff | (process & 0xffff) >> 1,
                _ => self.memory.read_u64(process.checked_add(PROCESS_NAME)?)?,
            };
            (name as u32 == world.job).then_some((name >> 32) as i64)
        };
        Group::of(self.processes(address)?.into_iter().map(rank), world.size)
    }

    /// Each one-sided component has a layout of its own, but all keep a communicator with the window's group.
    pub(super) fn read_window(&self, address: u64) -> Option<Rc<Comm>> {
        let window = self
            .object(address, "ompi_win_t")
            .filter(|window| window.size() == WINDOW_SIZE)?;
        let group = self.group(window.word(WINDOW_GROUP)?)?;
        let module = Object::read_up_to(self.memory, window.word(WINDOW_MODULE)?, MODULE_SEARCH);
        let all = self.all_comms()?;
        let comms = module
            .words()
            .filter(|(_, word)| *word != 0 && all.contains(word));
        let is_same = |comm: &Rc<Comm>| {
            let ranks = 0..=group.size() as i32;
            ranks
                .into_iter()
                .all(|rank| comm.peers.world_rank(rank) == group.world_rank(rank))
        };
        comms
            .filter_map(|(_, comm)| self.communicator(comm))
            .find(is_same)
    }
}
