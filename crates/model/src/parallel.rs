//! Spreads the work on a large job over the cores, and keeps its order.

use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;

const MAX_THREADS: usize = 8;
/// Of [`map`]. Fewer items are not worth a thread.
const BLOCK_ITEMS: usize = 8192;

/// Gives `take` the outcome of `work` for each item, in order, until it fails.
///
/// Only a few outcomes wait at a time. Where no thread can be started, the caller's does the work.
pub fn in_order<I: Sync, T: Send, E>(
    items: &[I],
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    if items.len() <= 1 {
        return items.iter().map(work).try_for_each(take);
    }
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    thread::scope(|scope| {
        let work = &work;
        let start = |first| {
            let (sender, outcomes) = mpsc::sync_channel(1);
            let mut own = items.iter().skip(first).step_by(threads);
            let run = move || own.try_for_each(|item| sender.send(work(item)).ok());
            thread::Builder::new().spawn_scoped(scope, run).ok()?;
            Some(outcomes)
        };
        let workers: Vec<_> = (0..threads.min(items.len())).map(start).collect();
        items
            .iter()
            .zip(workers.iter().cycle())
            .try_for_each(|(item, worker)| {
                let outcome = worker.as_ref().and_then(|outcomes| outcomes.recv().ok());
                take(outcome.unwrap_or_else(|| work(item)))
            })
    })
}

/// The same as `(0..count).map(work).collect()`.
pub fn map<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut all = Vec::with_capacity(count);
    let starts = Vec::from_iter((0..count).step_by(BLOCK_ITEMS));
    let block = |&start: &usize| Vec::from_iter((start..count).take(BLOCK_ITEMS).map(&work));
    let Ok(()) = in_order(&starts, block, |block| {
        all.extend(block);
        Ok::<_, Infallible>(())
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_kept_across_blocks() {
        for count in [0, 1, BLOCK_ITEMS, 9 * BLOCK_ITEMS + 1] {
            assert!(map(count, |index| index).into_iter().eq(0..count));
        }
    }

    #[test]
    fn a_failure_ends_the_work() {
        let take = |index| if index < 3 { Ok(()) } else { Err(index) };
        assert_eq!(
            in_order(&Vec::from_iter(0..100), |&index| index, take),
            Err(3)
        );
    }
}
