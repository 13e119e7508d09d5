//! Sampling does the target no harm.
