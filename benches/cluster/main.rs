//! Two ranks against one, with one core each, and the predicted scaling to many machines.
//!
//! `cargo bench --features mpi --bench cluster [-- measure [WORKLOAD] | predict]`

mod measure;
mod predict;
mod workloads;

fn main() -> clflow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["rank", workload] => return measure::rank(workload),
        ["measure", workload] => measure::compare(&[workload]),
        ["measure"] => measure::compare(&measure::WORKLOADS),
        ["predict"] => predict::all()?,
        [] => {
            measure::compare(&measure::WORKLOADS);
            predict::all()?;
        }
        _ => panic!("expected `measure`, perhaps with a workload such as `heat:4096:50`, or `predict`"),
    }
    Ok(())
}
