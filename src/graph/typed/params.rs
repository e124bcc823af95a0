//! Declares params and programs.

use crate::graph::{Graph, GraphError, Mistake, Param, ParamKind, Program, Subject};
use crate::types::{Element, Source, did_you_mean};

impl Graph {
    /// Declares a param that starts as `value`.
    pub fn param<T: Element>(&mut self, name: &str, value: T) -> Param<T> {
        self.builder().param(name, value.into(), ParamKind::Free)
    }

    /// Looks a param up by name, as after loading a graph file.
    ///
    /// # Errors
    /// If there is none.
    pub fn find_param<T: Element>(&self, name: &str) -> Result<Param<T>, GraphError> {
        let data = self.declared();
        let params = || (0..).zip(&data.params).filter(|(_, param)| param.kind != ParamKind::Index);
        match params().find(|(_, param)| param.name == name) {
            Some((index, found)) => Ok(Param::new(data.identity ^ found.stamp, index)),
            None => {
                let hint = did_you_mean(name, params().map(|(_, param)| &param.name));
                Err(self.error(Subject::Graph, Mistake::Unknown { what: "param", name: name.into(), hint }))
            }
        }
    }

    /// Declares an OpenCL C program. It is built when the graph is compiled.
    ///
    /// # Safety
    ///
    /// Kernels are native code, and on a CPU device they run in this process. Every kernel of this
    /// program that the graph launches must stay within its buffers and keep to the accesses that
    /// its node declares.
    pub unsafe fn program(&mut self, name: &str, source: impl Into<Source>) -> Program {
        self.builder().program(name, source.into())
    }
}
