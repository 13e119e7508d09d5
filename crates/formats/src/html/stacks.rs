//! Every stack that was sampled, folded as in the text and also whole.
//!
//! A long profile has many stacks with the same callers. So the lines of all stacks form one tree, and a stack is the
//! number of its innermost line.

use hangprobe_model::{Catalog, Frame, FrameId, FrameKind, StackId, ThreadGroup, short_name};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{TextId, Texts, owned};
use crate::calls::{Brief, Call, Row, calls};
use crate::labels::{self, count, file_name, gather, some_of};
use crate::origin::{home, is_own};
use crate::profile::Numbering;

/// A stack shows this many calls besides the user's own, and folds the rest.
const LIBRARY_CALLS: usize = 6;
const MAX_OWN_CALLS: usize = 30;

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
    /// [`VARIES`] and [`IS_FOCUS`].
    u8,
    /// What stands beside the function: its file and line, or its library.
    Option<TextId>,
    /// The summary of the folded run that it is part of.
    Option<TextId>,
);

const VARIES: u8 = 1;
const IS_FOCUS: u8 = 2;

/// Each pair is the native frames, and the Python frames that have no place among them.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Stack {
    brief: [usize; 2],
    whole: [usize; 2],
    /// Why callers are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<&'static str>,
}

/// A stack with what a group marks in it: the number of frames that vary, the focus, and the wait.
type Marked = (StackId, usize, Option<usize>, Option<usize>);

#[derive(Default)]
pub struct Builder<'a> {
    frames: Numbering<FrameText>,
    lines: Numbering<Line>,
    stacks: Numbering<Stack>,
    /// These two go by address, since the frames of tasks have a catalog of their own.
    known_frames: FxHashMap<*const Frame, usize>,
    known_stacks: FxHashMap<(*const Catalog, Marked), usize>,
    catalogs: std::marker::PhantomData<&'a Catalog>,
}

pub fn site(catalog: &Catalog, frame: &Frame) -> Site {
    Site {
        name: owned(&short_name(&labels::function(catalog, frame))),
        place: owned(file_name(&labels::source(frame).unwrap_or_default())),
    }
}

impl<'a> Builder<'a> {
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
        let marked = group.map_or((id, 0, None, None), |group| {
            (id, group.varying_frames, group.focus, group.wait_frame)
        });
        let key = (std::ptr::from_ref(catalog), marked);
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
            (self.brief(catalog, &brief, texts), whole)
        };
        let native = part(&stack.frames, group, !stack.end.is_cut());
        let python = part(&stack.unplaced_python, None, true);
        let number = self.stacks.number(Stack {
            brief: [native.0, python.0],
            whole: [native.1, python.1],
            end: stack.end.is_cut().then(|| stack.end.explanation()),
        });
        self.known_stacks.insert(key, number);
        number
    }

    fn brief(&mut self, catalog: &Catalog, brief: &Brief, texts: &mut Texts) -> usize {
        let own = (brief.calls.iter()).filter(|call| is_own(catalog, call.frame));
        let rows = brief.rows(LIBRARY_CALLS + own.take(MAX_OWN_CALLS).count());
        let mut caller = 0;
        for row in rows.into_iter().rev() {
            let (range, fold) = match row {
                Row::Shown(index) => (index..index + 1, None),
                Row::Folded(range) => {
                    let summary = summary(catalog, &brief.calls[range.clone()]);
                    (range, Some(texts.add(&summary)))
                }
            };
            for index in range.rev() {
                let place = Some(texts.add(&place(catalog, brief, index)));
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
                site: site(catalog, frame),
                whole: texts.add(&labels::function(catalog, frame)),
                source: texts.add(&labels::source(frame).unwrap_or_default()),
                module: texts.add(catalog.module_of(frame).map_or("", |module| &module.path)),
                kind: frame.kind,
                doubt: labels::doubt(frame),
                is_own: is_own(catalog, frame),
            })
        });
        let marks = u8::from(call.varies) * VARIES + u8::from(call.is_focus) * IS_FOCUS;
        1 + (self.lines).number(Line(caller, frame, call.times, marks, place, fold))
    }
}

fn place(catalog: &Catalog, brief: &Brief, index: usize) -> String {
    let frame = brief.calls[index].frame;
    let source = labels::source(frame).map(|source| file_name(&source).to_owned());
    let module = (catalog.module_of(frame)).map(|module| module.file_name().to_owned());
    match frame.kind {
        FrameKind::Python => source,
        _ if is_own(catalog, frame) => source,
        _ => module.or(source),
    }
    .unwrap_or_default()
}

fn summary(catalog: &Catalog, calls: &[Call]) -> String {
    let frames = count(calls.iter().map(|call| call.times).sum(), "frame");
    let homes = (calls.iter()).filter_map(|call| Some((home(catalog, call.frame)?, ())));
    format!("… {frames} in {}", some_of(gather(homes).map(|it| it.0), 3))
}
