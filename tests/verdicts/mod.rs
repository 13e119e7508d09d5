//! States, verdicts and findings, on programs that are hung and on healthy ones that look it.

mod healthy;
mod hung;
mod score;
mod subject;
