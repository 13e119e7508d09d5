//! The schedule and the pipeline from capture to sample.
