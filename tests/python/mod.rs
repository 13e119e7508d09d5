//! Python frames, on real interpreters.
