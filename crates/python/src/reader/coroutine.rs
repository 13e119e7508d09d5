//! The frames of generators and coroutines, which are on no thread's stack while they wait.

use super::{Frame, Object};

/// Of a longer chain of awaits, nothing is said.
const MAX_DEPTH: usize = 1024;

const GENERATORS: [&str; 3] = ["coroutine", "generator", "async_generator"];
/// Each has what it drives in its first field.
const WRAPPERS: [&str; 4] = [
    "async_generator_asend",
    "async_generator_athrow",
    "coroutine_wrapper",
    "anext_awaitable",
];

impl<'a> Object<'a> {
    fn is_one_of(self, types: &[&str]) -> bool {
        self.type_name().is_some_and(|name| types.contains(&&*name))
    }

    /// Whether it is a generator or a coroutine that is written in Python.
    pub(crate) fn is_generator(self) -> bool {
        self.is_one_of(&GENERATORS)
    }

    /// `None` for one that has finished.
    pub(crate) fn generator_frame(self) -> Option<Frame<'a>> {
        if !self.is_generator() {
            return None;
        }
        // `gi_frame`, and later `gi_frame_state` and `gi_iframe`
        let (state, frame) = match self.objects.version.0 {
            ..=10 => return self.objects.frame_at(self.field(0)?.address()),
            11 => (59, 64),
            _ => (51, 56),
        };
        let state = (self.objects).read(|heap| heap.memory.byte(self.body() + state))?;
        // `FRAME_EXECUTING`, the last state in which there is a frame.
        let executing = if self.objects.version.0 < 15 { 0 } else { 4 };
        (state as i8 <= executing)
            .then(|| self.objects.frame_at(self.body() + frame))
            .flatten()
    }

    /// The frames of a suspended coroutine and of those that it awaits, innermost first.
    pub(crate) fn await_chain(self) -> Option<Vec<Frame<'a>>> {
        let (mut frames, mut next) = (Vec::new(), Some(self));
        for _ in 0..MAX_DEPTH {
            next = match next {
                Some(wrapper) if wrapper.is_one_of(&WRAPPERS) => wrapper.field(0),
                Some(generator) if generator.is_generator() => {
                    frames.push(generator.generator_frame()?);
                    frames.last()?.awaited()
                }
                _ => {
                    frames.reverse();
                    return Some(frames);
                }
            };
        }
        None
    }

    /// The address of what a frame object stands for.
    pub(crate) fn frame_address(self) -> Option<u64> {
        let frame = self.of_type("frame")?;
        match self.objects.version.0 {
            ..=10 => Some(frame.address()),
            _ => frame.word(8),
        }
    }
}

impl<'a> Frame<'a> {
    /// A frame that awaits has the awaited object at the top of its stack, and from 3.15 an index above that.
    fn awaited(&self) -> Option<Object<'a>> {
        let (objects, frame) = (self.objects, self.address);
        let locals = self.names()?.slots.len();
        let by_pointer = |field| {
            let end = objects.read(|heap| heap.memory.word(frame + field))?;
            Some(end.checked_sub(frame + objects.layout.frame.locals)? as usize / 8)
        };
        let by_count =
            |field| usize::try_from(objects.read(|heap| heap.memory.int(frame + field))?).ok();
        // `f_stacktop`, `f_stackdepth`, `stacktop` and `stackpointer`
        let end = match objects.version.0 {
            ..=9 => by_pointer(72)?,
            10 => locals + by_count(80)?,
            11..=13 => by_count(64)?,
            _ => by_pointer(64)?,
        };
        let index = end.checked_sub(if objects.version.0 < 15 { 1 } else { 2 })?;
        (index >= locals).then(|| self.slot(index)).flatten()
    }
}
