//! Redoing only what has changed, and looking at any buffer.

use super::background::Amount;
use super::{Pipeline, Result, Stats};
use crate::graph::{Buffer, BufferId};
use crate::types::Storable;

/// Trying things out.
impl Pipeline {
    /// Leaves in the buffers what [`run`](Self::run) would, but runs only the nodes that depend on a buffer
    /// that was set, or a param that has changed, since the last run.
    ///
    /// ```
    /// # use clflow::{Graph, Runtime};
    /// let mut graph = Graph::new();
    /// let gain = graph.param("gain", 2u32);
    /// let (t, y) = (graph.buffer::<u32>("t", [1]), graph.output::<u32>("y", [1]));
    /// graph.host("slow", t.overwrite(), |t| Ok(t[0] = 7));
    /// graph.host("scale", (t.read(), gain, y.overwrite()), |(t, gain, y)| Ok(y[0] = t[0] * gain));
    ///
    /// let mut pipeline = Runtime::new()?.compile(&graph)?;
    /// pipeline.run()?;
    /// pipeline.set_param(gain, 3)?;
    /// pipeline.update()?; // calls only `scale`
    /// assert_eq!(pipeline.get(y)?, [21]);
    /// assert_eq!(pipeline.inspect(t)?, [7]);
    /// # Ok::<(), clflow::Error>(())
    /// ```
    ///
    /// Nodes that read carried state always run, and so do host nodes that write a buffer and name something with
    /// [`uses`](crate::graph::NodeBuilder::uses). A loop or branch runs whole or not at all. The callbacks of
    /// the nodes that do not run are told `skipped`. With no good run to start from, it runs everything.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn update(&mut self) -> Result<Stats> {
        self.run_now(Amount::Changes)
    }

    /// A copy of what any buffer, image or tile holds, whether or not it is an output.
    ///
    /// A temporary that the plan does not keep is computed again, aside, from the buffers that it does keep
    /// and the params of the last run. In a cluster every rank must call this.
    ///
    /// # Errors
    /// As [`get`](Self::get), and if such a temporary came from contents that have since been replaced.
    pub fn inspect<T: Storable>(&mut self, buffer: Buffer<T>) -> Result<Vec<T>> {
        self.resolve(buffer)?;
        self.inspect_bytes(buffer.id()).map(|bytes| bytemuck::pod_collect_to_vec(&bytes))
    }

    /// As [`inspect`](Self::inspect), as native bytes.
    ///
    /// # Errors
    /// As [`inspect`](Self::inspect).
    pub fn inspect_bytes(&mut self, buffer: BufferId) -> Result<Vec<u8>> {
        self.full_shape(buffer)?;
        let buffer = self.resolve_any(buffer)?;
        if let Some(waiting) = self.sizes.as_ref().and_then(|sizes| sizes.waiting(buffer)) {
            return Ok(waiting.bytes().to_vec());
        }
        self.try_settled()?.inspect(buffer)
    }
}
