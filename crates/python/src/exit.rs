//! An interpreter that is shutting down.

use hangprobe_model::{PythonException, PythonFrame};

use crate::{Frame, Object, Objects};

const MAX_TRACEBACK: usize = 4096;

impl Frame<'_> {
    pub fn place(&self) -> PythonFrame {
        PythonFrame {
            function: self.function().into(),
            qualified_name: self.qualified_name(),
            file: self.file().into(),
            line: self.line(),
        }
    }
}

impl Objects<'_> {
    /// Whether it has waited for its threads and run its `atexit` handlers, and is taking itself apart or has done so.
    pub fn is_finalizing(&self) -> bool {
        self.through(self.runtime.address + self.layout.finalizing)
            .is_some()
    }

    /// Whether the `threading` module was told that the program has ended.
    pub fn has_shut_down_threads(&self) -> bool {
        let flag = || {
            self.module("threading")?
                .attribute("_SHUTTING_DOWN")?
                .bool()
        };
        flag() == Some(true)
    }

    /// The exception that ended the main program. It is freed once the interpreter is finalizing.
    pub fn uncaught_exception(&self) -> Option<PythonException> {
        let sys = self.module("sys")?;
        let first = sys.attribute("last_traceback")?.of_type("traceback");
        let next = |entry: &Object<'_>| entry.word(0).and_then(|next| self.at(next));
        let entries: Vec<_> = std::iter::successors(first, next)
            .take(MAX_TRACEBACK)
            .collect();
        // Test runners and consoles put there what they have caught, whose traceback starts further in.
        let outermost = self.traceback_frame(*entries.first()?)?;
        let is_main = || outermost.global("__name__")?.string();
        let has_escaped = outermost.function() == "_run_module_as_main"
            || outermost.function() == "<module>" && is_main().is_some_and(|it| it == "__main__");
        has_escaped.then_some(())?;
        let innermost = entries.last().filter(|_| entries.len() < MAX_TRACEBACK);
        Some(PythonException {
            type_name: (*sys.attribute("last_value")?.type_name()?).into(),
            raised_in: innermost.and_then(|&entry| Some(self.traceback_frame(entry)?.place())),
        })
    }

    /// An entry is `tb_next`, `tb_frame` and `tb_lasti`.
    fn traceback_frame(&self, entry: Object) -> Option<Frame<'_>> {
        let frame = entry.of_type("traceback")?.field(8)?.frame_address()?;
        Some(Frame {
            offset: self.read(|heap| heap.memory.int(entry.body() + 16))?,
            ..self.frame_at(frame)?
        })
    }
}
