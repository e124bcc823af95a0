//! Points and boxes of a grid, and integers that are affine in a point's coordinates.

use std::array::from_fn;
use std::ops::RangeInclusive;

/// Coordinates, fastest axis first. A grid with fewer axes has an extent of 1 along the rest.
pub(crate) type Point = [i64; 3];

/// Keeps every sum and product of an [`Affine`] within an `i128`.
const MAX_FACTOR: i128 = 1 << 60;

/// The points from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cuboid {
    pub start: Point,
    pub end: Point,
}

/// How far something reaches from a point, or past a box, along each axis. No distance is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Margin {
    pub before: Point,
    pub after: Point,
}

/// A constant, plus a multiple of each coordinate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affine {
    pub slopes: [i128; 3],
    pub constant: i128,
}

/// Divides a box in two: the second part starts at `at` along `axis`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub axis: usize,
    pub at: i64,
}

impl Cuboid {
    pub fn of_extents(extents: Point) -> Self {
        Self { start: [0; 3], end: extents }
    }

    pub fn extents(&self) -> Point {
        from_fn(|axis| (self.end[axis] - self.start[axis]).max(0))
    }

    pub fn volume(&self) -> i64 {
        self.extents().iter().product()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.intersection(other) == *other
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self {
            start: from_fn(|axis| self.start[axis].max(other.start[axis])),
            end: from_fn(|axis| self.end[axis].min(other.end[axis])),
        }
    }

    pub fn hull(self, other: Self) -> Self {
        Self {
            start: from_fn(|axis| self.start[axis].min(other.start[axis])),
            end: from_fn(|axis| self.end[axis].max(other.end[axis])),
        }
    }

    pub fn moved(&self, by: Point) -> Self {
        let moved = |point: Point| from_fn(|axis| point[axis] + by[axis]);
        Self { start: moved(self.start), end: moved(self.end) }
    }

    pub fn holds(&self, point: Point) -> bool {
        (0..3).all(|axis| (self.start[axis]..self.end[axis]).contains(&point[axis]))
    }

    pub fn grown(&self, by: Margin) -> Self {
        Self {
            start: from_fn(|axis| self.start[axis] - by.before[axis]),
            end: from_fn(|axis| self.end[axis] + by.after[axis]),
        }
    }

    pub fn shrunk(&self, by: Margin) -> Self {
        self.grown(by.times(-1))
    }

    /// In the order of their indices.
    pub fn points(self) -> impl Iterator<Item = Point> {
        let rows = self.slices(2).flat_map(|plane| plane.slices(1));
        rows.flat_map(|row| row.slices(0)).map(|cell| cell.start)
    }

    /// The boxes that are left of it, once one that it contains is taken out.
    pub fn around(mut self, inner: &Self) -> Vec<Self> {
        let mut parts = Vec::new();
        for axis in (0..3).rev() {
            let [before, rest] = self.split(Cut { axis, at: inner.start[axis] });
            let [beside, after] = rest.split(Cut { axis, at: inner.end[axis] });
            parts.extend([before, after].into_iter().filter(|part| part.volume() > 0));
            self = beside;
        }
        parts
    }

    /// Its parts that are one point thick along an axis.
    pub(super) fn slices(self, axis: usize) -> impl Iterator<Item = Self> {
        (self.start[axis]..self.end[axis]).map(move |at| {
            let mut slice = self;
            slice.start[axis] = at;
            slice.end[axis] = at + 1;
            slice
        })
    }

    pub(super) fn split(self, Cut { axis, at }: Cut) -> [Self; 2] {
        let [mut first, mut second] = [self; 2];
        first.end[axis] = at;
        second.start[axis] = at;
        [first, second]
    }
}

impl Margin {
    /// The least that takes in this offset.
    pub fn reaching(offset: Point) -> Self {
        Self {
            before: offset.map(|distance| (-distance).max(0)),
            after: offset.map(|distance| distance.max(0)),
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, i64::max)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, |own, others| own + others)
    }

    pub fn times(self, factor: i64) -> Self {
        self.combine(self, |own, _| own * factor)
    }

    /// What it adds to a box's extents.
    pub fn widths(&self) -> Point {
        from_fn(|axis| self.before[axis] + self.after[axis])
    }

    fn combine(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            before: from_fn(|axis| combine(self.before[axis], other.before[axis])),
            after: from_fn(|axis| combine(self.after[axis], other.after[axis])),
        }
    }
}

impl From<i128> for Affine {
    fn from(constant: i128) -> Self {
        Self { slopes: [0; 3], constant }
    }
}

impl Affine {
    pub(super) fn coordinate(axis: usize) -> Self {
        Self { slopes: from_fn(|other| (other == axis).into()), constant: 0 }
    }

    /// The index of a point in a grid of these extents.
    pub fn index([width, height, _]: Point) -> Self {
        Self { slopes: [1, width, width * height].map(i128::from), constant: 0 }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        let slopes = from_fn(|axis| self.slopes[axis] + other.slopes[axis]);
        Self { slopes, constant: self.constant + other.constant }
    }

    pub(super) fn negated(self) -> Self {
        Self { slopes: self.slopes.map(|slope| -slope), constant: -self.constant }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        self.plus(other.negated())
    }

    /// `None` if the numbers are huge.
    pub(super) fn times(self, factor: i128) -> Option<Self> {
        let scale = |number: i128| number.checked_mul(factor).filter(|product| product.abs() <= MAX_FACTOR);
        let [x, y, z] = self.slopes.map(scale);
        Some(Self { slopes: [x?, y?, z?], constant: scale(self.constant)? })
    }

    pub(super) fn is_small(&self) -> bool {
        self.slopes.iter().chain([&self.constant]).all(|number| number.abs() <= MAX_FACTOR)
    }

    pub fn at(&self, point: Point) -> i128 {
        self.constant + (0..3).map(|axis| self.slopes[axis] * i128::from(point[axis])).sum::<i128>()
    }

    /// Its least and greatest values in a box that is not empty.
    pub(super) fn bounds(&self, cuboid: &Cuboid) -> RangeInclusive<i128> {
        let corner = |is_lowest: bool| {
            from_fn(|axis| match (self.slopes[axis] >= 0) == is_lowest {
                true => cuboid.start[axis],
                false => cuboid.end[axis] - 1,
            })
        };
        self.at(corner(true))..=self.at(corner(false))
    }

    /// Its value, if that is the same throughout a box.
    pub(super) fn value_in(&self, cuboid: &Cuboid) -> Option<i128> {
        let (low, high) = self.bounds(cuboid).into_inner();
        (low == high).then_some(low)
    }

    /// For a box in which it changes sign, a cut that leaves one part in which it does not.
    pub(super) fn cut_at_zero(self, cuboid: &Cuboid) -> Option<Cut> {
        let wide_axes = (0..3).filter(|&axis| cuboid.extents()[axis] > 1);
        let axis = wide_axes.max_by_key(|&axis| self.slopes[axis].abs())?;
        // This is negative just where the form is not, and so has the same cuts.
        let rising = if self.slopes[axis] > 0 { self } else { self.negated().minus(1.into()) };
        let slope = rising.slopes[axis];
        let rest = rising.minus(Self::coordinate(axis).times(slope)?).bounds(cuboid);
        let first_not_negative = |rest: i128| (slope - 1 - rest).div_euclid(slope);
        let cuts = [*rest.end(), *rest.start()].map(first_not_negative);
        let inside = cuboid.start[axis] + 1..cuboid.end[axis];
        let at = cuts.into_iter().filter_map(|at| i64::try_from(at).ok()).find(|at| inside.contains(at))?;
        Some(Cut { axis, at })
    }
}
