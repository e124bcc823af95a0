//! Checks the fields of records and complex numbers against the types that kernels' pointers are to.
//!
//! The compiler gives a struct's size, and the kernel's text its fields. Where the text does not settle
//! them, binding checks the size alone.

use rustc_hash::FxHashSet;

use crate::clc::layout;
use crate::graph::{Argument, Declarations, Launch, Mistake, NodeId};
use crate::plan::infer::Programs;
use crate::types::{ElementType, Member, Parameter, Signature, misfit};

pub(super) struct RecordChecks<'p> {
    programs: &'p Programs<'p>,
    passed: FxHashSet<Pairing<'p>>,
}

/// One parameter of one kernel, and the type that it is given.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pairing<'p> {
    program: u32,
    kernel: &'p str,
    position: usize,
    given: ElementType,
}

impl<'p> RecordChecks<'p> {
    pub fn new(programs: &'p Programs<'p>) -> Self {
        Self { programs, passed: FxHashSet::default() }
    }

    pub fn check(
        &mut self,
        data: &Declarations,
        node: NodeId,
        launch: &'p Launch,
        signature: &Signature,
    ) -> Result<(), Mistake> {
        for (position, (parameter, argument)) in
            signature.parameters.iter().zip(&launch.arguments).enumerate()
        {
            let Argument::Buffer(index) = *argument else { continue };
            let buffer = data.accesses(node)[index as usize].buffer;
            let given = data.buffer(buffer).ty;
            if given.is_number() || given.is_opaque() || launch.casts.contains(&position) {
                continue;
            }
            let pairing = Pairing { program: launch.program, kernel: &launch.kernel, position, given };
            if self.passed.insert(pairing)
                && let Some(why) = self.misfit(pairing, parameter)
            {
                return Err(Mistake::Layout {
                    position: position + 1,
                    parameter: parameter.name.clone(),
                    buffer: data.buffer_name(buffer).into(),
                    why: format!("its elements are not laid out as `{}` is; {why}", parameter.type_name),
                });
            }
        }
        Ok(())
    }

    fn misfit(&self, pairing: Pairing<'_>, parameter: &Parameter) -> Option<String> {
        if let Some((ty, width)) = parameter.element() {
            // Binding has a better message for a complex number.
            let is_record = matches!(pairing.given, ElementType::Record(_));
            return misfit(pairing.given, &Member::vector(ty, width)).filter(|_| is_record);
        }
        // A program may have several readings, of which the compiler's is among those with its size.
        let readings = self.programs.readings(pairing.program as usize).as_ref().ok()?;
        let structs =
            readings.iter().filter_map(|unit| layout::pointee(unit, pairing.kernel, pairing.position));
        let possible =
            structs.filter(|found| parameter.value_bytes().is_none_or(|size| size == found.size()));
        let misfits: Option<Vec<_>> =
            possible.map(|wanted| misfit(pairing.given, &Member::of(wanted))).collect();
        misfits?.into_iter().next()
    }
}
