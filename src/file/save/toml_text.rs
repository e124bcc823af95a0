//! Lays a file out as people write TOML: a line for each buffer, and a block for each node.

use std::fmt::Write;

use toml::{Table, Value};

use crate::file::syntax::{File, Node};

pub(super) fn print(file: &File) -> Result<String, toml::ser::Error> {
    let mut text = String::from("version = 1\n");
    let sections = [
        ("params", Table::try_from(&file.params)?),
        ("buffers", Table::try_from(&file.buffers)?),
        ("images", Table::try_from(&file.images)?),
        ("samplers", Table::try_from(&file.samplers)?),
    ];
    for (name, table) in sections.iter().filter(|(_, table)| !table.is_empty()) {
        block(&mut text, &format!("[{name}]"), table);
    }
    for (name, program) in file.programs.iter() {
        block(&mut text, &format!("[programs.{}]", key(name)), &Table::try_from(program)?);
    }
    for each in &file.nodes {
        node(&mut text, "nodes", Table::try_from(each)?);
    }
    Ok(text)
}

fn node(text: &mut String, list: &str, mut table: Table) {
    let has_nodes = |value: &Value| value.as_array().is_some_and(|nodes| !nodes.is_empty());
    let inside =
        Node::BODIES.map(|name| (name, table.get(name).is_some_and(has_nodes).then(|| table.remove(name))));
    block(text, &format!("[[{list}]]"), &table);
    for (name, nodes) in inside {
        let Some(Some(Value::Array(nodes))) = nodes else { continue };
        for each in nodes {
            if let Value::Table(each) = each {
                node(text, &format!("{list}.{name}"), each);
            }
        }
    }
}

fn block(text: &mut String, header: &str, table: &Table) {
    // Writing to a string cannot fail.
    let _ = writeln!(text, "\n{header}");
    for (name, value) in table {
        let _ = writeln!(text, "{} = {value}", key(name));
    }
}

/// `name`, quoted if TOML needs that.
fn key(name: &str) -> String {
    let line = Table::from_iter([(name.to_owned(), Value::Integer(0))]).to_string();
    line.trim_end().trim_end_matches(" = 0").to_owned()
}
