//! Where the report goes, and in what format.
