//! The tasks of each event loop, in groups.

use super::page::{BOLD, DIM, PLACE, Page, state_style};
use crate::words::{LoopWords, place};

/// Of a chain of awaits, on one line.
const MAX_CALLERS: usize = 3;

/// Shows at most `limit` groups. Unless `all` is set, those that run only a library's code and are not stuck are left out.
pub fn write(page: &mut Page, loops: &[LoopWords], mut limit: usize, all: bool) {
    for words in loops {
        let listed: Vec<_> = listed(words, all).take(limit).collect();
        if listed.is_empty() {
            continue;
        }
        limit -= listed.len();
        page.gap();
        page.wrapped("", &words.title(), BOLD);
        for index in listed {
            let (group, task) = (
                &words.judged.event_loop.groups[index],
                &words.judged.tasks[index],
            );
            let who = format!("  {}", words.who(index));
            page.titled(&who, BOLD, &words.activity(index), state_style(task.state));
            if all {
                for (depth, frame) in group.frames.iter().enumerate() {
                    let style = if Some(depth) == task.focus {
                        PLACE
                    } else {
                        DIM
                    };
                    page.hanging("      ", &place(frame), style);
                }
            } else if let Some(focus) = task.focus {
                let frames = &group.frames[focus..];
                let mut chain: Vec<_> = frames.iter().take(MAX_CALLERS).map(place).collect();
                chain.extend((frames.len() > MAX_CALLERS).then(|| "…".to_owned()));
                page.hanging("      ", &chain.join(" ← "), PLACE);
            }
        }
    }
}

/// How many tasks [`write`] leaves out.
pub fn left_out(loops: &[LoopWords], limit: usize, all: bool) -> usize {
    let size =
        |words: &LoopWords, index: usize| words.judged.event_loop.groups[index].count as usize;
    let sizes = |all| {
        (loops.iter())
            .flat_map(move |words| listed(words, all).map(move |index| size(words, index)))
    };
    sizes(true).sum::<usize>() - sizes(all).take(limit).sum::<usize>()
}

fn listed<'a>(words: &LoopWords<'a>, all: bool) -> impl Iterator<Item = usize> + use<'a> {
    let tasks = &words.judged.tasks;
    (words.judged.order.iter().copied())
        .filter(move |&index| all || tasks[index].runs_own_code || tasks[index].is_stuck)
}
