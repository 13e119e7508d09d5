//! Turns a recording into states, findings and a verdict.
