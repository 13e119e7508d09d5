//! The `report` command on pasted dumps.
