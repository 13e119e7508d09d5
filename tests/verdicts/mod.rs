//! States, verdicts and findings, on programs that are hung and on healthy ones that look it.

mod causes;
mod findings;
mod healthy;
mod hung;
mod interruptions;
mod owners;
mod rules;
mod score;
mod sockets;
mod subject;
