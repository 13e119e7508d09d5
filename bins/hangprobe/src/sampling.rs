//! How long and how often to sample.
