//! Services of the operating system that make the pool faster. It is correct without them.

pub(super) use imp::*;

#[cfg(all(target_os = "linux", not(miri)))]
mod imp {
    use std::time::Duration;

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: this system call takes three integers and touches no memory of the process.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    /// Whether [`fence_all_threads`] works from now on.
    pub fn allow_fences() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && fence_all_threads()
    }

    pub fn fence_all_threads() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }

    pub fn process_cpu_time() -> Option<Duration> {
        let mut time = libc::timespec::default();
        // SAFETY: `time` is valid for the one write that the call makes.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub fn current_core() -> Option<u32> {
        // SAFETY: the call has no arguments and no preconditions.
        u32::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Moves this thread to a core other than these, if it may use one. It is not pinned there.
    pub fn leave_cores(cores: impl Iterator<Item = u32>) {
        const BYTES: usize = size_of::<libc::cpu_set_t>();
        // SAFETY: a `cpu_set_t` is an array of integers.
        let mut allowed: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        // SAFETY: `allowed` is valid for writes of `BYTES` bytes.
        if unsafe { libc::sched_getaffinity(0, BYTES, &raw mut allowed) } != 0 {
            return;
        }
        let mut others = allowed;
        for core in cores.map(|core| core as usize).filter(|&core| core < 8 * BYTES) {
            // SAFETY: the set has a bit of that index.
            unsafe { libc::CPU_CLR(core, &mut others) };
        }
        // SAFETY: `set` is valid for reads of `BYTES` bytes.
        let confine = |set: &libc::cpu_set_t| unsafe { libc::sched_setaffinity(0, BYTES, set) } == 0;
        if confine(&others) {
            confine(&allowed);
        }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod imp {
    pub fn allow_fences() -> bool {
        false
    }

    pub fn fence_all_threads() -> bool {
        false
    }

    pub fn process_cpu_time() -> Option<std::time::Duration> {
        None
    }

    pub fn current_core() -> Option<u32> {
        None
    }

    pub fn leave_cores(_: impl Iterator<Item = u32>) {}
}
