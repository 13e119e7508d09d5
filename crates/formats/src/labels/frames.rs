//! What a frame's function and place are called.

use std::borrow::Cow;

use hangprobe_model::{
    Catalog, Diagnosis, FoundBy, Frame, FrameKind, fatal_signal_name, file_name, package_path,
    short_name,
};

/// A function without a name goes by where it starts, which is the same in every sample and rank.
pub fn function<'a>(catalog: &Catalog, frame: &'a Frame) -> Cow<'a, str> {
    if frame.kind == FrameKind::Signal {
        return match (frame.signal.and_then(fatal_signal_name), frame.signal) {
            (Some(name), _) => format!("<signal handler called for {name}>").into(),
            (None, Some(number)) => format!("<signal handler called for signal {number}>").into(),
            (None, None) => "<signal handler called>".into(),
        };
    }
    match (
        frame.function.as_deref(),
        catalog.module_of(frame),
        frame.function_offset.or(frame.offset),
    ) {
        (Some(name), ..) if !name.trim().is_empty() => name.into(),
        (_, Some(module), Some(offset)) => format!("{}+{offset:#x}", module.file_name()).into(),
        (_, Some(module), None) => format!("[{}]", module.file_name()).into(),
        (_, None, Some(address)) => format!("{address:#x}").into(),
        (_, None, None) => "[unknown]".into(),
    }
}

/// As [`function`], with the class of a Python method.
pub fn qualified_function<'a>(catalog: &Catalog, frame: &'a Frame) -> Cow<'a, str> {
    (frame.qualified_name.as_deref()).map_or_else(|| function(catalog, frame), Cow::from)
}

/// What a person calls the function: `Trainer.step`, or `pool::run` without its parameters.
pub fn name(catalog: &Catalog, frame: &Frame) -> String {
    let whole = function(catalog, frame);
    match frame.kind {
        FrameKind::Python => python_name(&qualified_function(catalog, frame)),
        _ if frame.function.is_some() && whole.contains(['(', '<']) => short_name(&whole),
        _ => whole.into_owned(),
    }
}

pub fn python_name(qualified: &str) -> String {
    qualified.replace(".<locals>.", ".")
}

/// `requests/api.py:73`, `solver.c:12`.
pub fn short_source(diagnosis: &Diagnosis, frame: &Frame) -> Option<String> {
    let path = frame.file.as_deref()?;
    Some(match frame.kind {
        FrameKind::Python => with_line(python_path(diagnosis, path), frame.line),
        _ => with_line(file_name(path), frame.line),
    })
}

/// A Python file from its package on, or from the folder of the job's script.
pub fn python_path<'a>(diagnosis: &Diagnosis, path: &'a str) -> &'a str {
    let below_script = || {
        let folders = diagnosis.script_folders.iter().filter(|it| &***it != "/");
        let inside = folders.filter_map(|folder| path.strip_prefix(&**folder));
        inside.min_by_key(|inside| inside.len())
    };
    let relative = || (!path.starts_with('/')).then(|| path.trim_start_matches("./"));
    let short = package_path(path).or_else(below_script).or_else(relative);
    short.unwrap_or_else(|| match path.rsplit_once('/') {
        // `__init__.py` alone could be any package's.
        Some((folder, name)) if name.starts_with("__") => {
            &path[folder.len() - file_name(folder).len()..]
        }
        _ => file_name(path),
    })
}

pub fn with_line(file: &str, line: Option<u32>) -> String {
    line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
}

/// The word for a frame that was not simply read off the stack.
pub fn doubt(frame: &Frame) -> Option<&'static str> {
    match frame.found_by {
        FoundBy::TailCall => Some("inferred"),
        found_by => found_by.is_guess().then_some("guess"),
    }
}

/// `path:line`.
pub fn source(frame: &Frame) -> Option<String> {
    Some(with_line(frame.file.as_deref()?, frame.line))
}
