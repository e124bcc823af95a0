//! Services of the operating system that make the pool faster. It is correct without them.

pub(super) use imp::*;

#[cfg(all(target_os = "linux", not(miri)))]
mod imp {
    use std::time::Duration;

    use rustix::thread::{
        CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_getcpu, sched_setaffinity,
    };
    use rustix::time::{ClockId, clock_gettime};

    /// Whether [`fence_all_threads`] works from now on.
    pub fn allow_fences() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() && fence_all_threads()
    }

    pub fn fence_all_threads() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }

    pub fn process_cpu_time() -> Option<Duration> {
        clock_gettime(ClockId::ProcessCPUTime).try_into().ok()
    }

    pub fn current_core() -> Option<u32> {
        sched_getcpu().try_into().ok()
    }

    /// Moves this thread to a core other than these, if it may use one. It is not pinned there.
    pub fn leave_cores(cores: impl Iterator<Item = u32>) {
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let mut others = allowed;
        for core in cores.map(|core| core as usize).filter(|&core| core < CpuSet::MAX_CPU) {
            others.unset(core);
        }
        if sched_setaffinity(None, &others).is_ok() {
            _ = sched_setaffinity(None, &allowed);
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
