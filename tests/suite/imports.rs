//! No files import each other in a circle, so each can be read after those that it names.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

/// The names from a crate's root down to a module or an item.
type ItemPath = Vec<String>;

struct Import {
    path: ItemPath,
    /// A `pub use` only passes a name on, so its file does not depend on it.
    is_reexport: bool,
}

/// The imports of each file of one crate.
struct Crate(BTreeMap<ItemPath, Vec<Import>>);

impl Crate {
    fn read(folder: &str) -> Self {
        let mut found = Self(BTreeMap::new());
        found.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[]);
        found
    }

    fn add_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let mut module = parent.to_vec();
            if !matches!(name, "mod" | "lib" | "main") {
                module.push(name.to_owned());
            }
            if path.is_dir() {
                self.add_folder(&path, &module);
            } else if path.extension() == Some("rs".as_ref()) {
                self.add_file(module, &fs::read_to_string(&path).unwrap());
            }
        }
    }

    /// rustfmt starts each top-level `use` on a line of its own.
    fn add_file(&mut self, module: ItemPath, text: &str) {
        let mut imports = Vec::new();
        for (at, _) in text.match_indices("use ") {
            let before = text[..at].rsplit('\n').next().unwrap();
            let is_reexport = before == "pub " || before.starts_with("pub(") && before.ends_with(") ");
            if before.is_empty() || is_reexport {
                let tree = text[at + "use ".len()..].split(';').next().unwrap();
                imports.extend(
                    expand(tree).iter().map(|path| Import { path: absolute(&module, path), is_reexport }),
                );
            }
        }
        self.0.insert(module, imports);
    }

    /// The file that defines an item, through any re-exports. `None` if it is another crate's.
    fn home<'c>(&'c self, path: &[String]) -> Option<&'c ItemPath> {
        let (module, imports) = (0..=path.len()).rev().find_map(|len| self.0.get_key_value(&path[..len]))?;
        match &path[module.len()..] {
            [] => Some(module),
            [name] => match imports.iter().find(|import| import.path.last() == Some(name)) {
                Some(import) if import.path != path => self.home(&import.path),
                _ => Some(module),
            },
            _ => None,
        }
    }

    fn circles(&self) -> Vec<Vec<String>> {
        let mut graph = DiGraph::new();
        let vertices: BTreeMap<_, _> =
            self.0.keys().map(|module| (module, graph.add_node(module.join("/")))).collect();
        for (module, imports) in &self.0 {
            let used = imports.iter().filter(|import| !import.is_reexport);
            for home in used.filter_map(|import| self.home(&import.path)) {
                graph.add_edge(vertices[module], vertices[home], ());
            }
        }
        let circles = tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1);
        circles.map(|files| files.iter().map(|&file| graph[file].clone()).collect()).collect()
    }
}

/// Writes `a::{b, c::d}` out as `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    for piece in tree.split_inclusive(['{', ',', '}']) {
        let name = piece.trim_end_matches(['{', ',', '}']).split_whitespace().next().unwrap_or_default();
        if piece.ends_with('{') {
            prefixes.push(name);
        } else if !name.is_empty() {
            paths.push(prefixes.concat() + name);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

fn absolute(module: &[String], written: &str) -> ItemPath {
    let mut path = module.to_vec();
    for name in written.split("::") {
        match name {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            _ => path.push(name.to_owned()),
        }
    }
    path
}

#[test]
fn the_library_has_no_circles() {
    let folders = ["types", "graph", "opencl", "plan", "run", "file", "view", "command"];
    let is_checked = |file: &String| folders.iter().any(|folder| file.split('/').next() == Some(folder));
    let mut circles = Crate::read("src").circles();
    circles.retain(|files| files.iter().any(is_checked));
    assert!(circles.is_empty(), "{circles:?}");
}

#[test]
fn a_circle_is_found_through_a_reexport() {
    let mut sample = Crate(BTreeMap::new());
    sample.add_file(Vec::new(), "pub use a::A;\npub(crate) use b::{B, Other};");
    sample.add_file(vec!["a".into()], "use std::fmt;\nuse super::{\n    B,\n};");
    sample.add_file(vec!["b".into()], "use crate::A;");
    sample.add_file(vec!["c".into()], "use crate::{a, b::Other};");
    let mut circles = sample.circles();
    circles.iter_mut().for_each(|files| files.sort());
    assert_eq!(circles, [["a", "b"]]);
}

#[test]
fn each_part_of_the_planner_imports_only_those_declared_before_it() {
    let declarations = include_str!("../../src/plan/mod.rs").lines().filter(|line| !line.starts_with("//"));
    let order: Vec<_> =
        declarations.filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect();
    let rank = |module: &ItemPath| match &module[..] {
        [top, part, ..] if top == "plan" => order.iter().position(|name| name == part),
        _ => None,
    };
    let library = Crate::read("src");
    let mut checked = 0;
    for (module, imports) in library.0.iter().filter(|(module, _)| !module.contains(&"tests".into())) {
        let Some(own) = rank(module) else { continue };
        for home in imports.iter().filter_map(|import| library.home(&import.path)) {
            assert!(rank(home) <= Some(own), "{module:?} imports {home:?}, which comes later");
            checked += 1;
        }
    }
    assert!(checked > order.len());
}
