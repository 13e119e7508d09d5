//! Whose code a frame is.

use hangprobe_model::{Catalog, Frame, FrameKind};

use crate::labels::file_name;

/// The library without its version, or the Python file.
pub fn home<'a>(catalog: &'a Catalog, frame: &'a Frame) -> Option<&'a str> {
    match (frame.kind, catalog.module_of(frame)) {
        (FrameKind::Kernel, _) => Some("the kernel"),
        (FrameKind::Python, _) | (_, None) => frame.file.as_deref().map(file_name),
        (_, Some(module)) => module
            .file_name()
            .split(".so")
            .next()?
            .split(".cpython-")
            .next(),
    }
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
    const INSTALLED: [&str; 7] = [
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
    has_own_file && !is_in_system_library(catalog, frame)
}
