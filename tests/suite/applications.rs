//! The applications of the benchmark, at a tiny size.

#[path = "../../benches/applications/application.rs"]
mod application;

use std::path::Path;

use clflow::Options;
use clflow::plan::FuseStencils;

use self::application::{Application, Result, Size, check_meaningful, check_same_bits, outputs, set_inputs};
use crate::support;

fn compare(application: &Application, stencils: FuseStencils) -> Result<()> {
    let context = support::context(1);
    let graph = application.open(Size::Tiny)?;
    let inputs = application.inputs(&graph, &context)?;
    let compile = |optimize| {
        let options = Options::new().optimize(optimize).fuse_stencils(stencils);
        support::builder(1).devices(context.clone()).options(options).build()?.compile(&graph)
    };
    let run = |pipeline: &mut _| {
        set_inputs(pipeline, &graph, &inputs)?;
        pipeline.run()?;
        outputs(pipeline, &graph)
    };
    let expected = run(&mut compile(false)?)?;
    check_meaningful(&graph, &expected)?;

    let mut optimized = compile(true)?;
    check_same_bits(&run(&mut optimized)?, &expected)?;
    optimized.tune()?;
    check_same_bits(&run(&mut optimized)?, &expected)
}

#[test]
fn the_optimiser_changes_no_bit_of_an_application() {
    compare_all_in("graphs", FuseStencils::Auto);
}

#[test]
fn fusing_changes_no_bit_of_a_stencil() {
    compare_all_in("stencils", FuseStencils::Always);
}

#[test]
fn the_stencils_that_stay_on_the_device_give_meaningful_samples() {
    compare_all_in("resident", FuseStencils::Never);
}

fn compare_all_in(name: &str, stencils: FuseStencils) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/applications").join(name);
    let applications = Application::all_in(&folder).unwrap();
    assert!(!applications.is_empty());
    for application in &applications {
        compare(application, stencils).unwrap_or_else(|error| panic!("{}: {error}", application.name));
    }
}
