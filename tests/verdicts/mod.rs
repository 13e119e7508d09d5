//! Hung and healthy programs, scored.
