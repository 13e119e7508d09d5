//! Whose code a frame is.

use hangprobe_model::{
    Catalog, Frame, FrameKind, Module, is_python_interpreter, package_path, short_name,
};

use crate::labels::file_name;

/// The library without its version, or the Python package or module.
pub fn home<'a>(catalog: &'a Catalog, frame: &'a Frame) -> Option<&'a str> {
    match (frame.kind, catalog.module_of(frame)) {
        (FrameKind::Kernel, _) => Some("the kernel"),
        (FrameKind::Python, _) => {
            let path = frame.file.as_deref()?;
            let top =
                package_path(path).map_or(Some(file_name(path)), |it| it.split('/').next())?;
            Some(top.strip_suffix(".py").unwrap_or(top))
        }
        (_, None) => frame.file.as_deref().map(file_name),
        (_, Some(module)) => module
            .file_name()
            .split(".so")
            .next()?
            .split(".cpython-")
            .next(),
    }
}

/// Whether it is a native frame of Python itself or of its standard library's modules.
pub fn is_in_interpreter(catalog: &Catalog, frame: &Frame) -> bool {
    let is_pythons = |module: &Module| {
        is_python_interpreter(module.file_name()) || module.path.contains("/lib-dynload/")
    };
    frame.plumbing
        || frame.kind != FrameKind::Python && catalog.module_of(frame).is_some_and(is_pythons)
}

pub fn is_in_system_library(catalog: &Catalog, frame: &Frame) -> bool {
    const LIBRARIES: [&str; 7] = [
        "libc",
        "libpthread",
        "libm",
        "libstdc++",
        "libc++",
        "libgcc_s",
        "ld",
    ];
    frame.module.is_some()
        && home(catalog, frame)
            .and_then(|name| name.split('-').next())
            .is_some_and(|name| LIBRARIES.contains(&name))
}

/// Whether the frame has a source file that did not come with the system or a package.
pub fn is_own(catalog: &Catalog, frame: &Frame) -> bool {
    const INSTALLED: [&str; 8] = [
        "<string>",
        "/usr/include/",
        "/include/c++/",
        "/lib/python",
        "-packages/",
        "/rustc/",
        "/sysdeps/",
        "<frozen ",
    ];
    let has_own_file = frame
        .file
        .as_deref()
        .is_some_and(|file| !INSTALLED.iter().any(|part| file.contains(part)));
    let is_in_package = (catalog.module_of(frame)).is_some_and(|it| it.path.contains("-packages/"));
    has_own_file
        && !is_in_package
        && !is_in_system_library(catalog, frame)
        && !is_in_interpreter(catalog, frame)
}

/// As a caller, the standard library of C++ or Rust only passes a call on.
pub fn is_glue(frame: &Frame) -> bool {
    let name = short_name(frame.function.as_deref().unwrap_or_default());
    // A C++ program may have namespaces of its own by the names of Rust's, and its functions have parameters.
    let is_rusts = ["core::", "alloc::"]
        .iter()
        .any(|start| name.starts_with(start))
        && frame.file.is_none()
        && frame
            .function
            .as_deref()
            .is_some_and(|whole| !whole.contains('('));
    is_rusts
        || ["std::", "pybind11::", "__rust_"]
            .iter()
            .any(|start| name.starts_with(start))
        || frame
            .file
            .as_deref()
            .is_some_and(|file| file.starts_with("/rustc/"))
}
