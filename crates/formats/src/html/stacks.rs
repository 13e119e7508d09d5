//! Every stack that was sampled, folded as in the text and also whole.
//!
//! A long profile has many stacks with the same callers. So the lines of all stacks form one tree, and a stack is the
//! number of its innermost line.

use hangprobe_model::{Catalog, Diagnosis, Frame, FrameId, FrameKind, StackId, ThreadGroup};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{TextId, Texts, owned};
use crate::calls::{Brief, Call, Row, calls};
use crate::labels;
use crate::origin::is_own;
use crate::profile::Numbering;

/// A stack shows the calls that tell something, up to this many, and folds the rest.
const MAX_CALLS: usize = 16;

#[derive(Serialize)]
pub struct Stacks {
    frames: Vec<FrameText>,
    /// Line 0 ends every stack, and is not listed. A caller comes before its callees.
    lines: Vec<Line>,
    stacks: Vec<Stack>,
}

/// A function, and its file and line if those are known.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Site {
    pub name: String,
    pub place: String,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct FrameText {
    #[serde(flatten)]
    site: Site,
    whole: TextId,
    source: TextId,
    module: TextId,
    kind: FrameKind,
    doubt: Option<&'static str>,
    is_own: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Line(
    /// Its caller's line.
    usize,
    /// Its frame.
    usize,
    /// How often the frame repeats.
    usize,
    /// [`VARIES`], [`IS_FOCUS`] and [`NOT_IN_ALL`].
    u8,
    /// What stands beside the function: its file and line, or its library.
    Option<TextId>,
    /// The summary of the folded run that it is part of.
    Option<TextId>,
);

const VARIES: u8 = 1;
const IS_FOCUS: u8 = 2;
const NOT_IN_ALL: u8 = 4;

/// Each pair is the native frames, and the Python frames that have no place among them.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Stack {
    brief: [usize; 2],
    whole: [usize; 2],
    /// Inside the brief form, the threads of the group are in different functions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    parts_further_in: bool,
    /// Why callers are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<&'static str>,
}

/// What a group marks in its stack: the frames that vary or are not shared, the focus, and the wait.
type Marks = ([usize; 2], bool, [Option<usize>; 2]);

pub struct Builder<'a> {
    diagnosis: &'a Diagnosis,
    frames: Numbering<FrameText>,
    lines: Numbering<Line>,
    stacks: Numbering<Stack>,
    /// These two go by address, since the frames of tasks have a catalog of their own.
    known_frames: FxHashMap<*const Frame, usize>,
    known_stacks: FxHashMap<(*const Catalog, StackId, Option<Marks>), usize>,
}

pub fn site(catalog: &Catalog, diagnosis: &Diagnosis, frame: &Frame) -> Site {
    Site {
        name: owned(&labels::name(catalog, frame)),
        place: owned(&labels::short_source(diagnosis, frame).unwrap_or_default()),
    }
}

impl<'a> Builder<'a> {
    pub fn new(diagnosis: &'a Diagnosis) -> Self {
        Self {
            diagnosis,
            frames: Numbering::default(),
            lines: Numbering::default(),
            stacks: Numbering::default(),
            known_frames: FxHashMap::default(),
            known_stacks: FxHashMap::default(),
        }
    }

    pub fn of_group(
        &mut self,
        catalog: &'a Catalog,
        group: &ThreadGroup,
        texts: &mut Texts,
    ) -> usize {
        self.add(catalog, group.stack, Some(group), texts)
    }

    pub fn of_sample(&mut self, catalog: &'a Catalog, stack: StackId, texts: &mut Texts) -> usize {
        self.add(catalog, stack, None, texts)
    }

    pub fn finish(self) -> Stacks {
        Stacks {
            frames: self.frames.into_items(),
            lines: self.lines.into_items(),
            stacks: self.stacks.into_items(),
        }
    }

    fn add(
        &mut self,
        catalog: &'a Catalog,
        id: StackId,
        group: Option<&ThreadGroup>,
        texts: &mut Texts,
    ) -> usize {
        let marks = group.map(|it| {
            let inner = [it.varying_frames, it.unshared_frames];
            (inner, it.shares_plumbing, [it.focus, it.wait_frame])
        });
        let key = (std::ptr::from_ref(catalog), id, marks);
        if let Some(&known) = self.known_stacks.get(&key) {
            return known;
        }
        let stack = &catalog[id];
        let mut part = |frames: &[FrameId], group, is_whole| {
            let brief = Brief::new(catalog, calls(catalog, frames, group), is_whole);
            let whole = calls(catalog, frames, group).into_iter().rev();
            let whole = whole.fold(0, |caller, call| {
                self.line(catalog, caller, &call, [None, None], texts)
            });
            (
                self.brief(catalog, &brief, texts),
                whole,
                brief.parts_further_in,
            )
        };
        let native = part(&stack.frames, group, !stack.end.is_cut());
        let python = part(&stack.unplaced_python, None, true);
        let number = self.stacks.number(Stack {
            brief: [native.0, python.0],
            whole: [native.1, python.1],
            parts_further_in: native.2,
            end: stack.end.is_cut().then(|| stack.end.explanation()),
        });
        self.known_stacks.insert(key, number);
        number
    }

    fn brief(&mut self, catalog: &Catalog, brief: &Brief, texts: &mut Texts) -> usize {
        let mut caller = 0;
        for row in brief.rows(MAX_CALLS).into_iter().rev() {
            let (range, fold) = match row {
                Row::Shown(index) => (index..index + 1, None),
                Row::Folded(range) => {
                    let summary = brief.summary(catalog, range.clone(), 3);
                    (range, Some(texts.add(&summary)))
                }
            };
            for index in range.rev() {
                let place = Some(texts.add(&brief.place(catalog, self.diagnosis, index)));
                caller = self.line(catalog, caller, &brief.calls[index], [place, fold], texts);
            }
        }
        caller
    }

    fn line(
        &mut self,
        catalog: &Catalog,
        caller: usize,
        call: &Call,
        [place, fold]: [Option<TextId>; 2],
        texts: &mut Texts,
    ) -> usize {
        let frame = call.frame;
        let frame = *self.known_frames.entry(frame).or_insert_with(|| {
            self.frames.number(FrameText {
                site: site(catalog, self.diagnosis, frame),
                whole: texts.add(&labels::qualified_function(catalog, frame)),
                source: texts.add(&labels::source(frame).unwrap_or_default()),
                module: texts.add(catalog.module_of(frame).map_or("", |module| &module.path)),
                kind: frame.kind,
                doubt: labels::doubt(frame),
                is_own: is_own(catalog, frame),
            })
        });
        let marks = u8::from(call.varies) * VARIES
            + u8::from(call.is_focus) * IS_FOCUS
            + u8::from(!call.is_shared) * NOT_IN_ALL;
        1 + (self.lines).number(Line(caller, frame, call.times, marks, place, fold))
    }
}
