//! Turns registers, memory and unwind tables into frames.
