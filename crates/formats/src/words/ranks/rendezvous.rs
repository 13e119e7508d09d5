//! Where a job's members are to meet, and who has not come.

use hangprobe_model::{RankComparison, Rendezvous, ThreadId};

use super::super::{Words, capitalize};
use super::label;
use crate::labels::{count, some_of};

const MAX_NODES: usize = 6;

impl Words<'_> {
    /// Such as `It waits at 10.0.0.1:29500 for 3 ranks to join. Rank 2 has not.`
    pub(in crate::words) fn of_rendezvous(&self, thread: ThreadId) -> Option<String> {
        let own = self.recording[thread].latest()?.rendezvous.as_deref()?;
        let address = &own.address;
        if own.counts_nodes {
            let size = own
                .size
                .map_or("its nodes".to_owned(), |size| count(size as usize, "node"));
            let joined = match own.nodes.as_deref() {
                None | Some([]) => String::new(),
                Some([one]) => format!(" Only {one} has joined."),
                Some(all) => format!(" {} have joined: {}.", all.len(), some_of(all, MAX_NODES)),
            };
            return Some(format!("The rendezvous at {address} needs {size}.{joined}"));
        }
        let size = own
            .size
            .map_or("its ranks".to_owned(), |size| count(size as usize, "rank"));
        let process = self.recording[thread].info.process;
        let mut comparisons = self.diagnosis.comparisons.iter();
        let comparison = comparisons.find(|it| it.job.ranks.iter().any(|rank| rank.1 == process));
        let absent = comparison.and_then(|comparison| self.absentees(comparison, own));
        Some(format!(
            "The rendezvous at {address} needs {size}.{}",
            absent.unwrap_or_default()
        ))
    }

    fn absentees(&self, comparison: &RankComparison, own: &Rendezvous) -> Option<String> {
        let waiting = || {
            let ranks = comparison.job.ranks.iter();
            ranks.filter_map(|&(number, process)| {
                Some((number, self.recording.rendezvous_of(process)?))
            })
        };
        // One host may go by several names.
        let port = |it: &Rendezvous| it.address.rsplit(':').next().map(str::to_owned);
        if let Some((number, theirs)) = waiting().find(|(_, theirs)| port(theirs) != port(own)) {
            return Some(format!(
                " Rank {number} waits at {} instead.",
                theirs.address
            ));
        }
        let absent = capitalize(&label(&comparison.not_joined));
        Some(match comparison.not_joined.len() {
            0 => {
                let clients = waiting().find_map(|(_, theirs)| theirs.connections)?;
                format!(" It has {}.", count(clients as usize, "connection"))
            }
            1 => format!(" {absent} has not joined."),
            _ => format!(" {absent} have not joined."),
        })
    }
}
