//! What is known of each OpenCL driver: what generated code may rely on, and which faults to avoid.
//!
//! Invariant: no other code looks at a platform's name. A driver that is not in the table is trusted
//! with nothing beyond the specification.

use super::DeviceKind;

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KnownDriver {
    pub trust: Trust,
    pub quirks: Quirks,
}

/// What generated kernels may do. Each is granted only where the generated-kernel tests pass with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trust {
    /// Generated loops may hold barriers of their own, between calls of kernels that have none.
    pub own_barriers: bool,
    /// A kernel that has barriers may be called from generated loops and branches.
    pub wrapped_barriers: bool,
    /// One whose barriers are in no loop or branch may be called from generated code that has none either.
    pub copied_barriers: bool,
    /// A pointer may be moved before the start of its buffer, or to a small buffer that is packed
    /// inside another and is aligned only for its own length.
    pub moved_pointers: bool,
    /// Work-groups may wait for each other, and a fence shows one's writes to the others.
    pub waiting_groups: bool,
    /// Its compiler fuses a product into a sum only within one expression, so that the code around a copy
    /// of a kernel cannot change how that rounds.
    pub steady_rounding: bool,
    /// A copy of a kernel that is given constant ids and made-up 64-bit addresses computes the same bits, but
    /// for any rounding that is not steady.
    pub stencils: bool,
}

/// Faults and habits that the OpenCL layer works around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quirks {
    /// It is not thread-safe, even between contexts.
    pub single_threaded: bool,
    /// Build logs can be wrong when several threads build at once.
    pub mixes_build_logs: bool,
    /// No event completes before the earlier commands of every queue, though `clFinish` is on time.
    pub late_events: bool,
    /// It launches larger work-groups than it reports for a kernel.
    pub understates_work_groups: bool,
    /// It aborts if one kernel runs at once at two sizes that it compiled separately.
    pub shares_kernel_variants: bool,
    /// If it cannot load such a variant, only that launch's own event says so.
    pub hides_failed_launches: bool,
    /// An event costs it about as much as a command, and it is right without the ones that others are
    /// given in case they need them: one for each fill, and one for a write to wait for.
    pub slow_events: bool,
    /// `clFinish` returns at once if the queue has been flushed.
    pub early_finish: bool,
    /// A thread that waits for it goes to sleep at once, and takes longer to wake than a short command to run.
    pub sleeps_at_once: bool,
    /// To give a binary it compiles every kernel, used or not, which can take minutes. It has a disk
    /// cache of its own.
    pub slow_binaries: bool,
    /// It compiles a kernel each time that one is created.
    pub slow_kernel_creation: bool,
    /// It knows images and samplers only by their built-in names. Through a typedef, an image reads as
    /// garbage and a sampler crashes the launch.
    pub misses_image_typedefs: bool,
    /// It counts the thread that waits for a queue among its workers, and so lacks a core for any other queue.
    pub works_on_waiting_thread: bool,
    /// Its compiler vectorises across the work items of a group far better than along one item's loops.
    pub vectorises_items: bool,
}

impl Trust {
    const NONE: Self = Self {
        own_barriers: false,
        wrapped_barriers: false,
        copied_barriers: false,
        moved_pointers: false,
        waiting_groups: false,
        steady_rounding: false,
        stencils: false,
    };
    /// Everything that happens within one work-group.
    const WITHIN_GROUPS: Self = Self {
        own_barriers: true,
        wrapped_barriers: true,
        copied_barriers: true,
        moved_pointers: true,
        waiting_groups: false,
        steady_rounding: true,
        stencils: true,
    };
}

impl Quirks {
    const NONE: Self = Self {
        single_threaded: false,
        mixes_build_logs: false,
        late_events: false,
        understates_work_groups: false,
        shares_kernel_variants: false,
        hides_failed_launches: false,
        slow_events: false,
        early_finish: false,
        sleeps_at_once: false,
        slow_binaries: false,
        slow_kernel_creation: false,
        misses_image_typedefs: false,
        works_on_waiting_thread: false,
        vectorises_items: false,
    };
}

const NVIDIA: KnownDriver = KnownDriver {
    trust: Trust { waiting_groups: true, steady_rounding: false, ..Trust::WITHIN_GROUPS },
    quirks: Quirks {
        mixes_build_logs: true,
        late_events: true,
        understates_work_groups: true,
        slow_events: true,
        ..Quirks::NONE
    },
};

/// Versions 3.1 to 7.1 miscompile, or crash on, a kernel's barriers inside generated control flow.
const POCL_3_CPU: KnownDriver = KnownDriver {
    trust: Trust { wrapped_barriers: false, waiting_groups: true, ..Trust::WITHIN_GROUPS },
    quirks: Quirks {
        shares_kernel_variants: true,
        sleeps_at_once: true,
        slow_binaries: true,
        misses_image_typedefs: true,
        ..Quirks::NONE
    },
};

/// Version 7.1 also miscompiles a few plain copies of kernels with barriers. Those between are not tested.
const POCL_CPU: KnownDriver = KnownDriver {
    trust: Trust { copied_barriers: false, ..POCL_3_CPU.trust },
    quirks: Quirks { hides_failed_launches: true, ..POCL_3_CPU.quirks },
};

/// PoCL's drivers for GPUs and for remote devices.
const POCL_OTHER: KnownDriver = KnownDriver { trust: Trust::NONE, ..POCL_CPU };

const INTEL_CPU: KnownDriver = KnownDriver {
    trust: Trust::WITHIN_GROUPS,
    quirks: Quirks { works_on_waiting_thread: true, vectorises_items: true, ..Quirks::NONE },
};

const OCLGRIND: KnownDriver =
    KnownDriver { trust: Trust::WITHIN_GROUPS, quirks: Quirks { single_threaded: true, ..Quirks::NONE } };

/// Mesa's driver on its software device, llvmpipe.
const RUSTICL_CPU: KnownDriver = KnownDriver {
    trust: Trust::NONE,
    quirks: Quirks { early_finish: true, slow_kernel_creation: true, ..Quirks::NONE },
};

/// The same code on a real GPU, where it has not been tested.
const RUSTICL_OTHER: KnownDriver = KnownDriver { trust: Trust::NONE, ..RUSTICL_CPU };

/// A described device that names no platform. Its plans are only looked at, so they show what a
/// tested driver would get.
const DESCRIBED: KnownDriver = KnownDriver { trust: Trust::WITHIN_GROUPS, quirks: Quirks::NONE };

/// It gets each workaround that costs little and can do no harm.
const UNKNOWN: KnownDriver =
    KnownDriver { trust: Trust::NONE, quirks: Quirks { early_finish: true, ..Quirks::NONE } };

impl KnownDriver {
    /// The driver of a device, given its name and its platform's.
    pub fn of(platform: &str, name: &str, kind: DeviceKind) -> &'static Self {
        match (platform, kind) {
            ("NVIDIA CUDA", _) => &NVIDIA,
            // From version 4 on, the name starts with "cpu".
            ("Portable Computing Language", DeviceKind::Cpu) if name.starts_with("pthread") => &POCL_3_CPU,
            ("Portable Computing Language", DeviceKind::Cpu) => &POCL_CPU,
            ("Portable Computing Language", _) => &POCL_OTHER,
            ("Intel(R) OpenCL", DeviceKind::Cpu) => &INTEL_CPU,
            ("rusticl", DeviceKind::Cpu) => &RUSTICL_CPU,
            ("rusticl", _) => &RUSTICL_OTHER,
            ("Oclgrind", _) => &OCLGRIND,
            ("", _) => &DESCRIBED,
            _ => &UNKNOWN,
        }
    }
}
