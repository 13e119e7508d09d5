//! The tasks of each event loop, in groups.

use super::page::{BOLD, DIM, PLACE, Page, state_style, width};
use crate::words::LoopWords;

const INDENT: &str = "      ";

/// Shows at most `limit` groups, and gives what is left of that.
///
/// Unless `all` is set, those that run only a library's code and are not stuck are left out.
pub fn write(page: &mut Page, loops: &[LoopWords], mut limit: usize, all: bool) -> usize {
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
                    page.hanging(INDENT, &words.frame_label(frame), style);
                }
            } else if let Some(focus) = task.focus {
                let frames = &group.frames[focus..];
                let mut chain = words.frame_label(&frames[0]);
                for caller in frames[1..].iter().map(|frame| words.frame_label(frame)) {
                    if width(&format!("{INDENT}{chain} ← {caller} ← …")) > page.columns {
                        chain += " ← …";
                        break;
                    }
                    chain = format!("{chain} ← {caller}");
                }
                page.hanging(INDENT, &chain, PLACE);
            }
        }
    }
    limit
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
    let (tasks, is_users) = (&words.judged.tasks, !words.is_a_helpers());
    (words.judged.order.iter().copied()).filter(move |&index| {
        all || is_users && (tasks[index].runs_own_code || tasks[index].is_stuck)
    })
}
