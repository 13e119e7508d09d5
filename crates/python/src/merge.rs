//! Makes one stack of a thread's native and Python frames.

use hangprobe_model::{
    Catalog, FoundBy, Frame, FrameId, FrameKind, Stack, StackEnd, is_python_interpreter,
};
use rustc_hash::FxHashMap;

use crate::frames::PythonFrame;
use crate::placement::place;
use crate::plumbing::{Position, is_plumbing};
use crate::{NativeFrame, ThreadStack};

/// Use one for each [`Interpreter`](crate::Interpreter), always with the same catalog.
#[derive(Default)]
pub struct StackMerger {
    /// By the code's serial number and the instruction's offset.
    python_frames: FxHashMap<(u64, i32), FrameId>,
    /// The same frame, marked as plumbing.
    marked: FxHashMap<FrameId, FrameId>,
}

impl StackMerger {
    /// Each Python frame goes just outside the native frame that runs it.
    pub fn merge(
        &mut self,
        native: &[NativeFrame],
        end: StackEnd,
        python: &ThreadStack,
        catalog: &mut Catalog,
    ) -> Stack {
        let hosts = if python.has_place { native } else { &[] };
        let (cut, python) = (python.frames.cut, &python.frames.frames);
        let places = place(python, hosts, end == StackEnd::Complete, catalog);
        let innermost = places.first().copied();
        let module = innermost.and_then(|index| native[index].function(catalog)?.module);
        let only_python =
            module.is_some_and(|module| is_python_interpreter(catalog[module].file_name()));

        let mut stack = Stack::new(Vec::new(), if cut { StackEnd::DepthLimit } else { end });
        let mut placed = 0;
        for (index, frame) in native.iter().enumerate() {
            let position = match index {
                _ if Some(index) >= innermost => Position::AbovePython,
                0 => Position::Innermost,
                _ => Position::UnderPython,
            };
            for &id in frame.frames {
                let in_interpreter = module.is_some() && catalog[id].module == module;
                let runs_python = places.get(placed) == Some(&index);
                let hide = runs_python
                    || in_interpreter && is_plumbing(&catalog[id], position, only_python);
                stack
                    .frames
                    .push(if hide { self.mark(id, catalog) } else { id });
            }
            while places.get(placed) == Some(&index) {
                stack
                    .frames
                    .push(self.python_frame(&python[placed], catalog));
                placed += 1;
            }
            // What lies further out would follow a gap.
            if cut && placed == python.len() {
                break;
            }
        }
        stack.unplaced_python = python[placed..]
            .iter()
            .map(|frame| self.python_frame(frame, catalog))
            .collect();
        stack
    }

    fn mark(&mut self, id: FrameId, catalog: &mut Catalog) -> FrameId {
        *self.marked.entry(id).or_insert_with(|| {
            catalog.add_frame(Frame {
                plumbing: true,
                ..catalog[id].clone()
            })
        })
    }

    fn python_frame(
        &mut self,
        PythonFrame { code, offset, .. }: &PythonFrame,
        catalog: &mut Catalog,
    ) -> FrameId {
        *self
            .python_frames
            .entry((code.serial, *offset))
            .or_insert_with(|| {
                catalog.add_frame(Frame {
                    function: Some(code.texts.name.as_str().into()),
                    qualified_name: code.texts.qualified_name.clone(),
                    file: Some(code.texts.file.as_str().into()),
                    line: code.line(*offset),
                    ..Frame::new(FrameKind::Python, FoundBy::Interpreter)
                })
            })
    }
}
