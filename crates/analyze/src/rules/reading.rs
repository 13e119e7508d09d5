//! Applies the rules to a whole stack.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use hangprobe_model::{
    Catalog, FoundBy, Frame, FrameId, FrameKind, KeyFrames, KnownFrames, Module, NamedWait, Role,
    Stack, StackEnd, StackId,
};

use super::call_site::call_site;
use super::{Kind, Marks, Position, Rule, Rules, plain_name};

/// What the rules make of one stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub wait: Option<NamedWait>,
    /// Where the stack shows it: a parked worker, a task or a helper.
    pub role: Option<Role>,
    /// What the process is, if this is its main thread: a launcher or a daemon.
    pub process: Option<(Kind, Arc<str>)>,
    /// The outermost frame of a known crash handler.
    pub crash_handler: Option<usize>,
    /// It works inside a call that is otherwise a wait.
    pub works: bool,
    /// The innermost call is one that sleeps.
    pub sleeps: bool,
    pub known: KnownFrames,
    /// The frame that a report gives as the place of the thread.
    pub call_site: Option<usize>,
    /// The rules that decided the above.
    applied: Vec<usize>,
}

impl Reading {
    pub fn is_parked(&self) -> bool {
        matches!(self.role, Some(Role::Parked(_)))
    }
}

/// Reads each stack of a catalog at most once.
pub(crate) struct Reader<'a> {
    pub rules: &'a Rules,
    pub catalog: &'a Catalog,
    marks: Vec<OnceLock<Arc<Marks>>>,
    readings: Vec<OnceLock<Box<Reading>>>,
    key_frames: Vec<OnceLock<Arc<KeyFrames>>>,
}

impl<'a> Reader<'a> {
    pub fn new(rules: &'a Rules, catalog: &'a Catalog) -> Self {
        let marks = vec![OnceLock::new(); catalog.frames().len()];
        Self {
            rules,
            catalog,
            marks,
            readings: vec![OnceLock::new(); catalog.stacks().len()],
            key_frames: vec![OnceLock::new(); catalog.stacks().len()],
        }
    }

    pub fn read(&self, stack: StackId) -> &Reading {
        self.readings[stack.index()]
            .get_or_init(|| Box::new(self.rules.read(self.catalog, self.marked(stack).collect())))
    }

    /// Of a thread that has not crashed.
    pub fn key_frames(&self, stack: StackId) -> Arc<KeyFrames> {
        let find = || {
            Arc::new(KeyFrames {
                focus: self.read(stack).call_site,
                entry: self.entry_call(stack),
                wait: self.read(stack).wait.clone(),
                crash: None,
            })
        };
        self.key_frames[stack.index()].get_or_init(find).clone()
    }

    /// Whether a rule of that kind matches the frame.
    pub fn is(&self, frame: FrameId, kind: Kind) -> bool {
        self.marks(frame).is(kind)
    }

    /// The first frame of the user's code at or outside `from`.
    pub fn user_frame(&self, stack: StackId, from: usize) -> Option<usize> {
        user_frame(&self.marked(stack).collect::<Vec<_>>(), from)
    }

    pub fn is_own(&self, frame: FrameId) -> bool {
        is_own(&(&self.catalog[frame], self.marks(frame)))
    }

    /// The innermost frame that is neither the system's nor a known library's.
    pub fn own_frame(&self, stack: StackId) -> Option<usize> {
        self.marked(stack).position(|marked| is_own(&marked))
    }

    /// The call by which the user's code entered a library, where that is outside the wait and says more than it.
    fn entry_call(&self, stack: StackId) -> Option<usize> {
        let reading = self.read(stack);
        let wait = reading.wait.as_ref()?;
        let between = self
            .marked(stack)
            .enumerate()
            .take(reading.call_site?)
            .skip(wait.frame? + 1);
        let named = between.filter(|(_, marked)| !is_system(marked));
        let (index, name) = named
            .filter_map(|(index, (frame, _))| Some((index, frame.function.as_deref()?)))
            .last()?;
        let is_binding = plain_name(name)
            .to_lowercase()
            .contains(&wait.name.to_lowercase());
        (!is_binding).then_some(index)
    }

    pub fn is_empty(&self, stack: StackId) -> bool {
        self.catalog[stack].frames.is_empty()
    }

    /// Whether `stack` shows its thread outside the code that makes `usual` a launcher's or a daemon's. The Python
    /// frames of a running thread may be unplaced, or not read at all, and then the native ones do not show that.
    pub fn has_left_service(&self, usual: StackId, stack: StackId) -> bool {
        let Stack {
            end,
            unplaced_python,
            ..
        } = &self.catalog[stack];
        if self.read(stack).process.is_some() {
            return false;
        }
        if !unplaced_python.is_empty() {
            let marked = (unplaced_python.iter()).map(|&id| (&self.catalog[id], self.marks(id)));
            let reading = self.rules.read(self.catalog, marked.collect());
            return reading.process.is_none();
        }
        let has_python = |stack| {
            self.marked(stack)
                .any(|(frame, _)| frame.kind == FrameKind::Python)
        };
        *end == StackEnd::Complete && (has_python(stack) || !has_python(usual))
    }

    /// The frames from the user's call site outwards, of a stack that is whole.
    pub fn user_callers(&self, stack: StackId) -> Option<&'a [FrameId]> {
        let Stack { frames, end, .. } = &self.catalog[stack];
        Some(
            &frames[self
                .read(stack)
                .known
                .user
                .filter(|_| *end == StackEnd::Complete)?..],
        )
    }

    /// The frames outside the stack's wait call; all of them if it has none.
    pub fn callers(&self, stack: StackId) -> &'a [FrameId] {
        let wait = self.read(stack).wait.as_ref().and_then(|wait| wait.frame);
        &self.catalog[stack].frames[wait.map_or(0, |wait| wait + 1)..]
    }

    fn marks(&self, id: FrameId) -> &Marks {
        self.marks[id.index()].get_or_init(|| self.rules.marks_of(self.catalog, &self.catalog[id]))
    }

    fn marked(&self, stack: StackId) -> impl Iterator<Item = Marked<'_>> {
        self.catalog[stack]
            .frames
            .iter()
            .map(|&id| (&self.catalog[id], self.marks(id)))
    }
}

pub(super) type Marked<'a> = (&'a Frame, &'a Marks);

/// A rule matches at a frame.
#[derive(Clone, Copy)]
struct Match<'a> {
    index: usize,
    rule: &'a Rule,
    frame: usize,
}

impl Rules {
    pub(super) fn read(&self, catalog: &Catalog, frames: Vec<Marked>) -> Reading {
        let mut matches = self.matches(catalog, &frames);
        let sleeps = matches
            .iter()
            .any(|found| found.rule.kind.is_primitive() && !found.rule.asleep);
        matches.retain(|found| !found.rule.asleep || sleeps);
        let primitive = outermost(&matches, |found| found.rule.kind.is_primitive());
        let of_kind = |kind| outermost(&matches, |found| found.rule.kind == kind);

        // A site's rule for a wait comes before a built-in one that says otherwise.
        let any_wait = outermost(&matches, |found| found.rule.kind.is_wait());
        let stands =
            |found: &Match| any_wait.is_none_or(|wait| wait.rule.priority <= found.rule.priority);
        let work = of_kind(Kind::Work).filter(stands);
        // Inside real work, only a wait that the work itself makes is one.
        let is_wait = |found: &Match| {
            found.rule.kind.is_wait()
                && work.is_none_or(|work| found.frame < work.frame)
                && !calls_back(&frames, found.frame)
        };
        let wait = outermost(&matches, is_wait);
        let is_on_lock =
            primitive.is_some_and(|found| found.rule.kind == Kind::Lock && !found.rule.polls);
        let idle =
            of_kind(Kind::Idle).filter(|found| !is_on_lock && work.is_none() && stands(found));
        let helper = of_kind(Kind::Helper).filter(|found| work.is_none() && stands(found));
        let role = idle.or(of_kind(Kind::Task)).or(helper);
        let process = [Kind::ForkServer, Kind::Daemon, Kind::Launcher]
            .into_iter()
            .find_map(of_kind);
        let transport = matches
            .iter()
            .find(|found| found.rule.kind == Kind::Transport)
            .copied();
        let crash = of_kind(Kind::Crash);

        let user = user_frame(&frames, wait.map_or(0, |found| found.frame + 1));
        let frame_of = |is_wanted: fn(&Rule) -> bool| {
            wait.filter(|found| is_wanted(found.rule))
                .map(|found| found.frame)
        };
        let test = frame_of(|rule| rule.polls);
        let is_glue = |marked: &Marked| {
            is_system(marked) || marked.1.is(Kind::Harmless) || marked.1.is(Kind::Reports)
        };
        // A timeout ends a wait on a condition or a descriptor as well, so its return says nothing.
        let returns_when_over = |found: &Match| {
            let is_telling = match found.rule.kind {
                Kind::Ranks | Kind::Gpu | Kind::Kernel | Kind::Threads => true,
                Kind::Lock => wait.is_some_and(|wait| wait.frame == found.frame),
                _ => false,
            };
            is_telling
                && !found.rule.polls
                && frames[found.frame].0.kind == FrameKind::Native
                && is_wait(found)
        };
        let known = KnownFrames {
            wait: outermost(&matches, returns_when_over)
                .map(|found| found.frame)
                .filter(|_| test.is_none()),
            sleep: frame_of(|rule| rule.kind == Kind::Sleep),
            test,
            is_on_lock: frame_of(|rule| rule.kind == Kind::Lock).is_some(),
            user,
            only_watches: test.is_some()
                || user.is_some_and(|user| {
                    is_own(&frames[user]) && frames[..user].iter().all(is_glue)
                }),
            watches_descriptors: matches
                .iter()
                .any(|found| found.rule.kind == Kind::Descriptors),
            is_background: role.is_some_and(|found| found.rule.kind != Kind::Task),
        };
        let name_of = |found: Match| found.rule.name.clone();
        Reading {
            wait: wait.map(|Match { rule, frame, .. }| NamedWait {
                transport: transport.map(name_of),
                ..named_wait(rule, frames[frame].0.function.as_deref(), Some(frame))
            }),
            role: role.map(|found| match found.rule.kind {
                Kind::Idle => Role::Parked(name_of(found)),
                Kind::Task => Role::Task(name_of(found)),
                _ => Role::Helper(name_of(found)),
            }),
            process: process.map(|found| (found.rule.kind, name_of(found))),
            crash_handler: crash.map(|found| found.frame),
            works: work.is_some(),
            sleeps,
            known,
            call_site: user.map(|user| call_site(&frames, user, wait.map(|it| it.frame))),
            applied: [role, wait, process, work, transport, crash]
                .into_iter()
                .flatten()
                .map(|found| found.index)
                .collect(),
        }
    }

    /// Innermost first.
    fn matches(&self, catalog: &Catalog, frames: &[Marked]) -> Vec<Match<'_>> {
        let system_depth = frames.iter().take_while(|marked| is_system(marked)).count();
        let has_user_code = || {
            frames
                .iter()
                .any(|marked| is_surely_the_users(catalog, marked))
        };
        let entry = frames.iter().rposition(|marked| !is_system(marked));
        let mut matches = Vec::new();
        let is_fork =
            |(frame, marks): &Marked| frame.kind == FrameKind::Python && marks.is(Kind::Startup);
        for (frame, (_, marks)) in frames
            .iter()
            .take_while(|marked| !is_fork(marked))
            .enumerate()
        {
            for &index in &marks.calls {
                let rule = &self.rules[index];
                if rule.kind.only_marks() || rule.kind.is_wait() && marks.is(Kind::Reports) {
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
                    Position::Entry => entry == Some(frame) && !has_user_code(),
                };
                let is_under = || {
                    frames[frame..]
                        .iter()
                        .any(|(_, marks)| marks.under.contains(&index))
                };
                let is_over =
                    || (frames[..frame].iter()).any(|(_, marks)| marks.over.contains(&index));
                if is_in_position
                    && (rule.under.is_empty() || is_under())
                    && (rule.over.is_empty() || is_over())
                {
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

pub(super) fn named_wait(rule: &Rule, function: Option<&str>, frame: Option<usize>) -> NamedWait {
    NamedWait {
        name: function.map_or_else(|| rule.name.clone(), call_name),
        what: rule.name.clone(),
        resource: rule.kind.resource(),
        is_runtime: rule.kind.is_runtime(),
        frame,
        polls: rule.polls,
        scope: rule.scope,
        transport: None,
        hint: rule.hint.clone(),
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

fn is_system((frame, marks): &Marked) -> bool {
    // Rust's and C++'s standard libraries are compiled into the program, under the names of its types.
    let is_standard = |file: &str| file.starts_with("/rustc/") || file.contains("/include/c++/");
    marks.is(Kind::System)
        || frame.file.as_deref().is_some_and(is_standard)
        || frame.plumbing
        || frame.kind == FrameKind::Kernel
}

/// It is neither the system's nor a known library's.
pub(super) fn is_own(marked @ (frame, marks): &Marked) -> bool {
    let is_frozen_module = frame.kind == FrameKind::Python
        && frame
            .file
            .as_deref()
            .is_some_and(|file| file.starts_with("<frozen "));
    !is_system(marked)
        && !marks.is(Kind::Library)
        && !is_frozen_module
        && frame.kind != FrameKind::Signal
}

/// A shared library that no rule knows is as likely a runtime's plug-in as the user's.
fn is_surely_the_users(catalog: &Catalog, marked: &Marked) -> bool {
    let is_in_program = catalog
        .module_of(marked.0)
        .is_some_and(|module| !module.file_name().contains(".so"));
    is_own(marked) && (marked.0.kind == FrameKind::Python || is_in_program)
}

/// Whether the library call at `wait` has called the user's code in turn, as MPI does a reduction operator.
fn calls_back(frames: &[Marked], wait: usize) -> bool {
    let Some(user) = user_frame(frames, wait + 1)
        .map(|user| &frames[user])
        .filter(|user| is_own(user))
    else {
        return false;
    };
    let (caller, called) = (user.0, frames[wait].0);
    // A signal handler runs on top of a wait without ending it.
    let inside = frames[..wait]
        .iter()
        .rev()
        .take_while(|(frame, _)| frame.kind != FrameKind::Signal);
    inside
        .filter(|marked| is_own(marked))
        .any(|(frame, _)| match caller.kind {
            FrameKind::Python => frame.kind == FrameKind::Python && frame.file == caller.file,
            _ => {
                frame.module.is_some()
                    && frame.module == caller.module
                    && called.module.is_some()
                    && called.module != caller.module
            }
        })
}

/// Where Python drives, its line says more than that of the extension module which it called.
fn user_frame(frames: &[Marked], from: usize) -> Option<usize> {
    // `_start` is in the program's file, but is no call site of the user's.
    let is_started = frames.last().is_some_and(|last| last.1.is(Kind::Startup));
    let end = frames.len() - usize::from(is_started);
    let first = |wanted: &dyn Fn(&Marked) -> bool| (from..end).find(|&at| wanted(&frames[at]));
    let is_library = |marked: &Marked| !is_system(marked) && marked.0.kind != FrameKind::Signal;
    first(&|marked| is_own(marked) && marked.0.kind == FrameKind::Python)
        .or_else(|| first(&is_own))
        .or_else(|| first(&|marked| is_library(marked) && !marked.1.is(Kind::Team)))
        .or_else(|| first(&is_library))
}

/// Python's names mean what they say, leading underscores too.
fn call_name(function: &str) -> Arc<str> {
    let plain = plain_name(function);
    let is_special_method = function.starts_with("__") && function.ends_with("__");
    if is_special_method || function.strip_prefix('_') == Some(&plain) {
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
