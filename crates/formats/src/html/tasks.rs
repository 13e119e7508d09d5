//! The tasks of each event loop, as markup.

use crate::labels::count;
use crate::words::{LoopWords, Words, place};

/// A job may have a loop in each of thousands of ranks. The JSON report has them all.
const MAX_GROUPS: usize = 1024;

pub struct EventLoop {
    pub title: String,
    pub groups: Vec<Group>,
}

pub struct Group {
    pub who: String,
    pub activity: String,
    pub state: &'static str,
    pub site: String,
    /// Innermost first, each with its file's whole path.
    pub frames: Vec<(String, String)>,
    pub is_open: bool,
}

/// Also says what was left out.
pub fn event_loops(words: Words) -> (Vec<EventLoop>, Option<String>) {
    let (all, mut groups) = (words.event_loops(), 0);
    let has_room = |words: &&LoopWords| {
        groups += words.judged.tasks.len();
        groups <= MAX_GROUPS
    };
    let shown: Vec<_> = all.iter().take_while(has_room).map(event_loop).collect();
    let rest = all.len() - shown.len();
    let note =
        (rest > 0).then(|| format!("The JSON report has {}.", count(rest, "more event loop")));
    (shown, note)
}

fn event_loop(words: &LoopWords) -> EventLoop {
    let judged = words.judged;
    let group = |&index: &usize| {
        let (frames, task) = (
            &judged.event_loop.groups[index].frames,
            &judged.tasks[index],
        );
        Group {
            who: words.who(index),
            activity: words.activity(index),
            state: task.state.name(),
            site: task
                .focus
                .map_or(String::new(), |focus| place(&frames[focus])),
            frames: (frames.iter().map(|it| (place(it), it.file.to_string()))).collect(),
            is_open: task.is_stuck && Some(&index) == judged.order.first(),
        }
    };
    EventLoop {
        title: words.title(),
        groups: judged.order.iter().map(group).collect(),
    }
}
