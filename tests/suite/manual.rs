//! The manual's graph files and machine files work, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use clflow::Machine;

use crate::cli::Folder;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language).map(str::to_owned)).collect()
}

#[test]
fn the_tutorials_graph_file_runs() {
    let folder = Folder::new(&blocks("docs/tutorial.md", "toml")[0]);
    assert!(folder.expect(0, "run g.toml --set gain=3").out.contains("144"));
    folder.expect(0, "check g.toml --accesses");
}

#[test]
fn the_machine_file_in_concepts_loads() {
    assert!(
        !Machine::from_json(&blocks("docs/concepts.md", "json")[0]).unwrap().devices[0].capabilities.doubles
    );
}

#[test]
fn links_lead_to_files_and_headings() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = pages.filter(|path| path.extension() == Some("md".as_ref())).collect();
    for page in pages.into_iter().chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let slug = |line: &str| {
                line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").replace(['`', ','], "")
            };
            let found = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || found(), "{}: {link}", page.display());
        }
    }
}
