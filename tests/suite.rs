//! Tests that run the `hangprobe` binary on real programs.
