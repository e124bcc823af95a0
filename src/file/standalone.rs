//! Reads a graph file's expressions for a graph that is declared in code, as a binding for C must.

use super::error::{Fault, Outcome, fail, unknown};
use super::expr::{self, Meanings};
use crate::graph::{BufferId, Condition, Dims, Expr, Graph, Term};
use crate::types::ParseError;

/// Expressions as text. A name is that of a param, a shape name or a loop's counter, whichever was
/// declared last.
///
/// ```
/// let mut graph = clflow::Graph::new();
/// let gain = graph.param("gain", 2.0);
/// assert_eq!(graph.parse_expression("gain * (1 + 2)")?, gain * 3);
/// # Ok::<(), clflow::ParseError>(())
/// ```
impl Graph {
    /// Reads an expression as a graph file writes it.
    ///
    /// # Errors
    /// If it is malformed, or has a name that is not declared.
    pub fn parse_expression(&self, text: &str) -> Result<Expr, ParseError> {
        expr::parse(text, self).map(Expr).map_err(|fault| refusal(text, fault))
    }

    /// Reads an expression, or the name of a buffer for its first element.
    ///
    /// # Errors
    /// As [`parse_expression`](Self::parse_expression).
    pub fn parse_condition(&self, text: &str) -> Result<Condition, ParseError> {
        match expr::lone_name(text).and_then(|name| self.buffer_info(name).ok()) {
            Some(flag) => Ok(flag.id().into()),
            None => self.parse_expression(text).map(Condition::from),
        }
    }

    /// Reads sizes with commas between them, such as `h / 2, w, 3`.
    ///
    /// # Errors
    /// As [`parse_expression`](Self::parse_expression).
    pub fn parse_dims(&self, text: &str) -> Result<Dims, ParseError> {
        let extents = expr::split_list(text).into_iter().map(|extent| self.parse_expression(extent));
        Ok(extents.collect::<Result<Vec<_>, _>>()?.into())
    }

    /// As [`parse_dims`](Self::parse_dims), but an axis that is only a new name declares that
    /// [shape name](Self::size).
    ///
    /// # Errors
    /// As [`parse_expression`](Self::parse_expression).
    pub fn parse_input_shape(&mut self, text: &str) -> Result<Dims, ParseError> {
        for name in expr::split_list(text).into_iter().filter_map(expr::lone_name) {
            if self.value(name).is_err() {
                self.size(name);
            }
        }
        self.parse_dims(text)
    }
}

impl Meanings for Graph {
    fn value(&self, name: &str) -> Outcome<Term> {
        let data = self.declared();
        match data.params.iter().rposition(|param| param.name == name) {
            Some(index) => {
                Ok(Term::Param { graph: data.identity ^ data.params[index].stamp, index: index as u32 })
            }
            None if self.buffer_info(name).is_ok() => {
                fail(format!("`{name}` is a buffer; its first element is `value({name})`"))
            }
            None => Err(unknown("param, shape name or counter", name, data.params.iter().map(|it| &it.name))),
        }
    }

    fn extent(&self, buffer: &str, _: usize, _: Option<usize>) -> Outcome<usize> {
        fail(format!("only a graph file has `extent`; use the numbers or names in the shape of `{buffer}`"))
    }

    fn source(&self, buffer: &str) -> Outcome<BufferId> {
        self.buffer_info(buffer).map(|info| info.id()).map_err(|error| error.to_string().into())
    }
}

fn refusal(text: &str, fault: Fault) -> ParseError {
    ParseError::new(text, fault.into_message())
}

#[cfg(test)]
mod tests {
    use crate::{Graph, dims};

    #[test]
    fn only_an_inputs_shape_declares_names_and_only_outer_commas_divide_it() {
        let mut graph = Graph::new();
        assert!(graph.parse_dims("h, w").unwrap_err().to_string().contains("named `h`"));
        let shape = graph.parse_input_shape("h, min(h, 8), `a,b`").unwrap();
        let h = graph.size("h");
        assert_eq!(shape, dims![h, h.min(8), graph.size("a,b")]);
        assert!(graph.parse_input_shape("2 * w").is_err() && graph.parse_dims("h,").is_err());
    }
}
