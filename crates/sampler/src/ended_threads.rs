//! Gives the ids of threads that ended long ago to new ones, so that a recording does not grow with their number.

use std::collections::VecDeque;
use std::sync::Arc;

use hangprobe_model::{Event, Note, ThreadId, ThreadInfo};
use rustc_hash::FxHashMap;

/// This many of a process's ended threads keep a record of their own.
const MAX_KEPT: usize = 256;
/// Some programs give each thread a new name.
const MAX_NAMES: usize = 32;

/// Those of one process.
#[derive(Default)]
pub(crate) struct EndedThreads {
    /// Oldest first.
    kept: VecDeque<(ThreadId, ThreadInfo)>,
    /// By name, the record that holds the counts of all the older ones.
    totals: FxHashMap<Option<Arc<str>>, ThreadId>,
}

impl EndedThreads {
    pub fn add(&mut self, id: ThreadId, info: ThreadInfo) {
        if !info.is_main {
            self.kept.push_back((id, info));
        }
    }

    /// An id that is free once `events` have been applied.
    pub fn free_id(&mut self, events: &mut Vec<Event>) -> Option<ThreadId> {
        while self.kept.len() > MAX_KEPT {
            let (
                thread,
                ThreadInfo {
                    process, mut name, ..
                },
            ) = self.kept.pop_front()?;
            if self.totals.len() >= MAX_NAMES && !self.totals.contains_key(&name) {
                name = None;
            }
            if let Some(&into) = self.totals.get(&name) {
                events.push(Event::MergeThread { thread, into });
                return Some(thread);
            }
            if self.totals.is_empty() {
                events.push(Event::Note(Note {
                    process: Some(process),
                    text: format!("threads that ended before the last {MAX_KEPT} are counted together, by name"),
                }));
            }
            self.totals.insert(name.clone(), thread);
            let info = ThreadInfo {
                process,
                tid: None,
                is_main: false,
                name,
                python_name: None,
            };
            events.push(Event::Thread(thread, info));
        }
        None
    }
}
