//! A card shows one group of threads or tasks, with its stack. The other views link to cards by their index.

use hangprobe_model::{ThreadGroup, ThreadId, ThreadState};
use serde::Serialize;

use super::{Report, Texts, owned, stacks};

/// Of the ids or the ranges of ranks in a title.
pub const MAX_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Card {
    pub who: String,
    pub activity: String,
    pub state: ThreadState,
    pub stack: usize,
    /// The thread whose variables to show. One that a finding blames comes first in its group.
    pub first: Option<ThreadId>,
    /// It is shown only on request, or where a search finds it.
    pub is_minor: bool,
    /// Of tasks: the index of their event loop, and their names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<(usize, String)>,
}

pub fn of_groups<'a>(
    report: &Report<'a>,
    stacks: &mut stacks::Builder<'a>,
    texts: &mut Texts,
) -> Vec<Card> {
    let card = |group: &ThreadGroup| {
        let has_main = (group.threads.iter()).any(|&it| report.recording[it].info.is_main);
        let activity = match &group.pool {
            Some(pool) => format!("{}: {pool}", group.state.name()),
            None => report.words.group_activity(group),
        };
        Card {
            who: owned(&report.labels.threads(&group.threads, MAX_NAMED)),
            activity: owned(&activity),
            state: group.state,
            stack: stacks.of_group(&report.recording.catalog, group, texts),
            is_minor: group.pool.is_some() || group.state == ThreadState::Idle && !has_main,
            first: group.threads.first().copied(),
            tasks: None,
        }
    };
    report.diagnosis.groups.iter().map(card).collect()
}
