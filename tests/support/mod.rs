//! Builds, starts and samples the programs under test.
