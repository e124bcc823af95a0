//! `--mpi`: has the processes of one `mpirun` stop together, with one message and one status.

use crate::file::Loader;
use crate::run::{Cluster, RuntimeBuilder};

use crate::command::failure::{Failure, Outcome};

/// The processes that run the command; without `--mpi`, only this one.
pub struct Ranks(Option<Cluster>);

impl Ranks {
    pub fn join(mpi: bool) -> Outcome<Self> {
        Ok(Self(mpi.then(Cluster::join).transpose()?.map(|cluster| cluster.share_outputs(false))))
    }

    /// Whether this one writes the files.
    pub fn is_first(&self) -> bool {
        self.0.as_ref().is_none_or(|cluster| cluster.rank() == 0)
    }

    /// The first rank alone holds the data files.
    pub fn loader(&self) -> Loader {
        if self.is_first() { Loader::new().defer_data() } else { Loader::new().shapes_only() }
    }

    pub fn runtime(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        self.0.iter().fold(builder, RuntimeBuilder::cluster)
    }

    /// Whether `own` holds on any rank.
    pub fn any(&self, own: bool) -> Outcome<bool> {
        let Some(cluster) = &self.0 else { return Ok(own) };
        Ok(cluster.gather(&own)?.contains(&true))
    }

    /// Does one part of the command, which fails on all ranks if it does on any.
    pub fn together<T>(&self, part: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let outcome = part();
        let Some(cluster) = &self.0 else { return outcome };
        let all = cluster.gather(&outcome.as_ref().err().cloned())?;
        let Some(failure) = Failure::among(&all) else { return outcome };
        // `mpirun` kills the rest once a rank has ended badly, so this cannot wait until MPI has ended.
        if self.is_first() {
            failure.report();
        }
        Err(failure.reported())
    }
}
