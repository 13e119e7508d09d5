//! The frames by which a thread shows that others wait for its work: it is in an OpenMP team, or runs a future's task.

use hangprobe_model::{Catalog, Frame};

/// How their names begin. A runtime that is linked statically shows only by its functions.
const OPENMP_LIBRARIES: [&str; 7] = [
    "libgomp",
    "libomp.",
    "libomp-",
    "libomp5",
    "libiomp",
    "libnvomp",
    "libcraymp",
];
const OPENMP_FUNCTIONS: [&str; 3] = ["GOMP_", "gomp_", "__kmp"];

pub(crate) fn is_openmp(catalog: &Catalog, frame: &Frame) -> bool {
    let begins = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    catalog
        .module_of(frame)
        .is_some_and(|module| begins(module.file_name(), &OPENMP_LIBRARIES))
        || frame
            .function
            .as_deref()
            .is_some_and(|function| begins(function, &OPENMP_FUNCTIONS))
}

/// It waits for a future, or runs the task of one. libstdc++ runs those under `pthread_once`.
pub(crate) fn is_of_future(frame: &Frame) -> bool {
    frame
        .file
        .as_deref()
        .is_some_and(|file| file.contains("concurrent/futures/"))
        || frame
            .function
            .as_deref()
            .is_some_and(|name| name.contains("__future_base") || name.contains("pthread_once"))
}
