//! Puts equal tasks together, in such a way that the groups wait for each other in a cycle only if the tasks do.

use std::collections::BTreeSet;
use std::time::Duration;

use hangprobe_model::TaskGroup;
use hangprobe_python::Task;
use rustc_hash::FxHashMap;

use super::Scene;

/// Beyond so many groups, tasks are told apart by their frames alone.
const MAX_LINKED: usize = 384;
const MAX_GROUPS: usize = 512;
/// Of the tasks in cycles, which have a group each.
const MAX_SINGLE: usize = 128;
const MAX_NAMES: usize = 100;
const MAX_FRAMES: usize = 200;

/// What earlier readings tell of a task.
#[derive(Clone, Copy)]
pub(super) struct History {
    pub first_seen: Duration,
    pub since: Duration,
    pub advanced_at: Option<Duration>,
    /// How many tasks it awaited.
    pub awaited: usize,
}

/// `slept` says that no task ran while they were read. Also gives whether every task is in a group.
pub(super) fn group(
    scene: &Scene,
    tasks: &[Task],
    histories: &[History],
    slept: bool,
) -> (Vec<TaskGroup>, bool) {
    let links: Vec<_> = tasks.iter().map(|task| &task.awaited[..]).collect();
    let Order { single, rest } = Order::of(&links);
    let places: Vec<_> = tasks.iter().map(Task::place).collect();
    // A lock's holder must not be named together with equal tasks for which nobody waits.
    let mut waiters = vec![BTreeSet::new(); tasks.len()];
    for (awaited, &place) in links.iter().zip(&places) {
        for &other in *awaited {
            waiters[other].insert(place);
        }
    }
    let mut group_of = vec![None; tasks.len()];
    for (group, &task) in single.iter().enumerate() {
        group_of[task] = Some(group as u32);
    }
    let new_group = |index: usize, awaited, is_sure| {
        let task = &tasks[index];
        let frames = task.frames.iter().take(MAX_FRAMES);
        TaskGroup {
            count: 0,
            names: Vec::new(),
            frames: frames.map(|frame| frame.place()).collect(),
            kind: task.kind,
            object: (task.peer.clone().or_else(|| task.name_of_awaited())).map(Into::into),
            awaited,
            threads: scene.live_threads(&task.threads),
            is_sure,
            will_release: task.will_release,
            has_timeout: task.has_timeout,
            is_main: task.is_main,
            first_seen: histories[index].first_seen,
            since: histories[index].since,
            advanced_at: None,
        }
    };
    // The groups that a task awaits, and whether only those can end its wait.
    let awaited = |index: usize, group_of: &[Option<u32>]| {
        let all = links[index].iter().map(|&other| group_of[other]);
        let mut groups: Vec<_> = all.collect::<Option<_>>()?;
        groups.sort_unstable();
        groups.dedup();
        let is_confirmed = slept || histories[index].since < scene.look.time;
        Some((groups, tasks[index].is_sure && is_confirmed))
    };

    let mut groups: Vec<_> = (single.iter())
        .map(|&index| new_group(index, Vec::new(), false))
        .collect();
    let mut by_key = FxHashMap::default();
    for index in rest {
        let task = &tasks[index];
        let linked = awaited(index, &group_of);
        let key = |links: &Option<(Vec<u32>, bool)>| {
            let flags = [
                task.will_release && links.is_some(),
                task.has_timeout,
                task.is_main,
            ];
            let links = links.clone().map(|links| (links, &waiters[index]));
            (places[index], task.kind, flags, &task.threads, links)
        };
        let has_room = groups.len() < MAX_LINKED || task.is_main;
        let linked = Some(linked).filter(|links| has_room || by_key.contains_key(&key(links)));
        let links = linked.flatten();
        if groups.len() < MAX_GROUPS || task.is_main || by_key.contains_key(&key(&links)) {
            group_of[index] = Some(*by_key.entry(key(&links)).or_insert_with(|| {
                let will_release = task.will_release && links.is_some();
                let (awaited, is_sure) = links.unwrap_or_default();
                groups.push(TaskGroup {
                    will_release,
                    ..new_group(index, awaited, is_sure)
                });
                groups.len() as u32 - 1
            }));
        }
    }
    for (group, &index) in groups.iter_mut().zip(&single) {
        let links = awaited(index, &group_of);
        group.will_release &= links.is_some();
        (group.awaited, group.is_sure) = links.unwrap_or_default();
    }
    for ((task, history), group) in tasks.iter().zip(histories).zip(&group_of) {
        let Some(group) = group.map(|group| &mut groups[group as usize]) else {
            continue;
        };
        group.count += 1;
        group.first_seen = group.first_seen.min(history.first_seen);
        group.since = group.since.min(history.since);
        group.advanced_at = group.advanced_at.max(history.advanced_at);
        if group.names.len() < MAX_NAMES {
            group.names.push(task.name().into());
        }
    }
    for group in &mut groups {
        (group.names).sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    }
    (groups, group_of.iter().all(Option::is_some))
}

#[derive(Debug)]
struct Order {
    /// Tasks in cycles, or on the way from one cycle to another.
    single: Vec<usize>,
    /// Each comes after those that it awaits, unless there are too many in cycles.
    rest: Vec<usize>,
}

impl Order {
    fn of(links: &[&[usize]]) -> Self {
        let mut waiters = vec![Vec::new(); links.len()];
        for (task, awaited) in links.iter().enumerate() {
            awaited.iter().for_each(|&other| waiters[other].push(task));
        }
        let waiters: Vec<_> = waiters.iter().map(Vec::as_slice).collect();
        let mut is_taken = vec![false; links.len()];
        let mut rest = peel(links, &waiters, &mut is_taken);
        let above = peel(&waiters, links, &mut is_taken);
        // Whole cycles are taken, one after another.
        let mut single = Vec::new();
        for start in 0..links.len() {
            let mut pending = vec![start];
            while let Some(task) = pending.pop() {
                if !std::mem::replace(&mut is_taken[task], true) {
                    single.push(task);
                    pending.extend(links[task]);
                }
            }
        }
        rest.extend(single.drain(single.len().min(MAX_SINGLE)..));
        rest.extend(above.into_iter().rev());
        Self { single, rest }
    }
}

/// Takes, in turn, each task all of whose `links` lead to tasks that are taken. `back` has the links reversed.
fn peel(links: &[&[usize]], back: &[&[usize]], is_taken: &mut [bool]) -> Vec<usize> {
    let open = |links: &&[usize]| links.iter().filter(|&&other| !is_taken[other]).count();
    let mut open: Vec<_> = links.iter().map(open).collect();
    let mut order: Vec<_> = (0..links.len())
        .filter(|&task| open[task] == 0 && !is_taken[task])
        .collect();
    let mut next = 0;
    while let Some(&task) = order.get(next) {
        for &other in back[task] {
            open[other] -= 1;
            order.extend((open[other] == 0 && !is_taken[other]).then_some(other));
        }
        next += 1;
    }
    order.iter().for_each(|&task| is_taken[task] = true);
    order
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_task_outside_the_cycles_comes_after_those_that_it_awaits(
            links in prop::collection::vec(prop::collection::vec(0..24_usize, 0..3), 24),
        ) {
            let Order { single, rest } = Order::of(&links.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let mut placed = single;
            for task in rest {
                prop_assert!(links[task].iter().all(|other| placed.contains(other)));
                placed.push(task);
            }
            placed.sort_unstable();
            prop_assert_eq!(placed, Vec::from_iter(0..24));
        }
    }
}
