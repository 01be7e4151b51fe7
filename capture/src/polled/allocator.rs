//! Has the C library give large buffers back to the system when they are freed.
//!
//! Once glibc has seen a large buffer freed, it keeps ever more free memory for each thread. A poll's work moves from
//! thread to thread with each call of the state file, so the peak would be several times what is in use.

/// This holds for the whole process.
pub(super) fn release_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const LARGE_BYTES: libc::c_int = 1 << 20;
        // SAFETY: The call takes no pointer, and only changes where later allocations are placed.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES) };
    }
}
