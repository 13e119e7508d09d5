//! How much of one stack another has too.

use hangprobe_model::{Catalog, FrameId, StackEnd, StackId};

/// Stacks are compared from the outermost frame, and without the Python interpreter's plumbing, which changes as the
/// interpreter warms up. Both counts are of the first stack's innermost frames.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sharing {
    /// Those from the first frame that is in another function.
    pub other_functions: usize,
    /// Those from the first frame that is at another line.
    pub other_lines: usize,
    /// The plumbing among the rest is not the same.
    pub has_other_plumbing: bool,
}

impl Sharing {
    pub const WHOLE: Self = Self {
        other_functions: 0,
        other_lines: 0,
        has_other_plumbing: false,
    };

    /// `None` if the two do not end alike, so that their outermost frames are not the same call.
    pub fn of(catalog: &Catalog, ours: StackId, theirs: StackId) -> Option<Self> {
        if ours == theirs {
            return Some(Self::WHOLE);
        }
        let (ours, theirs) = (&catalog[ours], &catalog[theirs]);
        if ours.end != theirs.end || theirs.end == StackEnd::NotStopped {
            return None;
        }
        let (mut ours, mut theirs) = (&ours.frames[..], &theirs.frames[..]);
        let location = |id: &FrameId| catalog[*id].location();
        let mut has_other_plumbing = false;
        loop {
            let [(our_rest, our_plumbing), (their_rest, their_plumbing)] =
                [ours, theirs].map(|frames| {
                    let last_call = frames.iter().rposition(|&id| !catalog[id].plumbing);
                    frames.split_at(last_call.map_or(0, |index| index + 1))
                });
            let is_same_plumbing =
                (our_plumbing.iter().map(location)).eq(their_plumbing.iter().map(location));
            let calls = our_rest
                .last()
                .map(location)
                .zip(their_rest.last().map(location));
            let (other_functions, other_lines) = match calls {
                Some((one, other)) if one == other => {
                    has_other_plumbing |= !is_same_plumbing;
                    (ours, theirs) = (
                        &our_rest[..our_rest.len() - 1],
                        &their_rest[..their_rest.len() - 1],
                    );
                    continue;
                }
                Some((one, other)) if one.function == other.function => {
                    has_other_plumbing |= !is_same_plumbing;
                    (our_rest.len() - 1, our_rest.len())
                }
                _ if is_same_plumbing => (our_rest.len(), our_rest.len()),
                _ => (ours.len(), ours.len()),
            };
            return Some(Self {
                other_functions,
                other_lines,
                has_other_plumbing,
            });
        }
    }
}
