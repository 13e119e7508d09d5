//! asyncio's own lists of tasks.

use super::MAX_TASKS;
use super::fields::is_task;
use crate::{Object, Objects};

/// How far into a thread state, and into a task, the links of the lists may lie.
const THREAD_STATE_WORDS: u64 = 160;
const TASK_WORDS: u64 = 32;

/// Those of every loop, and whether that is all of them.
pub(super) fn all_tasks<'a>(objects: &'a Objects<'a>) -> Option<(Vec<Object<'a>>, bool)> {
    let module = objects.module("asyncio.tasks")?;
    let weak_set = (module.attribute("_scheduled_tasks")).or(module.attribute("_all_tasks"))?;
    let references = weak_set.attribute("data")?.elements(MAX_TASKS + 1)?;
    let mut is_whole = references.len() <= MAX_TASKS;
    let mut tasks: Vec<_> = (references.into_iter())
        .filter_map(Object::referent)
        .collect();
    if objects.version.0 >= 14 {
        is_whole &= add_linked(objects, &mut tasks).is_some();
    } else if let Some(eager) = module.attribute("_eager_tasks") {
        tasks.extend(eager.elements(MAX_TASKS)?);
    }
    is_whole &= tasks.len() <= MAX_TASKS;
    tasks.truncate(MAX_TASKS);
    // Neighbours in memory are then read together.
    tasks.sort_by_key(|task| task.address());
    tasks.dedup();
    Some((tasks, is_whole))
}

/// From 3.14 each thread state heads a ring of the tasks that the thread has made. Where the head and the links are is
/// published only in a section of the extension module, so they are found by their shape.
fn add_linked<'a>(objects: &'a Objects<'a>, tasks: &mut Vec<Object<'a>>) -> Option<()> {
    let word = |address| objects.read(|heap| heap.memory.word(address));
    let states = objects.read(|heap| objects.runtime.thread_states(heap))?;
    let link_offset = |head: u64| {
        let node = word(head).filter(|&node| node != head && word(node + 8) == Some(head))?;
        (1..TASK_WORDS).map(|index| index * 8).find(|&offset| {
            let task = objects.at(node.wrapping_sub(offset));
            task.is_some_and(is_task)
        })
    };
    let offsets = states.iter().find_map(|state| {
        let mut heads = (0..THREAD_STATE_WORDS).map(|index| index * 8);
        heads.find_map(|head| Some((head, link_offset(state.address + head)?)))
    });
    let Some((head, link)) = offsets else {
        return Some(());
    };
    for head in states.iter().map(|state| state.address + head) {
        let mut node = word(head)?;
        while node != head {
            let task = objects.at(node.checked_sub(link)?);
            tasks.push(task.filter(|&task| is_task(task) && tasks.len() < MAX_TASKS)?);
            node = word(node)?;
        }
    }
    Some(())
}
