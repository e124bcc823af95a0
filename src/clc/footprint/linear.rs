//! Integers as linear forms over unknowns, and bounds on their values.
//!
//! The arithmetic here is that of mathematics and never wraps. A form with huge numbers is given no
//! bounds, which keeps every product within an `i128`.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

const MAX_COEFFICIENT: i128 = 1 << 44;
const MAX_CONSTANT: i128 = 1 << 72;
const MAX_TERMS: usize = 12;
/// How many definitions, and how many facts about several unknowns, one bound may draw on. The time is
/// exponential in each, and an index in three dimensions needs no more.
const MAX_DEFINITIONS: usize = 4;
const MAX_FACTS: usize = 2;

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::clc) struct Interval {
    pub low: i128,
    pub high: i128,
}

/// An integer that is not known, such as a work item's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Unknown(usize);

/// A constant, plus a multiple of each of some unknowns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Linear {
    constant: i128,
    /// In the order of their unknowns, with no zeros.
    terms: SmallVec<[(Unknown, i128); 2]>,
}

/// What is known of an unknown wherever it has a value.
struct Knowledge {
    range: Interval,
    /// Whether the work item's place in its launch decides it.
    is_position: bool,
    /// A form that holds it and older unknowns, and the values of that.
    definition: Option<(Linear, Interval)>,
}

#[derive(Default)]
pub(super) struct Unknowns {
    all: Vec<Knowledge>,
    quotients: FxHashMap<(Linear, i128), Linear>,
}

impl Interval {
    pub const ALL: Self = Self::new(-(1 << 120), 1 << 120);

    pub const fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    fn plus_scaled(self, other: Self, factor: i128) -> Self {
        let (one, two) = (other.low * factor, other.high * factor);
        Self::new(self.low + one.min(two), self.high + one.max(two))
    }
}

impl From<i128> for Linear {
    fn from(constant: i128) -> Self {
        Self { constant, terms: SmallVec::new() }
    }
}

impl Linear {
    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Whether it may be an operand of [`plus_scaled`](Self::plus_scaled).
    pub fn is_small(&self) -> bool {
        self.constant.abs() <= MAX_CONSTANT
            && self.terms.len() <= MAX_TERMS
            && self.terms.iter().all(|(_, coefficient)| coefficient.abs() <= MAX_COEFFICIENT)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.plus_scaled(other, 1)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus_scaled(other, -1)
    }

    /// `None` if the result would not be small.
    pub fn times(&self, factor: i128) -> Option<Self> {
        let may_scale = self.is_small() && factor.abs() <= MAX_COEFFICIENT;
        may_scale.then(|| Self::default().plus_scaled(self, factor)).filter(Self::is_small)
    }

    fn plus_scaled(&self, other: &Self, factor: i128) -> Self {
        let mut sum = Self { constant: self.constant + factor * other.constant, terms: self.terms.clone() };
        for &(unknown, coefficient) in &other.terms {
            match sum.terms.binary_search_by_key(&unknown, |term| term.0) {
                Ok(at) => sum.terms[at].1 += factor * coefficient,
                Err(at) => sum.terms.insert(at, (unknown, factor * coefficient)),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }

    fn coefficient(&self, unknown: Unknown) -> i128 {
        self.terms.iter().find(|term| term.0 == unknown).map_or(0, |term| term.1)
    }

    /// Its coefficient of `unknown`, which is one alone. That of a constant is zero.
    pub fn factor_of(&self, unknown: &Self) -> i128 {
        unknown.terms.first().map_or(0, |term| self.coefficient(term.0))
    }

    /// The greatest number that divides `other`, its constant and its coefficients.
    pub fn common_divisor(&self, other: i128) -> i128 {
        let numbers = self.terms.iter().map(|term| term.1).chain([self.constant]);
        numbers.fold(other, num_integer::gcd)
    }

    /// The part of it that is plainly a multiple of `period`, which leaves as small a constant as it can.
    pub fn multiples_of(&self, period: i128) -> Self {
        Self {
            constant: (self.constant + period / 2).div_euclid(period) * period,
            terms: self.terms.iter().filter(|term| term.1 % period == 0).copied().collect(),
        }
    }

    /// The multiple of `other` whose subtraction takes `unknown` out of this, if there is one.
    fn multiple_of(&self, other: &Self, unknown: Unknown) -> Option<i128> {
        let (own, others) = (self.coefficient(unknown), other.coefficient(unknown));
        (own != 0 && others != 0 && own % others == 0).then(|| own / others)
    }
}

impl Unknowns {
    fn add(&mut self, range: Interval, is_position: bool) -> Linear {
        if range.low == range.high {
            return range.low.into();
        }
        self.all.push(Knowledge { range, is_position, definition: None });
        Linear { constant: 0, terms: smallvec::smallvec![(Unknown(self.all.len() - 1), 1)] }
    }

    /// Says that `form`, which holds the newest unknown `new`, always lies within `values`.
    fn define(&mut self, new: &Linear, form: &Linear, values: Interval) {
        if let Some(&(Unknown(index), _)) = new.terms.first().filter(|_| form.is_small()) {
            self.all[index].definition = Some((form.clone(), values));
        }
    }

    /// Any value in a range, which must be that of some 64-bit integers or of their differences.
    pub fn fresh(&mut self, range: Interval) -> Linear {
        self.add(range, false)
    }

    /// A work item's global id.
    pub fn position(&mut self, range: Interval) -> Linear {
        self.add(range, true)
    }

    /// `base` plus some multiple of `step`, where the sum is known to lie within `values`.
    pub fn near(&mut self, base: &Linear, step: i128, multiples: Interval, values: Interval) -> Linear {
        let multiple = self.fresh(multiples);
        let sum = base.plus_scaled(&multiple, step);
        self.define(&multiple, &sum, values);
        sum
    }

    /// The floor of a quotient by a positive number, and the remainder. `None` if the numbers are huge.
    pub fn divide(&mut self, dividend: &Linear, divisor: i128) -> Option<(Linear, Linear)> {
        let Interval { low, high } = self.bounds(dividend, &[]);
        if divisor > MAX_COEFFICIENT || low.abs().max(high.abs()) > 1 << 65 {
            return None;
        }
        let key = (dividend.clone(), divisor);
        if divisor == 1 {
            return Some((dividend.clone(), 0.into()));
        }
        if !self.quotients.contains_key(&key) {
            let range = Interval::new(low.div_euclid(divisor), high.div_euclid(divisor));
            let quotient = self.add(range, self.positional_part(dividend).terms == dividend.terms);
            self.define(&quotient, &dividend.plus_scaled(&quotient, -divisor), Interval::new(0, divisor - 1));
            self.quotients.insert(key.clone(), quotient);
        }
        let quotient = self.quotients[&key].clone();
        let remainder = dividend.plus_scaled(&quotient, -divisor);
        remainder.is_small().then_some((quotient, remainder))
    }

    /// The terms of a form that the work item's place decides.
    pub fn positional_part(&self, form: &Linear) -> Linear {
        let terms = form.terms.iter().filter(|(unknown, _)| self.all[unknown.0].is_position);
        Linear { constant: 0, terms: terms.copied().collect() }
    }

    /// The values that a form can have where no form in `facts` is negative. All facts must be small.
    pub fn bounds(&self, form: &Linear, facts: &[Linear]) -> Interval {
        self.bounds_by_facts(form, facts, MAX_FACTS)
    }

    /// Whether all the values of a form are shown to lie within `values`.
    pub fn stays_within(&self, form: &Linear, values: Interval, facts: &[Linear]) -> bool {
        values.contains(self.bounds_by_ranges(form, facts)) || values.contains(self.bounds(form, facts))
    }

    /// Taking a multiple of a fact away bounds a form on one side.
    fn bounds_by_facts(&self, form: &Linear, facts: &[Linear], depth: usize) -> Interval {
        let mut bounds = self.bounds_by_definitions(form, facts, Unknown(usize::MAX), MAX_DEFINITIONS);
        for fact in facts.iter().filter(|fact| depth > 0 && fact.terms.len() > 1 && form.is_small()) {
            let Some(factor) = fact.terms.iter().find_map(|term| form.multiple_of(fact, term.0)) else {
                continue;
            };
            let rest = self.bounds_by_facts(&form.plus_scaled(fact, -factor), facts, depth - 1);
            match factor > 0 {
                true => bounds.low = bounds.low.max(rest.low),
                false => bounds.high = bounds.high.min(rest.high),
            }
        }
        bounds
    }

    /// Tries each unknown that is older than `before` with its definition and without.
    fn bounds_by_definitions(
        &self,
        form: &Linear,
        facts: &[Linear],
        before: Unknown,
        depth: usize,
    ) -> Interval {
        let mut candidates =
            form.terms.iter().rev().filter(|term| term.0 < before && depth > 0 && form.is_small());
        let found = candidates.find_map(|&(unknown, _)| {
            let (defined, values) = self.all[unknown.0].definition.as_ref()?;
            Some((unknown, defined, *values, form.multiple_of(defined, unknown)?))
        });
        let Some((unknown, defined, values, factor)) = found else {
            return self.bounds_by_ranges(form, facts);
        };
        let without = self.bounds_by_definitions(form, facts, unknown, depth - 1);
        let rest = self.bounds_by_definitions(&form.plus_scaled(defined, -factor), facts, unknown, depth - 1);
        without.intersection(rest.plus_scaled(values, factor))
    }

    fn bounds_by_ranges(&self, form: &Linear, facts: &[Linear]) -> Interval {
        if !form.is_small() {
            return Interval::ALL;
        }
        let mut bounds = Interval::new(form.constant, form.constant);
        for &(unknown, coefficient) in &form.terms {
            bounds = bounds.plus_scaled(self.range(unknown, facts), coefficient);
        }
        bounds
    }

    /// An unknown's range, narrowed by the facts that are about it alone.
    fn range(&self, unknown: Unknown, facts: &[Linear]) -> Interval {
        let whole = self.all[unknown.0].range;
        let mut range = whole;
        for fact in facts {
            match fact.terms[..] {
                [(own, factor)] if own == unknown && factor > 0 => {
                    range.low = range.low.max(-fact.constant.div_euclid(factor));
                }
                [(own, factor)] if own == unknown => {
                    range.high = range.high.min(fact.constant.div_euclid(-factor))
                }
                _ => {}
            }
        }
        // Facts that contradict each other hold nowhere, so any answer will do.
        if range.low <= range.high { range } else { whole }
    }
}
