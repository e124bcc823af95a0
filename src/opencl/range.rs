//! The work items of a launch.

/// The work items of a launch. Axes from `dims` on are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NdRange {
    /// How many axes: 1, 2 or 3.
    pub dims: u8,
    /// Work items along each axis.
    pub global: [usize; 3],
    /// The size of a work-group, or `None` to let the driver choose.
    pub local: Option<[usize; 3]>,
    /// The first global index along each axis.
    pub offset: [usize; 3],
}

impl NdRange {
    /// A range of one to three axes that starts at zero, with work-groups of the driver's choice.
    pub fn new<const DIMS: usize>(global: [usize; DIMS]) -> Self {
        Self { dims: DIMS as u8, global: padded(global), local: None, offset: [0; 3] }
    }

    /// Sets the size of a work-group.
    #[must_use]
    pub fn with_local<const DIMS: usize>(self, local: [usize; DIMS]) -> Self {
        Self { local: Some(padded(local)), ..self }
    }

    /// A work-group that any kernel can have on NVIDIA, if there is an obvious one. That driver takes as
    /// long to choose one as to launch.
    pub(super) fn usual_local(&self) -> Option<[usize; 3]> {
        /// The driver itself reports this as the limit of every kernel.
        const ITEMS: usize = 256;
        /// The hardware's limit along the second and third axes.
        const MOST_GROUPS: usize = 65_535;
        let [x, y, z] =
            std::array::from_fn(|axis| if axis < self.dims.into() { self.global[axis] } else { 1 });
        if z == 1 && x.saturating_mul(y) <= ITEMS {
            Some([x, y, 1])
        } else {
            (x.is_multiple_of(ITEMS) && y.max(z) <= MOST_GROUPS).then_some([ITEMS, 1, 1])
        }
    }
}

fn padded<const DIMS: usize>(sizes: [usize; DIMS]) -> [usize; 3] {
    const { assert!(DIMS >= 1 && DIMS <= 3, "a range has one to three axes") };
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))
}
