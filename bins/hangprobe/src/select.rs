//! Which processes to sample.
