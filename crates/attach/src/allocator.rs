#![allow(unsafe_code)]

/// glibc grows a thread's heap by one page at a time, each with a system call that holds up all our other threads.
/// This has it begin with a reserve, which costs no memory until it is used.
pub fn reserve_heaps() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_TOP_PAD, 16 << 20),
        (libc::M_ARENA_MAX, 16),
        // Any of these settings keeps it from raising this one by itself.
        (libc::M_MMAP_THRESHOLD, 1 << 20),
    ] {
        // SAFETY: it takes no pointer, and may be called at any time.
        unsafe { libc::mallopt(setting, value) };
    }
}
