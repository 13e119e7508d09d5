//! The tasks of each event loop. Each group of them has a card, as a group of threads has.

use hangprobe_model::{
    Catalog, Diagnosis, FoundBy, Frame, FrameKind, PythonFrame, Stack, StackEnd, StackId,
    ThreadGroup, ThreadId,
};
use serde::Serialize;

use super::cards::Card;
use super::stacks::{self, Site};
use super::{Texts, owned};
use crate::labels::count;
use crate::words::{LoopWords, Words};

/// A job may have a loop in each of thousands of ranks. The JSON report has them all.
const MAX_GROUPS: usize = 20_000;

#[derive(Serialize)]
pub struct EventLoop {
    title: String,
    thread: ThreadId,
}

pub struct Tasks<'a> {
    pub loops: Vec<Loop<'a>>,
    /// The chains of awaits as stacks, so that they are named and folded as those of threads are.
    catalog: Catalog,
    loops_left_out: usize,
}

pub struct Loop<'a> {
    pub words: LoopWords<'a>,
    /// These two have an entry for each group of the loop.
    pub cards: Vec<usize>,
    stacks: Vec<StackId>,
}

impl<'a> Tasks<'a> {
    /// The cards are numbered from `first_card`.
    pub fn new(words: Words<'a>, first_card: usize) -> Self {
        let (mut catalog, mut loops) = (Catalog::default(), Vec::new());
        let (all, mut shown) = (words.event_loops(), 0);
        for &words in &all {
            let judged = words.judged;
            if shown > MAX_GROUPS {
                break;
            }
            let mut cards = vec![0; judged.order.len()];
            for &group in &judged.order {
                cards[group] = first_card + shown;
                shown += 1;
            }
            let groups = judged.event_loop.groups.iter();
            let stacks = groups.map(|it| stack(&mut catalog, &it.frames)).collect();
            loops.push(Loop {
                words,
                cards,
                stacks,
            });
        }
        Self {
            loops_left_out: all.len() - loops.len(),
            loops,
            catalog,
        }
    }

    pub fn cards<'b>(
        &'b self,
        diagnosis: &Diagnosis,
        stacks: &mut stacks::Builder<'b>,
        texts: &mut Texts,
    ) -> Vec<Card> {
        let mut cards = Vec::new();
        for (number, event_loop) in self.loops.iter().enumerate() {
            let (words, judged) = (event_loop.words, event_loop.words.judged);
            let is_helper = diagnosis[words.thread].role.background().is_some();
            for &index in &judged.order {
                let task = &judged.tasks[index];
                let marked = ThreadGroup {
                    threads: Vec::new(),
                    state: task.state,
                    stack: event_loop.stacks[index],
                    varying_frames: 0,
                    unshared_frames: 0,
                    shares_plumbing: true,
                    focus: task.focus,
                    wait_frame: None,
                    pool: None,
                    are_launchers: false,
                };
                let names = judged.event_loop.groups[index].names.join(", ");
                cards.push(Card {
                    who: owned(&words.who(index)),
                    activity: owned(&words.activity(index)),
                    state: task.state,
                    stack: stacks.of_group(&self.catalog, &marked, texts),
                    is_minor: !task.runs_own_code && (is_helper || !task.is_stuck),
                    first: None,
                    tasks: Some((number, owned(&names))),
                });
            }
        }
        cards
    }

    /// Where the user's code is in a group of tasks.
    pub fn site(&self, diagnosis: &Diagnosis, event_loop: &Loop, group: usize) -> Option<Site> {
        let focus = event_loop.words.judged.tasks[group].focus?;
        let frame = self
            .catalog
            .frames_of(event_loop.stacks[group])
            .nth(focus)?;
        Some(stacks::site(&self.catalog, diagnosis, frame))
    }

    /// The cards of the stuck tasks of this thread's loop, most telling first.
    pub fn stuck_cards(&self, thread: ThreadId) -> Vec<usize> {
        let event_loop = self.loops.iter().find(|it| it.words.thread == thread);
        event_loop.map_or_else(Vec::new, |it| it.stuck().map(|at| it.cards[at]).collect())
    }

    pub fn event_loops(&self) -> Vec<EventLoop> {
        let describe = |Loop { words, .. }: &Loop| EventLoop {
            title: owned(&words.title()),
            thread: words.thread,
        };
        self.loops.iter().map(describe).collect()
    }

    pub fn left_out(&self) -> Option<String> {
        let loops = count(self.loops_left_out, "more event loop");
        (self.loops_left_out > 0).then(|| format!("The JSON report has {loops}."))
    }
}

impl Loop<'_> {
    /// The groups of its cycle, and then the others that are stuck.
    pub fn stuck(&self) -> impl Iterator<Item = usize> {
        let (judged, cycle) = (self.words.judged, self.cycle());
        let others = (judged.order.iter()).filter(|&&it| judged.tasks[it].is_stuck);
        let others = others.filter(|it| !cycle.contains(it));
        cycle.iter().chain(others).copied()
    }

    pub fn cycle(&self) -> &[usize] {
        (self.words.judged.cycle.as_ref()).map_or(&[], |(cycle, _)| cycle)
    }
}

fn stack(catalog: &mut Catalog, awaits: &[PythonFrame]) -> StackId {
    let frame = |it: &PythonFrame| {
        catalog.add_frame(Frame {
            function: Some(it.function.clone()),
            qualified_name: it.qualified_name.clone(),
            file: Some(it.file.clone()),
            line: it.line,
            ..Frame::new(FrameKind::Python, FoundBy::Interpreter)
        })
    };
    let frames = awaits.iter().map(frame).collect();
    catalog.add_stack(Stack::new(frames, StackEnd::Complete))
}
