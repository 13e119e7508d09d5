//! Finds the ranks that have not come to a job's rendezvous.

use hangprobe_model::{Job, RankSet, Recording, Rendezvous};

/// A rank that is not seen waiting may have joined and gone on, or be on another node. It is known not to have joined
/// only if the server has just as many clients as there are waiting ranks.
pub fn not_joined(recording: &Recording, job: &Job) -> RankSet {
    let (mut waiting, mut others) = (Vec::<&Rendezvous>::new(), Vec::new());
    for &(number, process) in &job.ranks {
        match recording
            .rendezvous_of(process)
            .filter(|it| !it.counts_nodes)
        {
            Some(rendezvous) => waiting.push(rendezvous),
            None => others.push(number),
        }
    }
    let clients = waiting.iter().find_map(|it| it.connections);
    if job.has_repeats || clients.is_none_or(|clients| clients as usize != waiting.len()) {
        return RankSet::default();
    }
    let exited = job.exited.iter().map(|rank| rank.0);
    (others
        .into_iter()
        .chain(exited)
        .chain(job.gone.iter())
        .chain(job.unsampled.iter()))
    .collect()
}
