//! Tells the launches whose loops certainly end soon from those that may run for any time.

use std::cell::RefCell;

use crate::clc::Unit;
use crate::clc::footprint::{Given, Reader};
use crate::graph::{Argument, Catalog, Launch};

/// A thousand kernels whose loops go round this often still take only milliseconds.
const FEW_ROUNDS: u64 = 64;
/// A kernel is followed for at most this many launches. The rest count as long unless they match one.
const MAX_CASES: usize = 8;

/// Some of a launch's integers, and whether its loops are short whatever the others are.
struct Case {
    given: Vec<Given>,
    is_short: bool,
}

/// What has been found of one kernel.
#[derive(Default)]
pub(super) struct Durations(RefCell<Vec<Case>>);

impl Durations {
    pub fn has_only_short_loops(&self, catalog: &Catalog, unit: &Unit, launch: &Launch) -> bool {
        let integer = |argument: &Argument| match argument {
            Argument::Scalar(scalar) if scalar.lanes.len() == 1 => {
                catalog.fixed_value(&scalar.lanes[0])?.to_int()
            }
            _ => None,
        };
        let mut given: Vec<_> =
            launch.arguments.iter().map(|it| integer(it).map_or(Given::Unknown, Given::Integer)).collect();
        let mut cases = self.0.borrow_mut();
        let matches = |case: &&Case| {
            case.given
                .iter()
                .zip(&given)
                .all(|(known, own)| known == own || case.is_short && *known == Given::Unknown)
        };
        if let Some(case) = cases.iter().find(matches) {
            return case.is_short;
        }
        if cases.len() == MAX_CASES {
            return false;
        }
        let Ok(reader) = Reader::new(unit, &launch.kernel) else { return false };
        let are_few = |given: &[Given]| reader.most_rounds(given).is_ok_and(|rounds| rounds <= FEW_ROUNDS);
        let is_short = are_few(&given);
        // Forgetting the integers that do not matter lets this case serve other launches.
        for position in (0..given.len()).filter(|_| is_short) {
            let known = std::mem::replace(&mut given[position], Given::Unknown);
            if known != Given::Unknown && !are_few(&given) {
                given[position] = known;
            }
        }
        cases.push(Case { given, is_short });
        is_short
    }
}
