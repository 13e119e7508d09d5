//! Unwinding and naming, on programs that know their own call chain.
