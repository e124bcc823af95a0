//! Many short lists of indices in two flat arrays.

/// One list of `u32` per row, stored contiguously. Rows are appended in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Adjacency {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Default for Adjacency {
    fn default() -> Self {
        Self::with_capacity(0, 0)
    }
}

impl Adjacency {
    pub fn with_capacity(rows: usize, items: usize) -> Self {
        let mut starts = Vec::with_capacity(rows + 1);
        starts.push(0);
        Self { starts, items: Vec::with_capacity(items) }
    }

    /// Appends a row and returns its index.
    #[inline(always)]
    pub fn push(&mut self, row: impl IntoIterator<Item = u32>) -> u32 {
        self.items.extend(row);
        self.starts.push(u32::try_from(self.items.len()).expect("fewer than 2^32 edges"));
        self.starts.len() as u32 - 2
    }

    /// Gives back the room for more rows.
    pub fn shrink_to_fit(&mut self) {
        self.starts.shrink_to_fit();
        self.items.shrink_to_fit();
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn row(&self, row: u32) -> &[u32] {
        &self.items[self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize]
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = &[u32]> + ExactSizeIterator {
        (0..self.len() as u32).map(|row| self.row(row))
    }

    /// Turns predecessor lists into successor lists, each ascending. Items must be row indices.
    pub fn reversed(&self) -> Self {
        let mut starts = vec![0u32; self.len() + 1];
        for &item in &self.items {
            starts[item as usize] += 1;
        }
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut items = vec![0; self.items.len()];
        for (row, list) in self.rows().enumerate().rev() {
            for &item in list {
                starts[item as usize] -= 1;
                items[starts[item as usize] as usize] = row as u32;
            }
        }
        Self { starts, items }
    }
}

impl<R: IntoIterator<Item = u32>> FromIterator<R> for Adjacency {
    fn from_iter<I: IntoIterator<Item = R>>(rows: I) -> Self {
        let mut all = Self::default();
        for row in rows {
            all.push(row);
        }
        all
    }
}
