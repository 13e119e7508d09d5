//! Report formats and recordings.
