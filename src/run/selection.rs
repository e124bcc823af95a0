//! Which devices a runtime uses.

use std::str::FromStr;

use crate::opencl::{self, Context};
use crate::types::{DeviceKind, ParseError};

/// A choice of devices. Parses from `all`, `gpu`, `cpu` and lists of indices such as `0,2`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Devices {
    /// Every device of every platform.
    #[default]
    All,
    /// Those of one kind.
    Kind(DeviceKind),
    /// These of [`opencl::devices`], in this order.
    Indices(Vec<usize>),
    /// Those of a context that the caller has made.
    Context(Context),
}

impl Devices {
    pub(super) fn open(&self) -> opencl::Result<Context> {
        match self {
            Self::All => Context::all(),
            Self::Kind(kind) => Context::from_kinds(&[*kind]),
            Self::Context(context) => Ok(context.clone()),
            Self::Indices(indices) => {
                let all = opencl::devices()?;
                let missing = |index| opencl::Error::NoDevice {
                    wanted: format!("device {index}"),
                    found: all
                        .iter()
                        .enumerate()
                        .map(|(index, device)| format!("{index}: {}", device.name()))
                        .collect(),
                };
                let chosen =
                    indices.iter().map(|&index| all.get(index).cloned().ok_or_else(|| missing(index)));
                Context::from_devices(&chosen.collect::<Result<Vec<_>, _>>()?)
            }
        }
    }
}

impl From<DeviceKind> for Devices {
    fn from(kind: DeviceKind) -> Self {
        Self::Kind(kind)
    }
}

impl From<Context> for Devices {
    fn from(context: Context) -> Self {
        Self::Context(context)
    }
}

impl<const N: usize> From<[usize; N]> for Devices {
    fn from(indices: [usize; N]) -> Self {
        Self::Indices(indices.to_vec())
    }
}

impl FromStr for Devices {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_lowercase().as_str() {
            "all" => Ok(Self::All),
            "gpu" => Ok(DeviceKind::Gpu.into()),
            "cpu" => Ok(DeviceKind::Cpu.into()),
            list => (list.split(',').map(|index| index.trim().parse()).collect::<Result<_, _>>())
                .map(Self::Indices)
                .map_err(|_| {
                    let message =
                        format!("`{text}` is not `all`, `gpu`, `cpu` or a list of indices such as `0,2`");
                    ParseError::new(text, message)
                }),
        }
    }
}
