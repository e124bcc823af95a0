//! What a plan is made for: the devices, what their drivers have said, and what runs have shown.

pub(crate) mod builds;
mod description;
pub(crate) mod eligible;
pub(crate) mod learned;
mod relay;

pub use description::{Connection, DeviceDescription, Machine, MachineError, Speed};
pub(crate) use relay::serving_holder;
