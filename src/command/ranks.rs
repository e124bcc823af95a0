//! `--mpi`: has the processes of one `mpirun` stop together, with one message and one status.

use crate::file::Loader;
use crate::run::{Cluster, RuntimeBuilder};

use crate::command::failure::{Failure, Outcome};
use crate::command::watch::Watch;

/// The processes that run the command; without `--mpi`, only this one.
pub struct Ranks<'w> {
    cluster: Option<Cluster>,
    watch: &'w Watch,
}

impl<'w> Ranks<'w> {
    pub fn join(mpi: bool, watch: &'w Watch) -> Outcome<Self> {
        let cluster = mpi.then(Cluster::join).transpose()?;
        Ok(Self { cluster: cluster.map(|cluster| cluster.share_outputs(false)), watch })
    }

    /// Whether this one writes the files.
    pub fn is_first(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.rank() == 0)
    }

    /// The first rank alone holds the data files.
    pub fn loader(&self) -> Loader {
        if self.is_first() { Loader::new().defer_data() } else { Loader::new().shapes_only() }
    }

    pub fn runtime(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        self.cluster.iter().fold(builder, RuntimeBuilder::cluster)
    }

    /// Whether `own` holds on any rank.
    pub fn any(&self, own: bool) -> Outcome<bool> {
        let Some(cluster) = &self.cluster else { return Ok(own) };
        Ok(cluster.gather(&own)?.contains(&true))
    }

    /// Does one part of the command, which fails on all ranks if it does on any.
    pub fn together<T>(&self, part: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let outcome = part();
        let Some(cluster) = &self.cluster else { return outcome };
        let all = cluster.gather(&outcome.as_ref().err().cloned())?;
        let Some(failure) = Failure::among(&all) else { return outcome };
        // `mpirun` signals the rest once a rank has ended badly, so this cannot wait until MPI has ended.
        self.watch.settle(failure.status());
        if self.is_first() {
            failure.report();
        }
        Err(failure.reported())
    }
}
