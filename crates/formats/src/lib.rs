//! Recording files, readers of pasted dumps and report writers.
