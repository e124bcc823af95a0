//! Refuses a launch whose computed size certainly takes its kernel out of bounds.
//!
//! Following a kernel takes far longer than launching it. Overruns come with large numbers, so a launch is
//! followed only if it has a number above those of each launch that has passed.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::call::Call;
use super::kernel::KernelReading;
use crate::graph::{Assignment, ComputedAxis, Declarations, Mistake, NodeId, Term};
use crate::plan::machine::builds::{Builds, Readings};
use crate::types::Number;

/// How many passed launches are remembered. One number needs only one, and each costs time to compare with.
const MOST_PASSED: usize = 8;

/// The sizes and scalars that buffers' values give a launch.
type Numbers = SmallVec<[f64; 4]>;

/// Starts empty, and reads each kernel when it is first needed.
#[derive(Default)]
pub(crate) struct OverrunChecks {
    programs: FxHashMap<u32, Readings>,
    nodes: FxHashMap<NodeId, NodeCheck>,
}

struct NodeCheck {
    reading: KernelReading,
    passed: Vec<Numbers>,
}

impl OverrunChecks {
    /// `values` has those of the `assigned` params, which suit the node in every other way.
    pub fn check(
        &mut self,
        data: &Declarations,
        builds: &Builds,
        node: NodeId,
        assigned: &[Assignment],
        values: &[Number],
    ) -> Result<(), Mistake> {
        let Some(launch) = data.node(node).launch().filter(|launch| !launch.computed.is_empty()) else {
            return Ok(());
        };
        let new = || {
            let source = &data.programs[launch.program as usize].source;
            let program = self.programs.entry(launch.program).or_insert_with(|| builds.readings(source));
            NodeCheck { reading: KernelReading::new(program, &launch.kernel), passed: Vec::new() }
        };
        self.nodes.entry(node).or_insert_with(new).check(data, node, assigned, values)
    }
}

impl NodeCheck {
    fn check(
        &mut self,
        data: &Declarations,
        node: NodeId,
        assigned: &[Assignment],
        values: &[Number],
    ) -> Result<(), Mistake> {
        let numbers: Numbers = assigned.iter().map(|each| values[each.param as usize].to_f64()).collect();
        if self.passed.iter().any(|passed| is_within(&numbers, passed)) {
            return Ok(());
        }
        let mut launch = data.node(node).launch().expect("only kernels are checked").clone();
        ComputedAxis::fill_in(
            &std::mem::take(&mut launch.computed),
            &mut launch.global,
            &launch.local,
            values,
        )?;
        if launch.work_items() == 0 {
            return Ok(());
        }
        for term in launch.terms_mut() {
            if let Term::Param { index, .. } = *term
                && assigned.iter().any(|each| each.param == index)
            {
                *term = Term::Number(values[index as usize]);
            }
        }
        let declared = data.accesses(node);
        let accesses = &mut declared.to_vec();
        self.reading.check_afresh(&Call { data, launch: &mut launch, declared, accesses })?;

        self.passed.retain(|passed| !is_within(passed, &numbers));
        self.passed.truncate(MOST_PASSED - 1);
        self.passed.insert(0, numbers);
        Ok(())
    }
}

/// Whether each number lies between 0 and its counterpart.
fn is_within(numbers: &Numbers, bounds: &Numbers) -> bool {
    numbers.iter().zip(bounds).all(|(number, &bound)| (bound.min(0.0)..=bound.max(0.0)).contains(number))
}
