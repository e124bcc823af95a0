//! Declares params and programs.

use crate::graph::{Expr, Graph, GraphError, Param, ParamKind, Program};
use crate::types::{Element, Source};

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
        self.param_info(name).map(|info| Param::new(info.param.graph, info.param.index))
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

    /// Defines a macro for a program, as `-D` does. Its value may follow [shape names](Self::size), and
    /// each new value then costs a build.
    pub fn define(&mut self, program: Program, name: &str, value: impl Into<Expr>) {
        self.builder().define(program, name, value.into());
    }
}
