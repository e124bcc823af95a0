//! Reads a graph as plain data, with its counted loops written out and its expressions computed.
//!
//! The loader does all the interpreting: the graph is saved as JSON, edited, and opened again.

use std::fs;
use std::path::Path;

use clflow::file::{self, Loader};
use clflow::{Graph, Runtime};
use serde_json::{Value, json};

use crate::application::{self, Contents, Result};

const BODIES: [&str; 4] = ["nodes", "body", "else", "group"];
/// The buffer whose starting contents are the values of the expressions.
const VALUES: &str = "values of expressions";

pub struct Flat {
    /// A graph file. Where a node has a string for a number, it now has the number.
    pub file: Value,
    /// What buffers start as, unless that is zeros.
    pub starting: Contents,
}

pub fn flatten(graph: &Graph) -> Result<Flat> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("graph.json");
    let mut file = save(graph, &path)?;
    unroll(&mut file);
    let mut file = save(&open(&file, &path)?, &path)?;

    let params = file.get("params").cloned().unwrap_or(json!({}));
    let buffers = file["buffers"].clone();
    let mut expressions = Vec::new();
    find_expressions(&mut file, &buffers, &mut expressions);

    // A graph with no nodes, whose outputs are what its buffers start as.
    let mut outputs = json!({ VALUES: { "type": "f64", "shape": [expressions.len()], "data": expressions } });
    for (name, buffer) in buffers.as_object().into_iter().flatten() {
        if ["load", "data", "fill"].iter().any(|key| buffer.get(key).is_some()) {
            outputs[name] = buffer.clone();
        }
    }
    for buffer in outputs.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        buffer["output"] = true.into();
    }
    let graph = open(&json!({ "params": params, "buffers": outputs }), &path)?;
    let pipeline = Runtime::builder().threads(1).build()?.compile(&graph)?;
    let mut starting = application::outputs(&pipeline, &graph)?;
    let values: Vec<f64> = bytemuck::pod_collect_to_vec(&starting.remove(VALUES).unwrap_or_default());
    for (expression, value) in expressions.into_iter().zip(values) {
        *expression = value.into();
    }
    Ok(Flat { file, starting })
}

fn save(graph: &Graph, path: &Path) -> Result<Value> {
    file::save(graph, path)?;
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn open(file: &Value, path: &Path) -> Result<Graph> {
    fs::write(path, file.to_string())?;
    // SAFETY: none of these graphs' kernels is run.
    Ok(unsafe { Loader::new().open(path) }?.into_graph())
}

fn unroll(node: &mut Value) {
    if node.get("repeat").is_some() {
        node["unroll"] = true.into();
    }
    for key in BODIES {
        node.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(unroll);
    }
}

/// Sizes are saved as numbers, so only arguments, fills and the limits of loops can be expressions.
fn find_expressions<'v>(value: &'v mut Value, buffers: &Value, found: &mut Vec<&'v mut Value>) {
    if value.as_str().is_some_and(|text| buffers.get(text).is_none()) {
        return found.push(value);
    }
    let may_hold_one = |key: &str| {
        let is_type = clflow::ElementType::ALL.iter().any(|ty| ty.name() == key);
        is_type || BODIES.contains(&key) || ["args", "fill", "value", "max"].contains(&key)
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| find_expressions(item, buffers, found)),
        Value::Object(entries) => {
            for (_, entry) in entries.iter_mut().filter(|(key, _)| may_hold_one(key)) {
                find_expressions(entry, buffers, found);
            }
        }
        _ => {}
    }
}
