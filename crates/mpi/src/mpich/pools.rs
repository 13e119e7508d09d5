//! Finds the object behind a handle.
//!
//! MPICH exports no variable, so its pools are searched for among its data. Every object starts with its own handle,
//! which confirms each address that is worked out from them.

use std::ops::Range;

use hangprobe_model::Memory;

use crate::bytes::Object;

/// In `MPIR_Object_alloc_t`. The kind and the objects' size come before the first objects' address, in some versions
/// with a gap.
const BLOCKS: u64 = 16;
const BLOCK_COUNT: u64 = 24;
const BLOCK_LENGTH: u64 = 28;
const KINDS: [u64; 2] = [36, 40];
const FIRST_OBJECTS: u64 = 48;
const FIRST_COUNT: u64 = 56;
const POOL_SIZE: u64 = 64;
const OBJECT_SIZES: Range<i32> = 64..16 << 10;

const CHUNK: u64 = 128 << 10;
const MAX_SEARCH: u64 = 16 << 20;
/// Of the objects of one kind, when all are listed.
const MAX_BYTES: u64 = 16 << 20;
/// One pool of requests for each virtual channel.
const MAX_POOLS: usize = 80;

pub(super) const WORLD: Handle = Handle(0x4400_0000);
pub(super) const SELF: Handle = Handle(0x4400_0001);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Communicator = 1,
    Datatype = 3,
    Window = 8,
    Request = 11,
}

/// Two bits say where the object is kept, four give its kind, and the rest its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Handle(pub u32);

impl Handle {
    const BUILTIN: u32 = 1;
    const DIRECT: u32 = 2;
    const INDIRECT: u32 = 3;

    pub fn of(object: &Object) -> Option<Self> {
        Some(Self(object.int(0)? as u32))
    }

    fn storage(self, kind: Kind) -> Option<u32> {
        (self.0 >> 26 & 0xf == kind as u32).then_some(self.0 >> 30)
    }

    pub fn is_builtin(self, kind: Kind) -> bool {
        self.storage(kind) == Some(Self::BUILTIN)
    }

    pub fn is_of(self, kind: Kind) -> bool {
        self.storage(kind) > Some(0)
    }

    pub fn is_null(self, kind: Kind) -> bool {
        self.0 == (kind as u32) << 26
    }
}

struct Pool {
    address: u64,
    kind: Kind,
    object_size: u64,
    first_objects: u64,
    first_count: u64,
    /// Its blocks have a length of their own, as from version 4.3.
    has_block_length: bool,
}

#[derive(Default)]
pub(super) struct Pools {
    pools: Vec<Pool>,
    /// Where `MPI_COMM_WORLD` is.
    builtin_communicators: Option<u64>,
}

impl Pools {
    pub fn find(data: &[Range<u64>], memory: &dyn Memory) -> Self {
        let (mut found, mut worlds) = (Self::default(), Vec::new());
        let chunks = data
            .iter()
            .flat_map(|range| range.clone().step_by(CHUNK as usize));
        for start in chunks.take((MAX_SEARCH / CHUNK) as usize) {
            // The pools of requests come last. Most of what follows has never been touched.
            let is_past =
                |pool: &Pool| pool.kind == Kind::Request && pool.address + CHUNK / 8 < start;
            if found.pools.iter().any(is_past) && !worlds.is_empty() {
                break;
            }
            let chunk = Object::read_up_to(memory, start, CHUNK + POOL_SIZE);
            for (offset, word) in chunk.words().filter(|&(_, word)| word != 0) {
                if word as u32 == WORLD.0 && offset < CHUNK && worlds.len() < MAX_POOLS {
                    worlds.push(start + offset);
                }
                // The objects' size is in one half of this word.
                let has_size = [word as i32, (word >> 32) as i32]
                    .iter()
                    .any(|size| OBJECT_SIZES.contains(size));
                let pool = offset
                    .checked_sub(KINDS[1])
                    .filter(|&pool| has_size && pool < CHUNK);
                found
                    .pools
                    .extend(pool.and_then(|pool| Pool::parse(&chunk.part(pool, POOL_SIZE)?, data)));
            }
            found.pools.truncate(MAX_POOLS);
        }
        let size = found
            .of_kind(Kind::Communicator)
            .next()
            .map(|pool| pool.object_size);
        found.builtin_communicators = size.and_then(|size| {
            let is_followed_by_self = |world: &u64| memory.read_u32(world + size) == Some(SELF.0);
            worlds.into_iter().find(is_followed_by_self)
        });
        found
    }

    pub fn have_block_lengths(&self) -> bool {
        self.of_kind(Kind::Communicator)
            .any(|pool| pool.has_block_length)
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(move |pool| pool.kind == kind)
    }

    pub fn object(&self, memory: &dyn Memory, handle: Handle, kind: Kind) -> Option<Object> {
        let storage = handle.storage(kind)?;
        self.of_kind(kind).find_map(|pool| {
            let first = match storage {
                Handle::BUILTIN if kind == Kind::Communicator => self.builtin_communicators?,
                Handle::DIRECT => pool.first_objects,
                // The high bits of a request's index choose its pool.
                Handle::INDIRECT if kind == Kind::Request => {
                    pool.block(memory, handle.0 >> 12 & 0x7f)?
                }
                Handle::INDIRECT => pool.block(memory, handle.0 >> 12 & 0x3fff)?,
                _ => return None,
            };
            let address = first.checked_add(u64::from(handle.0 & 0xfff) * pool.object_size)?;
            Object::read(memory, address, pool.object_size)
                .filter(|object| Handle::of(object) == Some(handle))
        })
    }

    /// The objects that something refers to. `None` where there are too many.
    pub fn in_use(&self, memory: &dyn Memory, kind: Kind) -> Option<Vec<Object>> {
        let (mut objects, mut bytes_left) = (Vec::new(), MAX_BYTES);
        self.of_kind(kind).next()?;
        for pool in self.of_kind(kind) {
            let now = Object::read(memory, pool.address, POOL_SIZE)?;
            let length = if pool.has_block_length {
                now.int(BLOCK_LENGTH)?
            } else {
                1024
            };
            let blocks = (0..now.int(BLOCK_COUNT)? as u32)
                .map(|index| (pool.block(memory, index), length as u64));
            for (first, count) in
                std::iter::once((Some(pool.first_objects), pool.first_count)).chain(blocks)
            {
                let size = count.checked_mul(pool.object_size)?;
                bytes_left = bytes_left.checked_sub(size.max(CHUNK / 16))?;
                let block = Object::read(memory, first?, size)?;
                let offsets = (0..size).step_by(pool.object_size as usize);
                let used = offsets.filter(|&offset| block.int(offset + 4) > Some(0));
                let used = used.filter_map(|offset| block.part(offset, pool.object_size));
                objects.extend(
                    used.filter(|object| {
                        Handle::of(object).is_some_and(|handle| handle.is_of(kind))
                    }),
                );
            }
        }
        Some(objects)
    }
}

impl Pool {
    fn parse(pool: &Object, data: &[Range<u64>]) -> Option<Self> {
        let kinds = [
            Kind::Communicator,
            Kind::Datatype,
            Kind::Window,
            Kind::Request,
        ];
        let (first_objects, first_count) = (pool.word(FIRST_OBJECTS)?, pool.int(FIRST_COUNT)?);
        let has_first = (1..=4096).contains(&first_count)
            && data.iter().any(|range| range.contains(&first_objects));
        // Version 5 keeps all its datatypes in blocks.
        let is_of_kind = |offset, kind| {
            pool.int(offset) == Some(kind as i32)
                && (has_first || kind == Kind::Datatype && (first_objects, first_count) == (0, 0))
        };
        KINDS.into_iter().find_map(|offset| {
            let size = pool
                .int(offset + 4)
                .filter(|size| OBJECT_SIZES.contains(size) && size % 8 == 0)?;
            Some(Self {
                address: pool.address,
                kind: kinds.into_iter().find(|&kind| is_of_kind(offset, kind))?,
                object_size: size as u64,
                first_objects,
                first_count: first_count as u64,
                has_block_length: offset == KINDS[1],
            })
        })
    }

    fn block(&self, memory: &dyn Memory, index: u32) -> Option<u64> {
        let now = Object::read(memory, self.address, POOL_SIZE)?;
        (i64::from(index) < now.int(BLOCK_COUNT)?.into()).then_some(())?;
        memory.read_u64(now.word(BLOCKS)?.checked_add(u64::from(index) * 8)?)
    }
}
