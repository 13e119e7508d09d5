//! Applies the rules to a whole stack.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::sync::Arc;

use hangprobe_model::{
    Catalog, FoundBy, Frame, FrameId, FrameKind, KnownFrames, Module, Stack, StackEnd, StackId,
};

use super::{Kind, Marks, Position, Rule, Rules, plain_name};

/// A wait that a rule knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedWait {
    /// The call, such as `MPI_Allreduce`; the rule's name where the frame has none.
    pub name: Arc<str>,
    /// The rule's name, such as `an MPI call` or `a mutex`.
    pub what: Arc<str>,
    pub kind: Kind,
    /// The index in the stack of the outermost call into the runtime.
    pub frame: usize,
    /// The call returns whether or not the wait is over, as `MPI_Test` does.
    pub polls: bool,
    pub transport: Option<Arc<str>>,
    pub hint: Option<Arc<str>>,
}

/// What the rules make of one stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub wait: Option<NamedWait>,
    /// What the thread is, if it is parked.
    pub pool: Option<Arc<str>>,
    /// The outermost frame of a known crash handler.
    pub crash_handler: Option<usize>,
    /// It works inside a call that is otherwise a wait.
    pub works: bool,
    /// The innermost call is one that sleeps.
    pub sleeps: bool,
    pub place: KnownFrames,
    /// The rules that decided the above.
    applied: Vec<usize>,
}

/// Reads each stack of a catalog at most once.
pub(crate) struct Reader<'a> {
    rules: &'a Rules,
    catalog: &'a Catalog,
    marks: Vec<OnceCell<Arc<Marks>>>,
    readings: Vec<OnceCell<Box<Reading>>>,
}

impl<'a> Reader<'a> {
    pub fn new(rules: &'a Rules, catalog: &'a Catalog) -> Self {
        let marks = vec![OnceCell::new(); catalog.frames().len()];
        Self {
            rules,
            catalog,
            marks,
            readings: vec![OnceCell::new(); catalog.stacks().len()],
        }
    }

    pub fn read(&self, stack: StackId) -> &Reading {
        self.readings[stack.index()]
            .get_or_init(|| Box::new(self.rules.read(self.marked(stack).collect())))
    }

    /// The first frame of the user's code at or outside `from`.
    pub fn user_frame(&self, stack: StackId, from: usize) -> Option<usize> {
        user_frame(&self.marked(stack).collect::<Vec<_>>(), from)
    }

    /// The call by which the user's code entered a library, where that is outside the wait.
    pub fn entry_call(&self, stack: StackId) -> Option<&'a Frame> {
        let reading = self.read(stack);
        let between = self
            .marked(stack)
            .enumerate()
            .take(reading.place.user?)
            .skip(reading.wait.as_ref()?.frame + 1);
        let named = between.filter(|(_, marked)| !is_system(marked) && marked.0.function.is_some());
        named.last().map(|(index, _)| self.frame(stack, index))
    }

    pub fn frame(&self, stack: StackId, index: usize) -> &'a Frame {
        &self.catalog[self.catalog[stack].frames[index]]
    }

    pub fn is_empty(&self, stack: StackId) -> bool {
        self.catalog[stack].frames.is_empty()
    }

    /// The frames from the user's call site outwards, of a stack that is whole.
    pub fn user_callers(&self, stack: StackId) -> Option<&'a [FrameId]> {
        let Stack { frames, end, .. } = &self.catalog[stack];
        Some(
            &frames[self
                .read(stack)
                .place
                .user
                .filter(|_| *end == StackEnd::Complete)?..],
        )
    }

    /// The frames outside the stack's wait call; all of them if it has none.
    pub fn callers(&self, stack: StackId) -> &'a [FrameId] {
        &self.catalog[stack].frames[self
            .read(stack)
            .wait
            .as_ref()
            .map_or(0, |wait| wait.frame + 1)..]
    }

    fn marked(&self, stack: StackId) -> impl Iterator<Item = Marked<'_>> {
        self.catalog[stack].frames.iter().map(|&id| {
            let frame = &self.catalog[id];
            (
                frame,
                &**self.marks[id.index()].get_or_init(|| self.rules.marks_of(self.catalog, frame)),
            )
        })
    }
}

type Marked<'a> = (&'a Frame, &'a Marks);

/// A rule matches at a frame.
#[derive(Clone, Copy)]
struct Match<'a> {
    index: usize,
    rule: &'a Rule,
    frame: usize,
}

impl Rules {
    pub(super) fn read(&self, frames: Vec<Marked>) -> Reading {
        let mut matches = self.matches(&frames);
        let sleeps = matches
            .iter()
            .any(|found| found.rule.kind.is_primitive() && !found.rule.asleep);
        matches.retain(|found| !found.rule.asleep || sleeps);
        let primitive = outermost(&matches, |found| found.rule.kind.is_primitive());

        let of_kind = |kind| outermost(&matches, |found| found.rule.kind == kind);
        let wait = outermost(&matches, |found| found.rule.kind.is_wait());
        let yields_to_wait =
            |found: &Match| wait.is_some_and(|wait| wait.rule.priority > found.rule.priority);
        let work = of_kind(Kind::Work).filter(|found| !yields_to_wait(found));
        let is_on_lock =
            primitive.is_some_and(|found| found.rule.kind == Kind::Lock && !found.rule.polls);
        let idle = of_kind(Kind::Idle)
            .filter(|found| !is_on_lock && work.is_none() && !yields_to_wait(found));
        // Inside real work, only a wait that the work itself makes is one.
        let is_wait = |found: &Match| {
            found.rule.kind.is_wait() && work.is_none_or(|work| found.frame < work.frame)
        };
        let wait = outermost(&matches, is_wait);
        let transport = matches
            .iter()
            .find(|found| found.rule.kind == Kind::Transport)
            .copied();
        let crash = of_kind(Kind::Crash);

        let native = outermost(&matches, |found| {
            is_wait(found) && frames[found.frame].0.kind == FrameKind::Native
        });
        let returns_anyway = |found: &Match| found.rule.polls || found.rule.kind == Kind::Sleep;
        let may_be_timed = |found: &Match| {
            matches!(
                found.rule.kind,
                Kind::Condition | Kind::Join | Kind::Processes
            )
        };
        let place = KnownFrames {
            wait: native
                .filter(|found| !returns_anyway(found) && found.rule.kind != Kind::Input)
                .map(|found| found.frame),
            pause: wait
                .filter(|found| returns_anyway(found) || may_be_timed(found))
                .map(|found| found.frame),
            user: user_frame(&frames, wait.map_or(0, |found| found.frame + 1)),
            parked: idle.is_some(),
        };
        let name_of = |found: Match| found.rule.name.clone();
        Reading {
            wait: wait.map(|found @ Match { rule, frame, .. }| NamedWait {
                name: frames[frame]
                    .0
                    .function
                    .as_deref()
                    .map_or_else(|| name_of(found), call_name),
                what: name_of(found),
                kind: rule.kind,
                frame,
                polls: rule.polls,
                transport: transport.map(name_of),
                hint: rule.hint.clone(),
            }),
            pool: idle.map(name_of),
            crash_handler: crash.map(|found| found.frame),
            works: work.is_some(),
            sleeps,
            place,
            applied: [idle.or(wait), work, transport, crash]
                .into_iter()
                .flatten()
                .map(|found| found.index)
                .collect(),
        }
    }

    /// Innermost first.
    fn matches(&self, frames: &[Marked]) -> Vec<Match<'_>> {
        let system_depth = frames.iter().take_while(|marked| is_system(marked)).count();
        let mut matches = Vec::new();
        for (frame, (_, marks)) in frames.iter().enumerate() {
            for &index in &marks.calls {
                let rule = &self.rules[index];
                if rule.kind.only_marks() {
                    continue;
                }
                let belongs =
                    |marked: &Marked| is_system(marked) || marked.1.calls.contains(&index);
                let is_in_position = match rule.position {
                    Position::Anywhere => true,
                    Position::Innermost => frames[system_depth.min(frame)..frame]
                        .iter()
                        .rev()
                        .all(belongs),
                    Position::Alone => frames.iter().all(belongs),
                };
                let is_under = || {
                    frames[frame..]
                        .iter()
                        .any(|(_, marks)| marks.under.contains(&index))
                };
                if is_in_position && (rule.under.is_empty() || is_under()) {
                    matches.push(Match { index, rule, frame });
                }
            }
        }
        matches
    }

    pub(super) fn matches_its_example(&self, index: usize) -> bool {
        let rule = &self.rules[index];
        let Some(example) = &rule.example else {
            return true;
        };
        let mut catalog = Catalog::default();
        let stack = example_stack(&mut catalog, example);
        let reader = Reader::new(self, &catalog);
        match rule.kind {
            kind if kind.only_marks() => reader
                .marked(stack)
                .all(|(_, marks)| marks.calls.contains(&index)),
            _ => reader.read(stack).applied.contains(&index),
        }
    }
}

/// A file system says more than the call that it is reached by. Of several rules at one frame, the first in its file wins.
fn outermost<'a>(matches: &[Match<'a>], wanted: impl Fn(&Match) -> bool) -> Option<Match<'a>> {
    let rank = |found: &Match| {
        (
            found.rule.priority,
            found.rule.kind == Kind::Kernel,
            found.frame,
            Reverse(found.index),
        )
    };
    matches.iter().copied().filter(wanted).max_by_key(rank)
}

pub(super) fn is_system((frame, marks): &Marked) -> bool {
    // Rust's and C++'s standard libraries are compiled into the program, under the names of its types.
    let is_standard = |file: &str| file.starts_with("/rustc/") || file.contains("/include/c++/");
    marks.is_system
        || frame.file.as_deref().is_some_and(is_standard)
        || frame.plumbing
        || frame.kind == FrameKind::Kernel
}

/// Where Python drives, its line says more than that of the extension module which it called.
fn user_frame(frames: &[Marked], from: usize) -> Option<usize> {
    let first = |wanted: &dyn Fn(&Marked) -> bool| {
        (from..frames.len()).find(|&at| {
            let marked = &frames[at];
            !is_system(marked) && marked.0.kind != FrameKind::Signal && wanted(marked)
        })
    };
    first(&|(frame, marks)| !marks.is_library && frame.kind == FrameKind::Python)
        .or_else(|| first(&|(_, marks)| !marks.is_library))
        .or_else(|| first(&|_| true))
}

/// Python's names mean what they say, leading underscores too.
fn call_name(function: &str) -> Arc<str> {
    let plain = plain_name(function);
    if function.strip_prefix('_') == Some(&plain) {
        function.into()
    } else {
        plain.into()
    }
}

/// Makes a stack of `a < module!b < module!? < script.py!c`.
pub(crate) fn example_stack(catalog: &mut Catalog, example: &str) -> StackId {
    let frames = example.split(" < ").map(|text| {
        let (place, function) = text
            .trim()
            .split_once('!')
            .map_or((None, text.trim()), |(place, name)| (Some(place), name));
        let mut frame = Frame::new(FrameKind::Native, FoundBy::Cfi);
        frame.function = (function != "?").then(|| function.into());
        match place {
            Some("kernel") => frame.kind = FrameKind::Kernel,
            Some(file) if file.ends_with(".py") => {
                (frame.kind, frame.file) = (FrameKind::Python, Some(file.into()))
            }
            Some(path) => {
                frame.module = Some(catalog.add_module(Module {
                    path: path.into(),
                    build_id: None,
                }))
            }
            None => {}
        }
        catalog.add_frame(frame)
    });
    let stack = Stack::new(frames.collect(), StackEnd::Complete);
    catalog.add_stack(stack)
}
