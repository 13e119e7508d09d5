//! Finds the owner of the glibc lock, or the thread being joined, behind a futex.

use std::sync::Arc;

use hangprobe_model::{Maps, Memory, Owner, Wait, WaitKind};

use super::{Owners, Suspected};
use crate::Call;

const MAX_TID: u32 = 1 << 22;
/// A thread id below this could be any small number in some other structure.
const DISTINCTIVE_TID: u32 = 1000;
const LOCKED_WITH_WAITERS: u32 = 2;
const ROBUST_WAITERS: u32 = 1 << 31;
const ROBUST_TID: u32 = (1 << 30) - 1;
/// `THREAD_STATE_EXITING` and `THREAD_STATE_JOINABLE`.
const JOIN_STATES: [u32; 2] = [1, 2];
/// The size of `specific_1stblock` in `struct pthread`.
const SPECIFIC_BLOCK: u64 = 512;
const TID_BEFORE_SPECIFIC_BLOCK: u64 = 64;
/// In a condition's `__wrefs`: the last waiter to leave is to wake the thread that destroys it.
const DESTROY_PENDING: u32 = 4;
/// The bits from here up count the waiters.
const ONE_WAITER: u32 = 8;

pub(super) fn wait(
    call: &Call,
    memory: &dyn Memory,
    maps: &Maps,
    owners: &dyn Owners,
) -> Option<Suspected> {
    let (address, operation, value) = (
        call.arguments[0],
        call.arguments[1] as i32,
        call.arguments[2] as u32,
    );
    let is_restarted = call.name() == "restart_syscall";
    let futex = Futex {
        address,
        value,
        is_restarted,
        memory,
        maps,
        owners,
    };
    let is_private = operation & libc::FUTEX_PRIVATE_FLAG != 0;
    let command = operation & libc::FUTEX_CMD_MASK;
    match command {
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 if !is_restarted => futex.owned_by_word(&[]),
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => (!is_private)
            .then(|| futex.join().or_else(|| futex.join_by_state()))
            .flatten()
            .or_else(|| match value {
                LOCKED_WITH_WAITERS => futex.mutex(command == libc::FUTEX_WAIT),
                3 => futex.rwlock(),
                _ if value & ROBUST_WAITERS != 0 && !is_private => {
                    futex.owned_by_word(&["pthread_mutex"])
                }
                _ => None,
            }),
        _ => None,
    }
}

/// The destroyer of a condition sleeps on its `__wrefs`, and its waiters on one of the two words after that.
pub(super) fn condition_waiters(
    call: &Call,
    pid: u32,
    others: impl Iterator<Item = (u32, Call)>,
) -> Option<Suspected> {
    let [address, operation, value, ..] = call.arguments;
    let may_destroy = call.name() == "futex"
        && operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT
        && value as u32 & DESTROY_PENDING != 0
        && value as u32 >= ONE_WAITER;
    if !may_destroy {
        return None;
    }
    let is_waiter = |(_, other): &(u32, Call)| {
        matches!(other.name(), "futex" | "restart_syscall")
            && matches!(other.arguments[0].wrapping_sub(address), 4 | 8)
    };
    let waiters = others.filter(is_waiter);
    let wait = Wait {
        kind: WaitKind::ConditionWaiters,
        object: None,
        owners: waiters.map(|(tid, _)| Owner::Thread { pid, tid }).collect(),
    };
    (!wait.owners.is_empty()).then(|| Suspected {
        wait: Arc::new(wait),
        proof: &["pthread_cond_destroy"],
    })
}

pub(super) fn is_shared(address: u64, maps: &Maps) -> bool {
    maps.find(address).is_some_and(|mapping| mapping.shared)
}

struct Futex<'a> {
    address: u64,
    /// What the waiter expected to find there.
    value: u32,
    /// The arguments may then be those of `poll` or of a sleep, and only the stack can tell.
    is_restarted: bool,
    memory: &'a dyn Memory,
    maps: &'a Maps,
    owners: &'a dyn Owners,
}

impl Futex<'_> {
    fn words<const N: usize>(&self, address: u64) -> Option<[u32; N]> {
        let mut words = [[0; 4]; N];
        self.memory.read_exact(address, words.as_flattened_mut())?;
        Some(words.map(u32::from_ne_bytes))
    }

    fn is_in_shared_memory(&self) -> bool {
        is_shared(self.address, self.maps)
    }

    /// A joiner waits for the kernel to clear the id in the other thread's descriptor, which tops that thread's stack.
    fn join(&self) -> Option<Suspected> {
        let owner = self.owners.live_thread(self.value)?;
        let is_join = !self.is_in_shared_memory() && self.words(self.address)? == [self.value];
        let wait = Arc::new(Wait {
            kind: WaitKind::Join,
            object: None,
            owners: vec![owner],
        });
        let is_sure = !self.is_restarted && self.value >= DISTINCTIVE_TID;
        is_join.then_some(Suspected {
            wait,
            proof: if is_sure { &[] } else { &["join"] },
        })
    }

    /// Newer glibc has the joiner wait on `joinstate`, which lies in the same descriptor a little after the table of
    /// thread-specific data. That table's first entry points at the block before it, which marks the place.
    fn join_by_state(&self) -> Option<Suspected> {
        if !JOIN_STATES.contains(&self.value) || self.is_in_shared_memory() {
            return None;
        }
        let start = (self.address & !7).checked_sub(SPECIFIC_BLOCK)?;
        let mut words = [[0; 8]; SPECIFIC_BLOCK as usize / 8];
        self.memory.read_exact(start, words.as_flattened_mut())?;
        let blocks = (start.checked_sub(SPECIFIC_BLOCK)?..).step_by(8);
        let (block, _) = blocks
            .zip(words)
            .find(|&(block, word)| u64::from_ne_bytes(word) == block)?;
        let [tid] = self.words(block.checked_sub(TID_BEFORE_SPECIFIC_BLOCK)?)?;
        let wait = Wait {
            kind: WaitKind::Join,
            object: None,
            owners: vec![self.owners.live_thread(tid)?],
        };
        Some(Suspected {
            wait: Arc::new(wait),
            proof: if self.is_restarted { &["join"] } else { &[] },
        })
    }

    /// `pthread_mutex_t` starts with the lock word, a recursion count, the owner, a user count and the kind.
    fn mutex(&self, is_plain_wait: bool) -> Option<Suspected> {
        let [lock, count, tid, users, kind] = self.words(self.address)?;
        let (recursive, type_and_flags) = (kind & 3 == 1, 0x383);
        if lock == 0
            || lock > LOCKED_WITH_WAITERS
            || (count != 0 && !recursive)
            || kind & !type_and_flags != 0
        {
            return None;
        }
        let is_sure = is_plain_wait
            && users > 0
            && tid >= DISTINCTIVE_TID
            && self.owners.live_thread(tid).is_some();
        let proof: &[_] = match (is_sure && !self.is_restarted, is_plain_wait) {
            (true, _) => &[],
            (false, true) => &["pthread_mutex", "pthread_cond"],
            (false, false) => &["pthread_mutex"],
        };
        Some(self.lock(
            WaitKind::Mutex,
            self.address,
            (self.address + 8, tid),
            proof,
        ))
    }

    /// A robust or priority-inheriting mutex has its owner in the lock word.
    fn owned_by_word(&self, proof: &'static [&'static str]) -> Option<Suspected> {
        let [word] = self.words(self.address)?;
        Some(self.lock(
            WaitKind::Mutex,
            self.address,
            (self.address, word & ROBUST_TID),
            proof,
        ))
    }

    /// Readers sleep on the third word of `pthread_rwlock_t` and writers on the fourth. Only a writer is recorded.
    fn rwlock(&self) -> Option<Suspected> {
        [8, 12].into_iter().find_map(|offset| {
            let base = self
                .address
                .checked_sub(offset)
                .filter(|base| base % 8 == 0)?;
            let [readers, _, write_phase, writers, 0, 0, tid] = self.words(base)? else {
                return None;
            };
            let write_locked = readers & 3 == 3 && write_phase & !2 == 1 && writers & !2 == 1;
            write_locked.then(|| {
                self.lock(
                    WaitKind::RwLock,
                    base,
                    (base + 24, tid),
                    &["pthread_rwlock"],
                )
            })
        })
    }

    fn lock(
        &self,
        kind: WaitKind,
        address: u64,
        (field, tid): (u64, u32),
        proof: &'static [&'static str],
    ) -> Suspected {
        let owner = (1..MAX_TID).contains(&tid).then(|| {
            if self.is_in_shared_memory() {
                self.owners.shared_owner(tid)
            } else {
                self.owners.owner(tid)
            }
        });
        // An owner that is gone may have unlocked in good order since the lock was read.
        let still_named = || {
            self.words(field)
                .is_some_and(|[word]| word & ROBUST_TID == tid)
        };
        let owner = owner
            .flatten()
            .filter(|owner| matches!(owner, Owner::Thread { .. }) || still_named());
        let wait = Wait {
            kind,
            object: Some(format!("{address:#x}").into()),
            owners: owner.into_iter().collect(),
        };
        Suspected {
            wait: Arc::new(wait),
            proof,
        }
    }
}
