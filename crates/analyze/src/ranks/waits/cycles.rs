//! Finds the cycles of a graph in which a node needs all of its successors, or any one. It knows nothing of ranks.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

pub type Node = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    All,
    Any,
}

/// A node with no successors can go on.
#[derive(Default)]
pub struct Graph {
    needs: Vec<Needs>,
    /// The awaited node and the waiter.
    edges: Vec<(u32, u32)>,
}

impl Graph {
    pub fn add(&mut self, needs: Needs) -> Node {
        self.needs.push(needs);
        self.needs.len() - 1
    }

    pub fn link(&mut self, waiter: Node, awaited: Node) {
        self.edges.push((awaited as u32, waiter as u32));
    }

    /// For each node, the number of its cycle. Nodes that wait for a cycle from outside, even in a cycle of their own, have none.
    pub fn cycles(mut self) -> Vec<Option<usize>> {
        let is_stuck = self.stuck();
        self.edges
            .retain(|&(awaited, waiter)| is_stuck[awaited as usize] && is_stuck[waiter as usize]);
        let components = kosaraju_scc(&DiGraph::<(), ()>::from_edges(&self.edges));
        let mut component_of = vec![None; self.needs.len()];
        for (number, nodes) in components.iter().enumerate() {
            for node in nodes.iter().copied().map(NodeIndex::index) {
                component_of[node] = is_stuck[node].then_some(number);
            }
        }
        let mut leads_out = vec![false; components.len()];
        for &(awaited, waiter) in &self.edges {
            let [to, from] = [awaited, waiter].map(|node| component_of[node as usize]);
            if let Some(from) = from.filter(|_| from != to) {
                leads_out[from] = true;
            }
        }
        let keep = |component: Option<usize>| component.filter(|&number| !leads_out[number]);
        component_of.into_iter().map(keep).collect()
    }

    /// The nodes that still cannot go on once all that can have done so.
    fn stuck(&mut self) -> Vec<bool> {
        self.edges.sort_unstable();
        self.edges.dedup();
        let mut lacking = vec![0_u32; self.needs.len()];
        for &(_, waiter) in &self.edges {
            let count = &mut lacking[waiter as usize];
            *count = match self.needs[waiter as usize] {
                Needs::All => *count + 1,
                Needs::Any => 1,
            };
        }
        let mut free: Vec<_> = (0..lacking.len() as u32)
            .filter(|&node| lacking[node as usize] == 0)
            .collect();
        while let Some(node) = free.pop() {
            let first = self.edges.partition_point(|edge| edge.0 < node);
            for &(_, waiter) in self.edges[first..].iter().take_while(|edge| edge.0 == node) {
                let count = &mut lacking[waiter as usize];
                if *count == 1 {
                    free.push(waiter);
                }
                *count = count.saturating_sub(1);
            }
        }
        lacking.into_iter().map(|count| count > 0).collect()
    }
}
