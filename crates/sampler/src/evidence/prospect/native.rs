//! Reads the machine code that lies ahead of a sleeper.

use hangprobe_model::{Callee, Prospect};
use rustc_hash::FxHashSet;

use super::counting::are_counted;
use crate::evidence::arch::Flow;
use crate::evidence::code::{Code, Region};

const CALL_DEPTH: usize = 3;

/// `frames` are the return addresses in the program's own code, innermost first. `are_all` says that every loop around
/// the sleep is in one of them.
pub(super) fn prospect(code: &mut Code, frames: &[u64], are_all: bool) -> Option<Prospect> {
    let regions: Vec<_> = frames
        .iter()
        .map_while(|&address| code.reach(address))
        .collect();
    if are_all && regions.len() == frames.len() && are_counted(code, &regions) {
        return Some(Prospect::Counts);
    }
    let mut search = Search {
        code,
        entered: FxHashSet::default(),
    };
    let (mut repeated, mut afterwards) = (Vec::new(), Vec::new());
    for region in &regions {
        let cycle = region.leading_back();
        if !cycle.is_empty() {
            repeated.append(&mut afterwards);
        }
        for &at in &region.visited {
            if cycle.contains(&at) {
                repeated.push(at)
            } else {
                afterwards.push(at)
            }
        }
        if !region.can_leave() {
            break;
        }
    }
    // A heartbeat stores its count or the time as it goes. What is stored once the loop is over says that it is.
    let last = search.deeds(afterwards);
    search
        .deeds(repeated)
        .filter(|&deed| deed == Prospect::Wakes)
        .or(last)
}

struct Search<'a, 'b> {
    code: &'a mut Code<'b>,
    entered: FxHashSet<u64>,
}

impl Search<'_, '_> {
    /// The most that the instructions do to other threads, themselves or in the program's functions that they call.
    fn deeds(&mut self, mut instructions: Vec<u64>) -> Option<Prospect> {
        let mut most = None;
        for _ in 0..=CALL_DEPTH {
            let mut entries = Vec::new();
            for at in instructions {
                let Some(instruction) = self.code.decode(at) else {
                    return most;
                };
                most = most.or(instruction.stores.then_some(Prospect::SetsFlag));
                let entry = match instruction.flow {
                    Flow::Call(None) => self.code.program.callee(at + instruction.length),
                    Flow::Call(Some(target)) => Some(target),
                    Flow::Jump(target) => Some(target).filter(|target| {
                        self.code
                            .program
                            .function(at)
                            .is_some_and(|own| !own.contains(target))
                    }),
                    _ => None,
                };
                let Some(entry) = entry.filter(|&entry| self.entered.insert(entry)) else {
                    continue;
                };
                match self.code.program.kind_of(entry) {
                    Callee::Wakes => return Some(Prospect::Wakes),
                    Callee::Other if self.code.program.is_same_module(at, entry) => {
                        entries.push(entry)
                    }
                    _ => {}
                }
            }
            let regions: Vec<Region> = entries
                .into_iter()
                .filter_map(|entry| self.code.reach(entry))
                .collect();
            instructions = regions
                .into_iter()
                .flat_map(|region| region.visited)
                .collect();
        }
        most
    }
}
