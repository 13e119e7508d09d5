//! Whole jobs, on one node and across nodes.
