//! Both ends of a stream of frames, for a Python generator to drive.

use std::sync::Arc;

use clflow::run::{Canceller, Feed, Finished, Results, Stats};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Lent;
use crate::error;
use crate::loan::{Lender, Loan};
use crate::pipeline::Pipeline;
use crate::values::{self, Failure, Named, Names, Shapes};

/// Its fields borrow from the loan, which is therefore the last to be dropped.
struct Flow {
    /// The frame that was taken last, whose memory the caller may be viewing.
    last: Option<Finished<'static>>,
    /// `None` once no more frames will come.
    feed: Option<Feed<'static>>,
    results: Results<'static>,
    shapes: Shapes,
    _loan: Loan<clflow::Pipeline>,
}

impl Flow {
    fn open(mut loan: Loan<clflow::Pipeline>, depth: usize) -> clflow::Result<Self> {
        let shapes = loan.plan().graph().buffers().map(|it| (it.id(), it.shape().to_vec())).collect();
        let pipeline = &raw mut *loan;
        // SAFETY: the pipeline is on the heap, and stays lent until both ends have been dropped.
        let (feed, results) = unsafe { &mut *pipeline }.frames(depth)?;
        Ok(Self { last: None, shapes, feed: Some(feed), results, _loan: loan })
    }

    fn take(&mut self, names: &Names) -> clflow::Result<Option<(Vec<Lent>, Stats)>> {
        self.last = None;
        let Some(frame) = self.results.next().transpose()? else { return Ok(None) };
        let frame = self.last.insert(frame);
        let read = |(_, output): &(String, Named)| {
            let bytes = frame.get_bytes(output.id)?;
            Ok(Lent::readable(
                output.ty,
                values::used_shape(output.ty, &self.shapes[&output.id], bytes),
                bytes,
            ))
        };
        Ok(Some((names.outputs.iter().map(read).collect::<clflow::Result<_>>()?, frame.stats().clone())))
    }
}

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Frames {
    lender: Lender<Flow, Canceller>,
    names: Arc<Names>,
    /// The shape names that the first frame gave.
    sizes: Vec<(String, usize)>,
    stats: Arc<Mutex<Option<Stats>>>,
}

impl Frames {
    pub fn open(pipeline: &Pipeline, depth: usize, first: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (loan, values, _) = pipeline.begin(first)?;
        let sizes = values.sizes().map(|(name, value)| (name.to_owned(), value)).collect();
        let (loan, sized) = pipeline.lender.work(first.py(), loan, false, move |pipeline| {
            values.apply_shapes(pipeline).and_then(|()| pipeline.follow_inputs())
        })?;
        sized.map_err(error::run)?;
        let flow = crate::waiting::briefly(first.py(), || Flow::open(loan, depth))?.map_err(error::run)?;
        let lender = Lender::new(flow, pipeline.lender.remote()?.clone());
        Ok(Self { lender, names: pipeline.names.clone(), sizes, stats: pipeline.stats.clone() })
    }
}

#[pymethods]
impl Frames {
    /// Returns false, and sends nothing, if the frame needs other sizes. There must be room for it.
    fn send(&self, values: &Bound<'_, PyDict>) -> PyResult<bool> {
        let py = values.py();
        let values = self.names.values(values)?;
        let flow = self.lender.borrow(py)?;
        let has_sizes = values.sizes().all(|(name, value)| self.sizes.contains(&(name.to_owned(), value)));
        if !(has_sizes && values.arrays_fit(&flow.shapes)) {
            return Ok(false);
        }
        let (_, sent) = self.lender.work(py, flow, true, move |flow| {
            let feed = flow.feed.as_ref().ok_or(clflow::Error::Cancelled)?;
            let mut frame = feed.frame();
            values.apply_to_frame(&flow.shapes, &mut frame)?;
            match feed.send(frame) {
                // An earlier frame has failed, and taking it will say why.
                Err(clflow::Error::Cancelled) => Ok(()),
                sent => sent.map_err(Failure::from),
            }
        })?;
        Ok(sent.map(|()| true)?)
    }

    /// No more frames will be sent.
    fn end(&self, py: Python<'_>) -> PyResult<()> {
        self.lender.borrow(py)?.feed = None;
        Ok(())
    }

    /// The outputs of the oldest frame, or `None` after the last.
    fn take<'py>(&self, py: Python<'py>, copy: bool) -> PyResult<Option<Bound<'py, PyDict>>> {
        let names = self.names.clone();
        let (_flow, taken) =
            self.lender.work(py, self.lender.borrow(py)?, false, move |it| it.take(&names))?;
        let Some((contents, stats)) = taken.map_err(error::run)? else { return Ok(None) };
        *self.stats.lock() = Some(stats);
        values::results(py, &self.names.outputs, &contents, copy).map(Some)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        // At exit they have been cancelled, and waited for as long as they will be.
        if crate::process::is_exiting() { Ok(()) } else { self.lender.close(py) }
    }
}
