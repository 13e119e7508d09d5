//! Passes liveness back along the waits. It knows nothing of threads.

use std::collections::BinaryHeap;
use std::num::NonZeroU32;

use hangprobe_model::Liveness;

pub(super) type Node = usize;

/// How a waiter's liveness follows from that of what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    /// It does wait for that.
    Awaits,
    /// The same for a task, which no client will come to finish.
    AwaitsForClient,
    /// That is a server outside the job, whose work may be for any of its clients.
    AwaitsAmongOthers,
    /// That is a thread which reads the standard input, as a server takes requests.
    AwaitsInput,
    /// That may or may not be what it waits for. Small steps may then be a heartbeat's.
    Maybe,
    /// Only progress there can be what it waits for.
    Progress,
    /// Only a server there can be what it waits for.
    Server,
    /// It does not wait for that. Work there only shows that the job is not dead.
    Beside,
    /// That is a child which it has started and awaits. A sleep there is as good as its own.
    Child,
    /// That is unlikely to be what it waits for. While it lives, the wait may yet end.
    Unlikely,
}

impl Link {
    fn pass(self, liveness: Liveness) -> Option<Liveness> {
        use Liveness::*;
        match (self, liveness) {
            (Self::Progress, Unknown | Advancing | Working)
            | (Self::Server, Idle)
            | (Self::Child, Sleeping) => Some(liveness),
            (Self::Beside, Unknown | Advancing | Working) => Some(Pending),
            (Self::Unlikely, _) => (liveness > Dead).then_some(Pending),
            (Self::Progress | Self::Server | Self::Beside | Self::Child, _) => None,
            (Self::AwaitsAmongOthers, _) => Some(liveness.min(Pending)),
            (Self::AwaitsInput, Sleeping) => Some(Idle),
            (_, Sleeping) | (Self::AwaitsForClient, Idle) | (Self::Maybe, Advancing) => {
                Some(Pending)
            }
            _ => Some(liveness),
        }
    }
}

pub(super) struct Graph {
    nodes: Vec<Reached>,
    waiters: Waiters,
}

/// For each node, a linked list of its waiters. A large job has too many links to sort.
#[derive(Default)]
struct Waiters {
    /// By the node that is awaited.
    newest: Vec<Option<LinkNumber>>,
    links: Vec<Waiter>,
}

/// Packed, since a large job's memory peaks while there are ten million of these.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
struct Waiter {
    node: u32,
    link: Link,
    before: Option<LinkNumber>,
}

/// Counts from 1.
type LinkNumber = NonZeroU32;

impl Waiters {
    fn add(&mut self, waiter: Node, awaited: Node, link: Link) {
        let number = LinkNumber::new(self.links.len() as u32 + 1);
        let before = std::mem::replace(&mut self.newest[awaited], number);
        let node = waiter as u32;
        self.links.push(Waiter { node, link, before });
    }

    fn of(&self, node: Node) -> impl Iterator<Item = (Node, Link)> {
        let at = |number: Option<LinkNumber>| Some(self.links[number?.get() as usize - 1]);
        std::iter::successors(at(self.newest[node]), move |waiter| at(waiter.before))
            .map(|waiter| (waiter.node as Node, waiter.link))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub liveness: Liveness,
    /// Plus one, which leaves zero for `None`. A large job has millions of nodes.
    source: Option<NonZeroU32>,
    /// Some wait on the way is for something that was not sampled.
    pub leaves_sight: bool,
}

impl Reached {
    /// The node that it has its liveness from. `None` where that is its own.
    pub fn source(&self) -> Option<Node> {
        self.source.map(|node| node.get() as Node - 1)
    }
}

impl Graph {
    /// A node that nothing raises is in a cycle, or waits for one.
    pub fn new(nodes: usize) -> Self {
        let mut graph = Self {
            nodes: Vec::new(),
            waiters: Waiters::default(),
        };
        graph.add_nodes(nodes);
        graph
    }

    /// Gives the first of them.
    pub fn add_nodes(&mut self, count: usize) -> Node {
        let first = self.nodes.len();
        let unraised = Reached {
            liveness: Liveness::Deadlocked,
            source: None,
            leaves_sight: false,
        };
        self.nodes.resize(first + count, unraised);
        self.waiters.newest.resize(first + count, None);
        first
    }

    /// The node is at least this alive, whatever it waits for.
    pub fn raise(&mut self, node: Node, liveness: Liveness) {
        self.nodes[node].liveness = self.nodes[node].liveness.max(liveness);
    }

    pub fn leave_sight(&mut self, node: Node, liveness: Liveness) {
        self.raise(node, liveness);
        self.nodes[node].leaves_sight = true;
    }

    pub fn link(&mut self, waiter: Node, awaited: Node, link: Link) {
        self.waiters.add(waiter, awaited, link);
    }

    /// The best go first, so that hardly a node is passed on twice.
    pub fn settle(mut self) -> Vec<Reached> {
        let mut alive: Vec<_> = (self.nodes.iter().zip(0..))
            .filter(|(node, _)| node.liveness > Liveness::Deadlocked)
            .map(|(node, index)| (node.liveness, index))
            .collect();
        alive.sort_unstable();
        // Only those that a wait has raised need a heap, which so stays small.
        let mut raised = BinaryHeap::new();
        while let Some((liveness, node)) = match alive.last() > raised.peek() {
            true => alive.pop(),
            false => raised.pop(),
        } {
            if liveness != self.nodes[node as Node].liveness {
                continue;
            }
            for (waiter, link) in self.waiters.of(node as Node) {
                if let Some(passed) = link
                    .pass(liveness)
                    .filter(|&passed| passed > self.nodes[waiter].liveness)
                {
                    (self.nodes[waiter].liveness, self.nodes[waiter].source) =
                        (passed, NonZeroU32::new(node + 1));
                    raised.push((passed, waiter as u32));
                }
            }
        }
        let mut pending: Vec<_> = (0..self.nodes.len())
            .filter(|&node| self.nodes[node].leaves_sight)
            .collect();
        while let Some(node) = pending.pop() {
            for (waiter, link) in self.waiters.of(node) {
                if link <= Link::AwaitsForClient
                    && !std::mem::replace(&mut self.nodes[waiter].leaves_sight, true)
                {
                    pending.push(waiter);
                }
            }
        }
        self.nodes
    }
}
