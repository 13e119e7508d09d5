//! Finds the native frame that runs each Python frame.

use std::ops::Range;

use hangprobe_model::{Catalog, Frame, FrameId};

use crate::chain::{Link, call_numbers};
use crate::frames::PythonFrame;

/// The function that runs Python code. Every build exports it.
pub const EVAL_FUNCTION: &str = "_PyEval_EvalFrameDefault";

/// One physical frame of the native stack.
pub struct NativeFrame<'a> {
    /// What was inlined into it, and last the function itself.
    pub frames: &'a [FrameId],
    /// The part of the stack that it takes up, from its stack pointer to its CFA.
    pub extent: Option<Range<u64>>,
}

impl NativeFrame<'_> {
    pub(crate) fn function<'a>(&self, catalog: &'a Catalog) -> Option<&'a Frame> {
        self.frames.last().map(|&id| &catalog[id])
    }

    /// The name may go on, as in `.cold`.
    pub fn is_eval(&self, catalog: &Catalog) -> bool {
        self.function(catalog)
            .and_then(|frame| frame.function.as_deref())
            .is_some_and(|it| it.starts_with(EVAL_FUNCTION))
    }

    fn size(&self) -> Option<u64> {
        self.extent
            .as_ref()
            .map(|extent| extent.end.wrapping_sub(extent.start))
    }
}

/// The index in `native` for each of the innermost Python frames, as far out as that is certain.
pub fn place(
    python: &[PythonFrame],
    native: &[NativeFrame],
    complete: bool,
    catalog: &Catalog,
) -> Vec<usize> {
    let links = python.iter().map(|frame| frame.link);
    match python.first().map(|frame| frame.link.anchor) {
        Some(Some(_)) => by_address(links.map_while(|link| link.anchor), native),
        Some(None) => {
            by_count(&links.collect::<Vec<_>>(), native, complete, catalog).unwrap_or_default()
        }
        None => Vec::new(),
    }
}

fn by_address(anchors: impl Iterator<Item = u64>, native: &[NativeFrame]) -> Vec<usize> {
    let mut index = 0;
    let holder = |anchor| {
        let holds = |frame: &NativeFrame| {
            frame
                .extent
                .as_ref()
                .is_some_and(|extent| extent.contains(&anchor))
        };
        index += native[index..].iter().position(holds)?;
        Some(index)
    };
    anchors.map_while(holder).collect()
}

/// Before 3.10 nothing ties a frame to the stack, but each call of the eval function runs exactly one.
fn by_count(
    links: &[Link],
    native: &[NativeFrame],
    complete: bool,
    catalog: &Catalog,
) -> Option<Vec<usize>> {
    let function = |index: usize| native[index].function(catalog);
    let name = |index: usize| function(index).and_then(|frame| frame.function.as_deref());
    let is_eval = |index: &usize| native[*index].is_eval(catalog);
    let named: Vec<_> = (0..native.len()).filter(is_eval).collect();

    // The compiler moves the function's rarely used code far away, where a stripped build has no name for it.
    let &outermost = named.last()?;
    let shape = |index: usize| {
        (
            function(index).and_then(|frame| frame.module),
            native[index].size(),
        )
    };
    let is_cold_part = |index: &usize| name(*index).is_none() && shape(*index) == shape(outermost);
    let all: Vec<_> = (0..native.len())
        .filter(|index| is_eval(index) || is_cold_part(index))
        .collect();

    // The innermost call may be starting or ending, with its frame not yet linked or no longer.
    let in_flux = |calls: &[usize]| calls[0] <= 1;
    let among = |calls: &[usize]| {
        Some(
            call_numbers(links, calls.len())?
                .into_iter()
                .map(|it| calls[it])
                .collect(),
        )
    };
    let exactly =
        |calls: &[usize]| among(calls).or_else(|| in_flux(calls).then(|| among(&calls[1..]))?);
    let matched = complete
        .then(|| exactly(&all).or_else(|| exactly(&named)))
        .flatten();

    // One of the stacks may stop short, as in a greenlet. They still agree from the inside, if no call is in doubt.
    let is_certain = all == named && !in_flux(&named) && links.iter().all(|link| link.running);
    matched.or_else(|| is_certain.then(|| named.into_iter().take(links.len()).collect()))
}

#[cfg(test)]
mod tests {
    use hangprobe_model::{FoundBy, FrameKind};

    use super::*;

    const EVAL: (Option<&str>, u64) = (Some(EVAL_FUNCTION), 0xa0);
    const COLD_PART: (Option<&str>, u64) = (None, 0xa0);
    const OTHER: (Option<&str>, u64) = (None, 0x20);

    /// Stacks the frames, each given as a name and a size, upwards from address 0.
    fn with_stack<T>(
        frames: &[(Option<&str>, u64)],
        test: impl FnOnce(&[NativeFrame], &Catalog) -> T,
    ) -> T {
        let mut catalog = Catalog::default();
        let blank = Frame::new(FrameKind::Native, FoundBy::Cfi);
        let add = |&(name, _): &(Option<&str>, u64)| {
            [catalog.add_frame(Frame {
                function: name.map(Into::into),
                ..blank.clone()
            })]
        };
        let ids: Vec<_> = frames.iter().map(add).collect();
        let mut end = 0;
        let stack_up = |(frames, &(_, size)): (_, &(_, u64))| {
            end += size;
            NativeFrame {
                frames,
                extent: Some(end - size..end),
            }
        };
        test(
            &ids.iter()
                .map(|id| &id[..])
                .zip(frames)
                .map(stack_up)
                .collect::<Vec<_>>(),
            &catalog,
        )
    }

    fn counted(count: usize, frames: &[(Option<&str>, u64)]) -> Option<Vec<usize>> {
        let links = vec![
            Link {
                address: 0,
                anchor: None,
                running: true
            };
            count
        ];
        with_stack(frames, |native, catalog| {
            by_count(&links, native, true, catalog)
        })
    }

    #[test]
    fn frames_beyond_a_cut_stack_have_no_place() {
        let anchors = [0x30, 0x30, 0xe8, 0x900];
        assert_eq!(
            with_stack(&[OTHER, EVAL, OTHER, EVAL], |native, _| by_address(
                anchors.into_iter(),
                native
            )),
            [1, 1, 3]
        );
    }

    #[test]
    fn a_nameless_part_of_the_eval_function_is_counted() {
        assert_eq!(
            counted(2, &[OTHER, OTHER, COLD_PART, OTHER, EVAL]),
            Some(vec![2, 4])
        );
        assert_eq!(
            counted(1, &[OTHER, OTHER, COLD_PART, OTHER, EVAL]),
            Some(vec![4])
        );
    }

    #[test]
    fn a_call_that_is_just_starting_has_no_frame() {
        assert_eq!(counted(1, &[EVAL, OTHER, EVAL]), Some(vec![2]));
    }

    #[test]
    fn counts_that_disagree_place_only_what_is_certain() {
        assert_eq!(
            counted(1, &[OTHER, OTHER, EVAL, OTHER, EVAL]),
            Some(vec![2])
        );
        assert_eq!(
            counted(3, &[OTHER, OTHER, EVAL, OTHER, EVAL]),
            Some(vec![2, 4])
        );
        assert_eq!(counted(3, &[OTHER, EVAL, OTHER, EVAL]), None);
        assert_eq!(counted(3, &[OTHER, OTHER, COLD_PART, OTHER, EVAL]), None);
    }
}
