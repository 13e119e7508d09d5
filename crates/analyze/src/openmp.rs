//! A thread under a frame of an OpenMP runtime is a member of a team.

use hangprobe_model::{Catalog, Frame};

/// How their names begin. A runtime that is linked statically shows only by its functions.
const LIBRARIES: [&str; 7] = ["libgomp", "libomp.", "libomp-", "libomp5", "libiomp", "libnvomp", "libcraymp"];
const FUNCTIONS: [&str; 3] = ["GOMP_", "gomp_", "__kmp"];

pub(crate) fn is_openmp(catalog: &Catalog, frame: &Frame) -> bool {
    let begins = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    catalog.module_of(frame).is_some_and(|module| begins(module.file_name(), &LIBRARIES))
        || frame.function.as_deref().is_some_and(|function| begins(function, &FUNCTIONS))
}
