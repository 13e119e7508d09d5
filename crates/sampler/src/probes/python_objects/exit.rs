//! Tells that the Python program has ended, how far the interpreter has got in shutting down, and after which exception.

use hangprobe_model::{Frame, FrameKind, PythonExit, PythonExitStage, PythonFrame, StackId};

use super::Scene;

/// A program that embeds Python may finalize it and go on. These functions end the process.
const EXITING_CALLERS: [&str; 6] = [
    "Py_RunMain",
    "Py_BytesMain",
    "Py_Main",
    "Py_Exit",
    "pymain_main",
    "pymain_run_python",
];

#[derive(Default)]
pub(super) struct ExitReader {
    stack: Option<StackId>,
    found: Option<PythonExit>,
}

impl ExitReader {
    pub fn follow(&mut self, scene: &Scene) -> Option<PythonExit> {
        let look = scene.look;
        if look.is_main
            && self.stack.replace(look.stack.id) != Some(look.stack.id)
            && let Some(stage) = stage(scene)
        {
            // The exception is freed along the way, so the first sight of it is kept.
            let known = self.found.take().and_then(|exit| exit.exception);
            let objects = scene.tools.decoder.python.objects();
            let is_there = stage != PythonExitStage::Finalizing;
            let exception = known.or_else(|| objects.filter(|_| is_there)?.uncaught_exception());
            self.found = Some(PythonExit { stage, exception });
        }
        self.found.clone()
    }
}

fn stage(scene: &Scene) -> Option<PythonExitStage> {
    let frames = &scene.look.stack.frames;
    let python = || frames.iter().filter(|it| it.kind == FrameKind::Python);
    let is = |frame: &Frame, file: &str, function| {
        frame.function.as_deref() == Some(function)
            && frame.file.as_ref().is_some_and(|path| path.ends_with(file))
    };
    let place = |frame: &Frame| {
        Some(PythonFrame {
            function: frame.function.clone()?,
            qualified_name: frame.qualified_name.clone(),
            file: frame.file.clone()?,
            line: frame.line,
        })
    };
    if python().any(|frame| is(frame, "/threading.py", "_shutdown")) {
        return Some(PythonExitStage::Threads);
    }
    // A child of `multiprocessing` calls this itself, and then leaves without finalizing.
    if let Some(frame) = python().find(|it| is(it, "multiprocessing/util.py", "_exit_function")) {
        return Some(PythonExitStage::Handlers(place(frame)));
    }
    let outermost = python().next_back();
    let has = |names: &[&str]| {
        let mut functions = frames.iter().filter_map(|frame| frame.function.as_deref());
        functions.any(|function| names.contains(&function))
    };
    let is_in_program = (outermost.and_then(|frame| frame.function.as_deref()))
        .is_some_and(|function| matches!(function, "<module>" | "_run_module_as_main"));
    let is_named = has(&["Py_FinalizeEx", "Py_Finalize", "_Py_Finalize"]);
    if !has(&EXITING_CALLERS) || is_in_program && !is_named {
        return None;
    }
    let objects = scene.tools.decoder.python.objects()?;
    if objects.is_finalizing() {
        return Some(PythonExitStage::Finalizing);
    }
    let handler = outermost.filter(|_| !is_in_program).and_then(place);
    // In a stripped interpreter the function that finalizes may have no name.
    (is_named || outermost.is_some() && objects.has_shut_down_threads())
        .then_some(PythonExitStage::Handlers(handler))
}
