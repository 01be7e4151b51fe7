//! Tunes the C library's allocator for the way in which the stages use memory.

/// glibc keeps freed memory apart for each thread. A stage's work moves from thread to thread, so its peak would be far
/// above what it uses. Call this before any thread starts.
pub(crate) fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let arenas = libc::c_int::try_from(cores.div_ceil(2)).unwrap_or(libc::c_int::MAX);
        // SAFETY: The call takes no pointer, and only changes where later allocations are placed.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}
