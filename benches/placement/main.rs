//! How short the default policy's schedules are, and how list scheduling scales.
//!
//! `cargo bench --bench placement [-- quality [SEED] | scale | FOLDER]`, where FOLDER holds DAG files.
//! Fails if a schedule is invalid or the default is ever worse than HEFT.

mod families;

use std::error::Error;
use std::time::Instant;

use clflow::file::dag::Dag;
use clflow::plan::policy::{Budget, Heft, Peft, Policy, Problem, Refine};
use fastrand::Rng;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => quality(&families::all(1)).and_then(|()| scale()),
        ["quality"] => quality(&families::all(1)),
        ["quality", seed] => quality(&families::all(seed.parse()?)),
        ["scale"] => scale(),
        [folder] => quality(&read_folder(folder)?),
        _ => Err("usage: placement [quality [SEED] | scale | FOLDER]".into()),
    }
}

fn read_folder(folder: &str) -> Outcome<Vec<(String, Problem)>> {
    let mut problems = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(|error| format!("{folder}: {error}"))? {
        let path = entry?.path();
        if let (Some(name), Some(true)) = (path.file_stem(), path.extension().map(|end| end == "json")) {
            let dag = Dag::load(&path).map_err(|error| error.to_string())?;
            problems.push((name.to_string_lossy().into_owned(), dag.problem().clone()));
        }
    }
    problems.sort_by(|a, b| a.0.cmp(&b.0));
    if problems.is_empty() { Err(format!("{folder} has no .json files").into()) } else { Ok(problems) }
}

/// The makespan of a checked schedule, and the seconds that finding it took.
fn measure(policy: &dyn Policy, problem: &Problem, budget: Budget) -> Outcome<(f64, f64)> {
    let began = Instant::now();
    let schedule = policy.schedule(problem, budget);
    let seconds = began.elapsed().as_secs_f64();
    schedule.check(problem)?;
    Ok((schedule.makespan(), seconds))
}

fn quality(problems: &[(String, Problem)]) -> Outcome {
    let row = |name: &str, ratios: [f64; 5], seconds: f64| {
        println!("{name:46}{}{seconds:9.3}", ratios.map(|ratio| format!("{ratio:9.3}")).concat());
    };
    let headings = ["peft", "no search", "10 ms", "default", "bound", "seconds"];
    println!("{:46}{}", "makespan / HEFT's", headings.map(|heading| format!("{heading:>9}")).concat());
    let (mut logs, mut slowest) = ([0.0; 5], 0f64);
    for (name, problem) in problems {
        let (heft, _) = measure(&Heft, problem, Budget::NONE)?;
        let (default, seconds) = measure(&Refine, problem, Budget::DEFAULT)?;
        if default > heft {
            return Err(format!("{name}: the default takes {default}, but HEFT only {heft}").into());
        }
        let makespans = [
            measure(&Peft, problem, Budget::NONE)?.0,
            measure(&Refine, problem, Budget::NONE)?.0,
            measure(&Refine, problem, Budget::from_micros(10_000.0))?.0,
            default,
            problem.lower_bound(),
        ];
        let ratios = makespans.map(|makespan| makespan / heft);
        logs.iter_mut().zip(ratios).for_each(|(log, ratio)| *log += ratio.ln());
        slowest = slowest.max(seconds);
        row(name, ratios, seconds);
    }
    row("geometric mean, and the longest time", logs.map(|log| (log / problems.len() as f64).exp()), slowest);
    Ok(())
}

fn scale() -> Outcome {
    println!("{:30}{:>12}{:>12}{:>12}", "seconds, best of 3", "heft", "no search", "default");
    let sizes = [(10_000, 4), (100_000, 4), (1_000_000, 4), (100_000, 512)];
    for shape in ["chain", "layers", "two-layers", "independent"] {
        for (tasks, processors) in sizes {
            let width = match shape {
                "chain" => 1,
                "layers" => 100,
                "two-layers" => tasks / 2,
                _ => 2 * tasks,
            };
            let random = &mut Rng::with_seed(1);
            let graph = families::layered(tasks, width, 3, random);
            let problem = graph.on(&[vec![1.0; processors]], 0.5, 1.0, random);
            print!("{:30}", format!("{shape}-n{tasks}-p{processors}"));
            let runs: [(&dyn Policy, _); 3] =
                [(&Heft, Budget::NONE), (&Refine, Budget::NONE), (&Refine, Budget::DEFAULT)];
            for (policy, budget) in runs {
                let least =
                    |least: f64, _| measure(policy, &problem, budget).map(|(_, seconds)| least.min(seconds));
                print!("{:12.4}", (0..3).try_fold(f64::INFINITY, least)?);
            }
            println!();
        }
    }
    Ok(())
}
