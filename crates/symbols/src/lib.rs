//! Modules, unwind tables, symbols, lines and debug files.
