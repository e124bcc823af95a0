//! Shows plans and profiles.

use clflow::plan::Timeline;
use clflow::view;
use pyo3::prelude::*;

use crate::error;

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Plan(pub clflow::Plan);

#[pymethods]
impl Plan {
    fn text(&self, py: Python<'_>) -> String {
        py.detach(|| view::plan_text(&self.0))
    }

    fn json(&self, py: Python<'_>) -> String {
        py.detach(|| view::plan_json(&self.0))
    }

    fn dot(&self, py: Python<'_>, schedule: bool) -> String {
        py.detach(|| if schedule { view::schedule_dot(&self.0) } else { view::graph_dot(&self.0) })
    }

    fn why(&self, first: &str, second: &str) -> PyResult<String> {
        view::why(&self.0, first, second).map_err(error::graph)
    }

    fn generated_source(&self) -> Option<&str> {
        self.0.generated_source()
    }
}

pub enum Record {
    Pipeline(Box<clflow::plan::Profile>),
    Stream(Box<Timeline>),
}

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Profile(pub Record);

#[pymethods]
impl Profile {
    fn report(&self, py: Python<'_>) -> String {
        py.detach(|| match &self.0 {
            Record::Pipeline(profile) => view::report(&**profile),
            Record::Stream(timeline) => view::report(&**timeline),
        })
    }

    fn trace(&self, py: Python<'_>) -> String {
        py.detach(|| match &self.0 {
            Record::Pipeline(profile) => view::trace(&**profile),
            Record::Stream(timeline) => view::trace(&**timeline),
        })
    }

    /// A stream has no graph, so only its schedule is drawn.
    fn dot(&self, py: Python<'_>, schedule: bool) -> String {
        py.detach(|| match &self.0 {
            Record::Pipeline(profile) if schedule => view::measured_schedule_dot(&**profile),
            Record::Pipeline(profile) => view::measured_graph_dot(profile),
            Record::Stream(timeline) => view::measured_schedule_dot(&**timeline),
        })
    }
}
