//! `clflow devices`.

use crate::run::Devices;
use crate::{Error, Runtime, opencl};
use clap::Args;

use crate::command::failure::Outcome;
use crate::command::watch::Watch;

pub const MEASURING: &str = "measuring devices";

#[derive(Args)]
pub struct Arguments {
    /// Prints a machine file, as `--machine` takes. Devices are measured the first time
    #[arg(long)]
    json: bool,
    /// Measures the devices again
    #[arg(long)]
    recalibrate: bool,
    /// Lists only these
    #[arg(long, value_name = "all|gpu|cpu|0,2", default_value = "all")]
    devices: Devices,
}

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    let runtime = Runtime::builder().devices(arguments.devices.clone()).build()?;
    if arguments.recalibrate {
        watch.build(MEASURING, || Ok(runtime.recalibrate()?))?;
    }
    if arguments.json {
        let machine = watch.build(MEASURING, || Ok(runtime.calibrate()?))?;
        return crate::command::print(machine.to_json());
    }
    let (all, chosen) = (opencl::devices().map_err(Error::from)?, runtime.context()?.devices());
    let lines =
        all.iter().enumerate().filter(|(_, device)| chosen.contains(device)).map(|(index, device)| {
            let limits = device.capabilities();
            let features = [(limits.doubles, ", doubles"), (limits.images, ", images")];
            format!(
                "{index}: {} ({}, {}): {} compute units, {} MiB{}\n",
                device.name(),
                device.kind(),
                device.platform_name(),
                limits.compute_units,
                limits.memory >> 20,
                features.map(|(has, name)| if has { name } else { "" }).concat(),
            )
        });
    crate::command::print(lines.collect::<String>())
}
