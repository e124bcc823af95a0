//! Reads the WfCommons project's workflow format, in the layouts of versions 1.4 and 1.5.
//!
//! Edges come from `parents` and `children`. Each carries the files that its parent writes and its child
//! reads. Files that no task writes are taken to be everywhere already.

use std::collections::HashMap;

use serde::Deserialize;

use super::error::Fault;
use super::names::Names;
use super::{Dag, Processor};
use crate::plan::policy::Problem;

#[derive(Deserialize)]
struct Document {
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    /// Version 1.4.
    tasks: Option<Vec<FlatTask>>,
    /// Version 1.5.
    specification: Option<Specification>,
    #[serde(default)]
    execution: Execution,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FlatTask {
    name: String,
    id: Option<String>,
    #[serde(alias = "runtime")]
    runtime_in_seconds: Option<f64>,
    #[serde(default)]
    parents: Vec<String>,
    #[serde(default)]
    children: Vec<String>,
    #[serde(default)]
    files: Vec<FlatFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FlatFile {
    name: String,
    #[serde(default)]
    path: String,
    size_in_bytes: f64,
    link: Direction,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Input,
    Output,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Task>,
    #[serde(default)]
    files: Vec<File>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    id: String,
    #[serde(default)]
    parents: Vec<String>,
    #[serde(default)]
    children: Vec<String>,
    #[serde(default)]
    input_files: Vec<String>,
    #[serde(default)]
    output_files: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    id: String,
    size_in_bytes: f64,
}

#[derive(Default, Deserialize)]
struct Execution {
    tasks: Vec<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    runtime_in_seconds: Option<f64>,
}

pub(super) fn parse(text: &str, processors: &[Processor]) -> Result<Dag, Fault> {
    let Workflow { tasks, specification, execution } = serde_json::from_str::<Document>(text)?.workflow;
    let (specification, execution) = match (specification, tasks) {
        (Some(specification), _) => (specification, execution),
        (None, Some(tasks)) => upgrade(tasks),
        (None, None) => {
            return Err(Fault::Content(
                "`workflow` has neither `specification` (WfFormat 1.5) nor `tasks` (WfFormat 1.4)".into(),
            ));
        }
    };
    let processor_names = Names::of_processors(processors.iter().map(|processor| &processor.name))?;
    let names = Names::new("task", specification.tasks.iter().map(|task| &task.id))?;
    let mut problem = machine(processors)?;
    for seconds in run_times(&specification.tasks, &execution.tasks, &names)? {
        problem.add_task(&processors.iter().map(|processor| seconds / processor.speed).collect::<Vec<_>>());
    }
    add_edges(&mut problem, &specification, &names)?;
    Ok(Dag { tasks: names.to_vec(), processors: processor_names.to_vec(), problem })
}

/// Rewrites version 1.4's layout as version 1.5's.
fn upgrade(flat: Vec<FlatTask>) -> (Specification, Execution) {
    // Most writers refer to tasks by name, but some repeat names and refer to ids.
    let by_name = Names::new("task", flat.iter().map(|task| &task.name)).is_ok_and(|names| {
        let mut references =
            flat.iter().flat_map(|task| task.parents.iter().chain(&task.children)).peekable();
        references.peek().is_none() || references.any(|name| names.contains(name))
    });
    let (mut tasks, mut runs, mut sizes) = (Vec::new(), Vec::new(), HashMap::new());
    for FlatTask { name, id, runtime_in_seconds, parents, children, files } in flat {
        let id = id.filter(|_| !by_name).unwrap_or(name);
        let [input_files, output_files] = [Direction::Input, Direction::Output].map(|link| {
            let linked = files.iter().filter(|file| file.link == link).map(|file| {
                let id = format!("{}{}", file.path, file.name);
                let size = sizes.entry(id.clone()).or_insert(file.size_in_bytes);
                if link == Direction::Output {
                    *size = file.size_in_bytes;
                }
                id
            });
            linked.collect()
        });
        runs.push(Run { id: id.clone(), runtime_in_seconds });
        tasks.push(Task { id, parents, children, input_files, output_files });
    }
    let mut files: Vec<_> = sizes.into_iter().map(|(id, size_in_bytes)| File { id, size_in_bytes }).collect();
    files.sort_by(|a, b| a.id.cmp(&b.id));
    (Specification { tasks, files }, Execution { tasks: runs })
}

/// A problem with these processors and no tasks.
fn machine(processors: &[Processor]) -> Result<Problem, Fault> {
    let mut problem = Problem::new(processors.len());
    for (from, Processor { name, speed, bandwidth, latency }) in processors.iter().enumerate() {
        if !(*speed > 0.0 && speed.is_finite() && *bandwidth > 0.0 && *latency >= 0.0 && latency.is_finite())
        {
            return Err(Fault::Content(format!(
                "processor `{name}` has speed {speed}, bandwidth {bandwidth} and latency {latency}; speed must \
                 be finite and above 0, bandwidth above 0, and latency finite and 0 or more"
            )));
        }
        for (to, other) in processors.iter().enumerate() {
            let both = (bandwidth.recip() + other.bandwidth.recip()).recip();
            problem.set_link(from, to, both, latency + other.latency);
        }
    }
    Ok(problem)
}

fn run_times(tasks: &[Task], runs: &[Run], names: &Names) -> Result<Vec<f64>, Fault> {
    Names::new("the execution of task", runs.iter().map(|run| &run.id))?;
    let mut times = vec![None; tasks.len()];
    for run in runs {
        times[names.find(&run.id, "`execution`")?] = run.runtime_in_seconds;
    }
    let checked = |(time, task): (Option<f64>, &Task)| {
        time.filter(|&time| time >= 0.0).ok_or_else(|| {
            Fault::Content(format!("task `{}` needs a `runtimeInSeconds` of 0 or more", task.id))
        })
    };
    times.into_iter().zip(tasks).map(checked).collect()
}

fn add_edges(problem: &mut Problem, specification: &Specification, names: &Names) -> Result<(), Fault> {
    let Specification { tasks, files } = specification;
    if let Some(File { id, size_in_bytes }) = files.iter().find(|file| file.size_in_bytes < 0.0) {
        return Err(Fault::Content(format!(
            "file `{id}` has {size_in_bytes} bytes; a size must be 0 or more"
        )));
    }
    let file_names = Names::new("file", files.iter().map(|file| &file.id))?;
    let resolve = |names: &Names, list: &[String], task: &Task| {
        let found = list.iter().map(|name| names.find(name, format_args!("task `{}`", task.id)));
        found.collect::<Result<Vec<_>, _>>().map(sorted_set)
    };
    let (mut parents, mut writers) = (vec![Vec::new(); tasks.len()], vec![Vec::new(); files.len()]);
    for (at, task) in tasks.iter().enumerate() {
        parents[at].extend(resolve(names, &task.parents, task)?);
        resolve(names, &task.children, task)?.into_iter().for_each(|child| parents[child].push(at));
        resolve(&file_names, &task.output_files, task)?.into_iter().for_each(|file| writers[file].push(at));
    }
    for (at, (task, parents)) in tasks.iter().zip(parents).enumerate() {
        let parents = sorted_set(parents);
        let mut data = vec![0.0; parents.len()];
        for file in resolve(&file_names, &task.input_files, task)? {
            // Going through the shorter list keeps both a wide join and a file that every task writes cheap.
            let shorter = if writers[file].len() < parents.len() { &writers[file] } else { &parents };
            for task in shorter {
                if let (Ok(parent), Ok(_)) = (parents.binary_search(task), writers[file].binary_search(task))
                {
                    data[parent] += files[file].size_in_bytes;
                }
            }
        }
        parents.into_iter().zip(data).for_each(|(parent, data)| problem.add_edge(parent, at, data));
    }
    Ok(())
}

fn sorted_set(mut indices: Vec<usize>) -> Vec<usize> {
    indices.sort_unstable();
    indices.dedup();
    indices
}
