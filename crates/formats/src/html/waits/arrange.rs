//! The order in which the parties of the wait graph are listed.

use rustc_hash::FxHashMap;

/// The connected parts of the graph, each in an order that keeps a chain of waits together.
pub fn arrange(
    size: usize,
    owner: impl Fn(usize) -> Option<usize>,
    arrows: impl Iterator<Item = (usize, usize)>,
) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); size];
    let mut is_awaited = vec![false; size];
    for (from, to) in arrows {
        neighbours[from].push(to);
        neighbours[to].push(from);
        is_awaited[to] = true;
    }
    let (mut found, mut placed) = (vec![false; size], vec![false; size]);
    let mut parts = Vec::new();
    for start in 0..size {
        let (mut members, mut pending) = (Vec::new(), vec![start]);
        while let Some(party) = pending.pop() {
            if !std::mem::replace(&mut found[party], true) {
                members.push(party);
                pending.extend(&neighbours[party]);
            }
        }
        members.sort_by_key(|&party| (is_awaited[party], party));
        let chain = |first| {
            let chain = std::iter::successors(Some(first), |&party| owner(party));
            chain
                .take_while(|&party| !std::mem::replace(&mut placed[party], true))
                .collect::<Vec<_>>()
        };
        // A later chain ends in an earlier one, so it goes above it.
        let chains: Vec<_> = members.into_iter().map(chain).collect();
        parts.push(chains.into_iter().rev().flatten().collect::<Vec<_>>());
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// The cycle that the waits from `start` run into.
pub fn cycle_from(start: usize, owner: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let (mut path, mut places) = (Vec::new(), FxHashMap::default());
    for party in std::iter::successors(Some(start), |&party| owner(party)) {
        if let Some(place) = places.insert(party, path.len()) {
            return path.split_off(place);
        }
        path.push(party);
    }
    Vec::new()
}
