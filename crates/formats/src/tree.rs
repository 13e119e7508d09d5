//! The order in which a tree's rows are written.

/// Each node comes before its children. `visit` gets a node, its depth and whether it is the last of its siblings,
/// and gives its children.
pub(crate) fn depth_first<N, C>(roots: C, mut visit: impl FnMut(N, usize, bool) -> C)
where
    C: IntoIterator<Item = N, IntoIter: DoubleEndedIterator>,
{
    let siblings = |nodes: C, depth| {
        let nodes = nodes.into_iter().rev().enumerate();
        nodes.map(move |(index, node)| (node, depth, index == 0))
    };
    let mut pending: Vec<_> = siblings(roots, 0).collect();
    while let Some((node, depth, is_last)) = pending.pop() {
        pending.extend(siblings(visit(node, depth, is_last), depth + 1));
    }
}
