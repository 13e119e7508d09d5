#![allow(unsafe_code)]

const SHORTEST_TURN_NANOS: u64 = 100_000;

/// From Linux 6.12 on, a thread that asks for short turns on a CPU gets them sooner, though no more time in all. That
/// keeps a stop from lasting a busy neighbour's whole turn, and samples from crowding into the target's idle moments.
pub fn set_short_timeslice() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zeros are a valid `sched_attr`, and the kernel is told its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
            attributes.sched_runtime = SHORTEST_TURN_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
