//! A limit on search that needs no clock.

/// How much a policy may search beyond its first answer, in units of work.
///
/// A unit is about a nanosecond of an optimised build. Work is counted, never timed, so a busy
/// machine gives the same schedule as an idle one. A budget is a ceiling: small problems use little of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Budget(u64);

impl Budget {
    /// No search: list scheduling only.
    pub const NONE: Self = Self(0);

    /// About half a second.
    pub const DEFAULT: Self = Self(500_000_000);

    /// The work that takes about this long. A negative number or NaN gives [`Budget::NONE`].
    pub fn from_micros(micros: f64) -> Self {
        Self((micros * 1e3) as u64)
    }

    /// The units of work allowed.
    pub fn units(self) -> u64 {
        self.0
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::DEFAULT
    }
}
