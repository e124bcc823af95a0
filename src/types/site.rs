//! Where work runs and data lives.

use std::fmt;

/// A processor together with its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    /// The host of one machine. There is only host 0 unless the run spans several machines.
    Host(u16),
    /// An OpenCL device, by its index among those selected.
    Device(u16),
}

impl Site {
    /// The only host, or the first of several.
    pub const HOST: Self = Self::Host(0);

    /// The device's index; `None` for a host.
    #[inline]
    pub fn device(self) -> Option<usize> {
        match self {
            Self::Host(_) => None,
            Self::Device(index) => Some(index.into()),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(0) => f.write_str("host"),
            Self::Host(rank) => write!(f, "host {rank}"),
            Self::Device(index) => write!(f, "device {index}"),
        }
    }
}
