//! Follows a thread state's list of frames, and tells which call of the eval function runs each.

use crate::layout::Chain;
use crate::objects::Heap;
use crate::read_cache::Torn;

/// The outer frames of a deeper stack are left out.
const MAX_DEPTH: usize = 50_000;

/// Entry frames have this owner, or in 3.14 the next. So has the base frame, which from 3.15 ends every list.
const OWNED_BY_NATIVE_CODE: u8 = 3;

/// The root `_PyCFrame` lies this near the start of its thread state.
const THREAD_STATE_SIZE: u64 = 512;

/// A frame that runs Python code.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub address: u64,
    /// An address within the native frame of its eval call.
    pub anchor: Option<u64>,
    /// A generator that passes a `throw` on to another is in the list, but has no eval call of its own.
    pub running: bool,
}

/// Innermost first, and whether there are more than the limit.
pub fn links(heap: &mut Heap, state: u64) -> Result<(Vec<Link>, bool), Torn> {
    let cframes = cframes(heap, state)?;
    let innermost = heap.memory.word(match heap.layout.chain {
        Chain::OnePerCall { current_frame, .. } => state + current_frame,
        Chain::FromCFrames { current_frame } | Chain::EntryFrames { current_frame } => {
            cframes.first().unwrap_or(&state) + current_frame
        }
    })?;
    // For a few instructions a new `_PyCFrame` holds what the last one at its address did.
    if let Some(field) = heap.layout.thread.free_frames
        && (heap.memory.word(state + field)?..heap.memory.word(state + field + 8)?)
            .contains(&innermost)
    {
        return Err(Torn);
    }
    let frames = heap
        .memory
        .list(innermost, heap.layout.frame.previous, MAX_DEPTH)?;
    let cut = frames.len() == MAX_DEPTH;
    let mut links: Vec<_> = frames
        .into_iter()
        .map(|address| Link {
            address,
            anchor: None,
            running: true,
        })
        .collect();
    match heap.layout.chain {
        Chain::OnePerCall { running, .. } => {
            pair_with_cframes(heap, &mut links, &cframes, running)?
        }
        Chain::FromCFrames { current_frame } => {
            divide_by_cframes(heap, &mut links, &cframes, current_frame, cut)?
        }
        Chain::EntryFrames { .. } => links = divide_by_entry_frames(heap, links, cut)?,
    }
    Ok((links, cut))
}

/// Innermost first, and last the root, whose link 3.10 never sets.
fn cframes(heap: &mut Heap, state: u64) -> Result<Vec<u64>, Torn> {
    let Some(layout) = heap.layout.thread.cframes else {
        return Ok(Vec::new());
    };
    let innermost = heap.memory.word(state + layout.innermost)?;
    let is_root = |cframe| (state..state + THREAD_STATE_SIZE).contains(&cframe);
    heap.memory
        .list_until(innermost, layout.previous, MAX_DEPTH + 1, is_root)
}

fn pair_with_cframes(
    heap: &mut Heap,
    links: &mut [Link],
    cframes: &[u64],
    running: (u64, u8),
) -> Result<(), Torn> {
    for link in &mut *links {
        link.running = heap.memory.byte(link.address + running.0)? == running.1;
    }
    let calls = cframes.len().saturating_sub(1);
    // At its very end a frame outlives its `_PyCFrame`, and would pass for a generator of its caller's.
    if calls > 0 && links.len() > calls && !links[0].running {
        return Err(Torn);
    }
    let numbers = call_numbers(links, calls).unwrap_or_default();
    links
        .iter_mut()
        .zip(numbers)
        .for_each(|(link, number)| link.anchor = Some(cframes[number]));
    Ok(())
}

fn divide_by_cframes(
    heap: &mut Heap,
    mut links: &mut [Link],
    cframes: &[u64],
    field: u64,
    cut: bool,
) -> Result<(), Torn> {
    for (&cframe, &outer) in cframes.iter().zip(cframes.iter().skip(1)) {
        let caller = heap.memory.word(outer + field)?;
        let all = (caller == 0 || cut).then_some(links.len());
        let count = links
            .iter()
            .position(|link| link.address == caller)
            .or(all)
            .ok_or(Torn)?;
        let (own, rest) = links.split_at_mut(count);
        own.iter_mut().for_each(|link| link.anchor = Some(cframe));
        links = rest;
    }
    Ok(())
}

fn divide_by_entry_frames(heap: &mut Heap, all: Vec<Link>, cut: bool) -> Result<Vec<Link>, Torn> {
    let (mut links, mut anchored) = (Vec::<Link>::with_capacity(all.len()), 0);
    for link in all {
        if owner(heap, link.address)? < OWNED_BY_NATIVE_CODE {
            links.push(link);
        } else {
            links[anchored..]
                .iter_mut()
                .for_each(|inner| inner.anchor = Some(link.address));
            anchored = links.len();
        }
    }
    (anchored == links.len() || cut)
        .then_some(links)
        .ok_or(Torn)
}

pub fn owner(heap: &mut Heap, frame: u64) -> Result<u8, Torn> {
    heap.layout
        .frame
        .owner
        .map_or(Ok(0), |field| heap.memory.byte(frame + field))
}

/// Where each of `calls` eval calls runs one frame: which call, from the innermost, each frame belongs to.
pub fn call_numbers(links: &[Link], calls: usize) -> Option<Vec<usize>> {
    // A frame is not marked as running at its very start and end, nor in 3.10 while it is traced.
    if links.len() == calls {
        return Some((0..calls).collect());
    }
    let numbers: Vec<_> = (links.iter())
        .scan(0, |inner, link| {
            Some(std::mem::replace(inner, *inner + usize::from(link.running)))
        })
        .collect();
    let outermost = *numbers.last()?;
    // In 3.9 the list ends at a generator that passes on a `throw`, whatever called that.
    let fits = if links.last()?.running {
        outermost + 1 == calls
    } else {
        outermost < calls
    };
    fits.then_some(numbers)
}
