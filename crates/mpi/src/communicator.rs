//! A communicator, and how its ranks map to those of `MPI_COMM_WORLD`.

use std::sync::Arc;

use hangprobe_model::{Communicator, Operation, OperationKind, Pattern, RankSet};

/// The world rank of each member of a group, in the group's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    /// All of `MPI_COMM_WORLD`, which has this size.
    World(u32),
    Listed(Vec<u32>),
}

impl Group {
    /// `None` unless the ranks are distinct, and all in the world.
    pub fn of(ranks: impl Iterator<Item = Option<i64>>, world_size: u32) -> Option<Self> {
        let checked =
            |rank: Option<i64>| u32::try_from(rank?).ok().filter(|&rank| rank < world_size);
        let group = Self::Listed(ranks.map(checked).collect::<Option<_>>()?);
        (group.members().len() == group.size() as usize).then_some(group)
    }

    pub fn size(&self) -> u32 {
        match self {
            Self::World(size) => *size,
            Self::Listed(ranks) => ranks.len() as u32,
        }
    }

    pub fn world_rank(&self, rank: i32) -> Option<u32> {
        let rank = u32::try_from(rank).ok()?;
        match self {
            Self::World(size) => (rank < *size).then_some(rank),
            Self::Listed(ranks) => ranks.get(rank as usize).copied(),
        }
    }

    fn members(&self) -> RankSet {
        match self {
            Self::World(size) => RankSet::below(*size),
            Self::Listed(ranks) => ranks.iter().copied().collect(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Comm {
    pub described: Arc<Communicator>,
    /// Those whom a rank argument names. For an intercommunicator, that is the remote group.
    pub peers: Group,
    /// The process's own rank in it. Absent for an intercommunicator, and where it is not known.
    pub rank: Option<i32>,
    pub is_inter: bool,
}

impl Comm {
    /// `None` unless the group has the process, whose world rank is `own`, at `rank`.
    pub fn intra(
        name: Option<Arc<str>>,
        id: Option<String>,
        group: Group,
        rank: i32,
        own: u32,
    ) -> Option<Self> {
        (group.world_rank(rank)? == own).then(|| Self {
            described: Arc::new(Communicator {
                name,
                id: id.map(Into::into),
                size: Some(group.size()),
                members: Some(group.members()),
            }),
            peers: group,
            rank: Some(rank),
            is_inter: false,
        })
    }

    pub fn inter(name: Option<Arc<str>>, id: String, remote: Group) -> Self {
        Self {
            described: Arc::new(Communicator {
                name,
                id: Some(id.into()),
                ..Communicator::default()
            }),
            peers: remote,
            rank: None,
            is_inter: true,
        }
    }

    pub fn operation(&self, kind: OperationKind) -> Operation {
        Operation {
            communicator: Some(self.described.clone()),
            ..Operation::new(kind)
        }
    }

    /// `None` where the peer is no member, or the tag is not one that a program can use.
    pub fn message(
        &self,
        kind: OperationKind,
        peer: Option<Pattern<i32>>,
        tag: Option<Pattern<i32>>,
    ) -> Option<Operation> {
        let is_open = peer == Some(Pattern::Any) || tag == Some(Pattern::Any);
        if matches!(tag, Some(Pattern::Is(..0))) || is_open && kind != OperationKind::Receive {
            return None;
        }
        let peer = match peer {
            Some(Pattern::Is(rank)) => Some(Pattern::Is(self.peers.world_rank(rank)?)),
            Some(Pattern::Any) => Some(Pattern::Any),
            None => None,
        };
        Some(Operation {
            peer,
            tag,
            ..self.operation(kind)
        })
    }
}
