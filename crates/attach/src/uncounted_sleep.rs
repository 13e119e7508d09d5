//! Tells whether a sleeper is still where it was, on a kernel that counts no context switches.
//!
//! To stop it for every sample would start its timeout again each time. So its last capture holds for as long as it is
//! asleep with the same bytes on its stack.

use std::time::{Duration, Instant};

use hangprobe_model::Memory;

const COMPARED_BYTES: usize = 4096;
/// The same stack may by now wait for another lock. Where a stop is harmless, it is read again this often.
const LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct UncountedSleep {
    sp: u64,
    bytes: Vec<u8>,
    state: u8,
    expiry: Option<Instant>,
}

impl UncountedSleep {
    pub fn new(sp: u64, stack: &dyn Memory, state: u8, is_stop_harmless: bool) -> Self {
        let mut bytes = vec![0; COMPARED_BYTES];
        let length = stack.read(sp, &mut bytes);
        bytes.truncate(length);
        Self {
            sp,
            bytes,
            state,
            expiry: is_stop_harmless.then(|| Instant::now() + LIFETIME),
        }
    }

    pub fn holds(&self, state: u8, memory: &dyn Memory) -> bool {
        let mut bytes = vec![0; self.bytes.len()];
        state == self.state
            && self.expiry.is_none_or(|expiry| Instant::now() < expiry)
            && memory.read_exact(self.sp, &mut bytes).is_some()
            && bytes == self.bytes
    }
}
