//! Reads the format that gives a cost for every task on every processor.

use serde::Deserialize;

use super::Dag;
use super::error::Fault;
use super::names::Names;
use crate::plan::policy::Problem;

#[derive(Deserialize)]
struct Instance {
    processors: Vec<String>,
    /// The diagonal is ignored, and may be null.
    bandwidth: Vec<Vec<Option<f64>>>,
    tasks: Vec<Task>,
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
#[serde(expecting = "a task with `name` and `cost`")]
struct Task {
    name: String,
    cost: Vec<f64>,
    #[serde(default)]
    priority: i32,
}

#[derive(Deserialize)]
#[serde(expecting = "an edge with `from`, `to` and `data`")]
struct Edge {
    from: String,
    to: String,
    data: f64,
}

pub(super) fn parse(text: &str) -> Result<Dag, Fault> {
    let Instance { processors, bandwidth, tasks, edges } = serde_json::from_str(text)?;
    Names::of_processors(&processors)?;
    let count = processors.len();
    if bandwidth.len() != count || bandwidth.iter().any(|row| row.len() != count) {
        return Err(Fault::Content(format!(
            "`bandwidth` must have one row and one column per processor: {count} x {count}"
        )));
    }
    let mut problem = Problem::new(count);
    for (from, row) in bandwidth.iter().enumerate() {
        for (to, bandwidth) in row.iter().enumerate() {
            problem.set_link(from, to, bandwidth.unwrap_or(f64::NAN), 0.0);
        }
    }
    let names = Names::new("task", tasks.iter().map(|task| &task.name))?;
    for Task { name, cost, priority } in &tasks {
        if cost.len() != count {
            let found = cost.len();
            return Err(Fault::Content(format!(
                "task `{name}` needs one cost per processor: {count}, not {found}"
            )));
        }
        let task = problem.add_task(cost);
        problem.set_priority(task, *priority);
    }
    for Edge { from, to, data } in &edges {
        let find = |name| names.find(name, format_args!("the edge from `{from}` to `{to}`"));
        problem.add_edge(find(from)?, find(to)?, *data);
    }
    Ok(Dag { tasks: names.to_vec(), processors, problem })
}
