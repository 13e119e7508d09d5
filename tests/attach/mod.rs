//! The `attach` command: its flags, timing and errors.
