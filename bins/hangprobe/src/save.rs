//! Saving the recording while it is made.
