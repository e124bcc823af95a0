//! Declares a `save` node.

use super::lowering::Lowering;
use crate::file::error::{At, Outcome};
use crate::file::snapshot;
use crate::file::syntax::{Node, Num, Target};
use crate::graph::{Expr, NodeOptions};
use crate::types::PathPattern;

impl Lowering<'_> {
    pub(super) fn snapshot(&mut self, node: &Node, target: &Target, options: &mut NodeOptions) -> Outcome {
        let buffer = self.handle(target).at("save")?;
        let path = node.path.as_deref().expect("a node's keys were checked");
        let (pattern, contents) = PathPattern::parse(path, &self.unit.text.beside("")).at("path")?;
        let number = |text: &str| self.term(&Num::Text(text.into())).map(Expr);
        let numbers = contents.into_iter().map(number).collect::<Outcome<_>>().at("path")?;
        let id = self.builder().save_as(buffer, pattern.clone(), numbers).at("path")?;
        self.built.nodes.push(self.origin(node));
        if let Some(name) = &node.name {
            self.builder().rename(id, name);
        }
        snapshot::mark(options, pattern.into());
        Ok(())
    }
}
