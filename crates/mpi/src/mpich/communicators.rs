//! MPICH's communicators.

use std::ops::Range;
use std::sync::Arc;

use hangprobe_model::{Communicator, Memory, RankSet};

use super::Reading;
use super::pools::{Handle, Kind, Pools, SELF, WORLD};
use crate::bytes::Object;
use crate::communicator::{Comm, Group};
use crate::implementation::PTHREAD_MUTEX;

const NAME_LENGTH: usize = 128;
/// How much further on than on x86-64 a field is that comes after a mutex.
const SHIFT: u64 = PTHREAD_MUTEX - 40;

/// In `MPIDI_rank_map_t`.
const MAP_TABLE: u64 = 4;
const MAP_SIZE: u64 = 8;
const MAP_OFFSET: u64 = 12;
const MAP_STRIDE: u64 = 16;
const MAP_BLOCK: u64 = 20;
const MAP_LIST: u64 = 32;
const MAP_LENGTH: u64 = 40;
/// The mode of the second map, which only an intercommunicator uses.
const NO_MAP: i32 = 11;
/// The maps are near the communicator's end. In version 4.0 only a pointer follows them.
const MAPS_FROM_END: Range<u64> = 2 * MAP_LENGTH + 8..256;

/// In `MPIR_Group` of version 5.
const GROUP_SIZE: u64 = 8;
const GROUP_HAS_LIST: u64 = 16;
const GROUP_LIST_OR_OFFSET: u64 = 24;
const GROUP_STRIDE: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V4_0,
    /// And 4.2.
    V4_1,
    V4_3,
    V5,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub version: Version,
    /// Where version 4 has its map from ranks to processes.
    map: u64,
}

/// What an `MPIR_Comm` holds.
struct Fields {
    send_context: i32,
    receive_context: i32,
    rank: i32,
    is_inter: bool,
    name: Option<Arc<str>>,
    /// Of the group that rank arguments name.
    size: u32,
}

impl Layout {
    fn fields(self, comm: &Object) -> Option<Fields> {
        let short = |offset| comm.short(offset + SHIFT).map(i32::from);
        let (contexts, rank, local_size, remote_size, kind, name) = match self.version {
            Version::V4_0 | Version::V4_1 | Version::V4_3 => (
                [short(64)?, short(66)?],
                72 + SHIFT,
                88 + SHIFT,
                68 + SHIFT,
                112 + SHIFT,
                116 + SHIFT,
            ),
            Version::V5 => (
                [comm.int(12)?, comm.int(16)?],
                20,
                24,
                180 + SHIFT,
                40,
                200 + SHIFT,
            ),
        };
        let (rank, size) = (comm.int(rank)?, comm.int(remote_size)?);
        let is_inter = comm.int(kind).filter(|kind| (0..=1).contains(kind))? == 1;
        let is_sound = comm.int(4)? > 0
            && (0..comm.int(local_size)?).contains(&rank)
            && (1..=RankSet::MAX_SIZE as i32).contains(&size)
            && (is_inter || contexts[0] == contexts[1] && comm.int(local_size)? == size);
        is_sound.then(|| Fields {
            send_context: contexts[0],
            receive_context: contexts[1],
            rank,
            is_inter,
            name: comm.text(name, NAME_LENGTH),
            size: size as u32,
        })
    }

    fn peers(
        self,
        comm: &Object,
        fields: &Fields,
        world_size: u32,
        memory: &dyn Memory,
    ) -> Option<Group> {
        let size = Some(fields.size).filter(|&size| size <= world_size)?;
        let listed = |address, width| {
            let list = Object::read(memory, address, u64::from(size) * width)?;
            let rank = |index: u64| match width {
                4 => list.int(index * width).map(i64::from),
                _ => list.word(index * width).map(|rank| rank as i64),
            };
            Group::of((0..size.into()).map(rank), world_size)
        };
        let strided = |offset: i64, stride: i64, block: i64| {
            if (offset, stride, block, size) == (0, 1, 1, world_size) {
                return Some(Group::World(size));
            }
            let rank = |index: i64| {
                index
                    .checked_div(block)?
                    .checked_mul(stride)?
                    .checked_add(index % block)?
                    .checked_add(offset)
            };
            Group::of((0..size.into()).map(rank), world_size)
        };
        if self.version == Version::V5 {
            let group = comm.word(if fields.is_inter { 184 + SHIFT } else { 32 })?;
            let group = Object::read(memory, group, GROUP_STRIDE + 8)?;
            (group.int(GROUP_SIZE)? as u32 == size).then_some(())?;
            let first = group.word(GROUP_LIST_OR_OFFSET)?;
            return match group.byte(GROUP_HAS_LIST)? {
                0 => strided(first as i64, group.word(GROUP_STRIDE)? as i64, 1),
                1 => listed(first, 8),
                _ => None,
            };
        }
        let map = comm.part(self.map, MAP_LENGTH)?;
        // Any other table than the first is of another job's processes.
        (map.int(MAP_SIZE)? as u32 == size && map.int(MAP_TABLE)? == 0).then_some(())?;
        let [offset, stride, block] =
            [MAP_OFFSET, MAP_STRIDE, MAP_BLOCK].map(|at| map.int(at).map(i64::from));
        // The modes come in pairs, for intercommunicators and for the others.
        match map.int(0)? {
            0 | 1 => strided(0, 1, 1),
            2 | 3 => strided(offset?, 1, 1),
            4 | 5 => strided(offset?, stride?, 1),
            6 | 7 => strided(offset?, stride?, block?),
            8 | 9 => listed(map.word(MAP_LIST)?, 4),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct World {
    pub layout: Layout,
    size: u32,
    rank: u32,
}

impl World {
    /// `None` unless `MPI_COMM_WORLD` and `MPI_COMM_SELF` fit one of the layouts, and each other.
    pub fn read(pools: &Pools, memory: &dyn Memory) -> Option<Self> {
        let world = pools.object(memory, WORLD, Kind::Communicator)?;
        let own = pools.object(memory, SELF, Kind::Communicator)?;
        let of_version_4 = MAPS_FROM_END.step_by(8).filter_map(|from_end| {
            let map = world.size().checked_sub(from_end)?;
            let version = match pools.have_block_lengths() {
                true => Version::V4_3,
                false if from_end == MAPS_FROM_END.start => Version::V4_0,
                false => Version::V4_1,
            };
            (world.int(map + MAP_LENGTH)? == NO_MAP).then_some(Layout { version, map })
        });
        let of_version_5 = Layout {
            version: Version::V5,
            map: 0,
        };
        of_version_4.chain([of_version_5]).find_map(|layout| {
            let (all, one) = (layout.fields(&world)?, layout.fields(&own)?);
            let (size, rank) = (all.size, all.rank as u32);
            let fits = (all.receive_context, one.receive_context, one.size) == (0, 16, 1)
                && one.name.as_deref() == Some("MPI_COMM_SELF")
                && layout.peers(&world, &all, size, memory)? == Group::World(size)
                && layout.peers(&own, &one, size, memory)?.world_rank(0)? == rank;
            fits.then_some(Self { layout, size, rank })
        })
    }
}

impl Reading<'_> {
    pub(super) fn read_communicator(&self, handle: Handle) -> Option<Comm> {
        let Some(world) = self.library.world else {
            return (handle == WORLD).then(world_of_unknown_size);
        };
        let object = self
            .library
            .pools
            .object(self.memory, handle, Kind::Communicator)?;
        let fields = world.layout.fields(&object)?;
        let peers = world
            .layout
            .peers(&object, &fields, world.size, self.memory)?;
        let (sends, receives) = (fields.send_context, fields.receive_context);
        if fields.is_inter {
            let id = format!("{}.{}", sends.min(receives), sends.max(receives));
            return Some(Comm::inter(fields.name, id, peers));
        }
        Comm::intra(
            fields.name,
            Some(receives.to_string()),
            peers,
            fields.rank,
            world.rank,
        )
    }

    /// The communicator that receives the program's messages in a context.
    pub(super) fn handle_for(&self, context: i32) -> Option<Handle> {
        let read = || {
            let (pools, layout) = (&self.library.pools, self.library.world?.layout);
            let builtin =
                [WORLD, SELF].map(|handle| pools.object(self.memory, handle, Kind::Communicator));
            let comms = pools.in_use(self.memory, Kind::Communicator)?.into_iter();
            let entry =
                |comm: Object| Some((layout.fields(&comm)?.receive_context, Handle::of(&comm)?));
            Some(
                comms
                    .chain(builtin.into_iter().flatten())
                    .filter_map(entry)
                    .collect(),
            )
        };
        self.contexts
            .get_or_init(|| read().unwrap_or_default())
            .get(&context)
            .copied()
    }
}

/// The handle of `MPI_COMM_WORLD` is the same in every library with MPICH's binary interface, and its ranks need no map.
fn world_of_unknown_size() -> Comm {
    Comm {
        described: Arc::new(Communicator {
            name: Some("MPI_COMM_WORLD".into()),
            id: Some("0".into()),
            ..Communicator::default()
        }),
        peers: Group::World(RankSet::MAX_SIZE),
        rank: None,
        is_inter: false,
    }
}
