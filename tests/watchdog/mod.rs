//! The `run`, `watch` and `doctor` commands.
