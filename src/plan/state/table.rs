//! An array whose copies share all that neither has changed.
//!
//! Copying takes constant time, and changing an entry logarithmic time. Hashing and comparing take time
//! only for what changed since, because each part remembers its hash and what it was found to equal.
//! So a graph may have as many states as it has buffers.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;

/// Each part divides into `1 << BITS`.
const BITS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedArray<T: Hash + Eq> {
    root: Arc<TreeNode<T>>,
    levels: u32,
}

#[derive(Clone, Debug)]
struct TreeNode<T: Hash + Eq> {
    contents: Subtree<T>,
    memo: Memo,
}

/// What is known of a part's contents. A copy is made to be changed, so it forgets.
#[derive(Debug, Default)]
struct Memo {
    hash: OnceLock<u64>,
    /// Parts of one class are equal. 0 is none.
    class: AtomicU64,
}

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// An `Arc` of something that is `Eq` equals itself without a look inside.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subtree<T: Hash + Eq> {
    Entry(T),
    Parts([Arc<TreeNode<T>>; 1 << BITS]),
}

impl<T: Hash + Eq> TreeNode<T> {
    fn new(contents: Subtree<T>) -> Arc<Self> {
        Arc::new(Self { contents, memo: Memo::default() })
    }

    fn digest(&self) -> u64 {
        *self.memo.hash.get_or_init(|| FxBuildHasher.hash_one(&self.contents))
    }
}

impl<T: Hash + Eq> PartialEq for TreeNode<T> {
    fn eq(&self, other: &Self) -> bool {
        static NEXT_CLASS: AtomicU64 = AtomicU64::new(1);
        let [own, theirs] = [self, other].map(|part| part.memo.class.load(Relaxed));
        if own != 0 && own == theirs {
            return true;
        }
        let equal = self.digest() == other.digest() && self.contents == other.contents;
        if equal {
            let oldest = [own, theirs].into_iter().filter(|&class| class != 0).min();
            let class = oldest.unwrap_or_else(|| NEXT_CLASS.fetch_add(1, Relaxed));
            [self, other].iter().for_each(|part| part.memo.class.store(class, Relaxed));
        }
        equal
    }
}

impl<T: Hash + Eq> Eq for TreeNode<T> {}

impl<T: Hash + Eq> Hash for TreeNode<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.digest());
    }
}

impl<T: Hash + Eq + Default> SharedArray<T> {
    /// At least `len` default entries.
    pub fn new(len: usize) -> Self {
        let levels = len.next_power_of_two().ilog2().div_ceil(BITS);
        let above =
            |part: Arc<TreeNode<T>>, _| TreeNode::new(Subtree::Parts(std::array::from_fn(|_| part.clone())));
        Self { root: (0..levels).fold(TreeNode::new(Subtree::Entry(T::default())), above), levels }
    }
}

impl<T: Hash + Eq + Default> Default for SharedArray<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

/// Which part holds `index`, one level down from `level`.
fn descend(index: usize, level: &mut u32) -> usize {
    *level -= 1;
    (index >> (*level * BITS)) % (1 << BITS)
}

impl<T: Hash + Eq> Index<usize> for SharedArray<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        assert!(index >> (self.levels * BITS) == 0, "the table has no entry {index}");
        let mut part = &self.root;
        let mut level = self.levels;
        loop {
            match &part.contents {
                Subtree::Entry(entry) => return entry,
                Subtree::Parts(parts) => part = &parts[descend(index, &mut level)],
            }
        }
    }
}

impl<T: Hash + Eq + Clone> IndexMut<usize> for SharedArray<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        assert!(index >> (self.levels * BITS) == 0, "the table has no entry {index}");
        let mut part = &mut self.root;
        let mut level = self.levels;
        loop {
            let own = Arc::make_mut(part);
            own.memo = Memo::default();
            match &mut own.contents {
                Subtree::Entry(entry) => return entry,
                Subtree::Parts(parts) => part = &mut parts[descend(index, &mut level)],
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_independent_and_equal_contents_hash_alike() {
        let mut rng = fastrand::Rng::with_seed(1);
        let hash = |table: &SharedArray<u8>| FxBuildHasher.hash_one(table);
        for len in [1, 8, 9, 600] {
            let mut versions = vec![(SharedArray::new(len), vec![0; len])];
            for _ in 0..200 {
                let (mut table, mut plain) = versions[rng.usize(..versions.len())].clone();
                let index = rng.usize(..len);
                let value = rng.u8(..2);
                table[index] = value;
                plain[index] = value;
                for (other, other_plain) in &versions {
                    assert_eq!(table == *other, plain == *other_plain);
                    assert_eq!(hash(&table) == hash(other), plain == *other_plain);
                }
                versions.push((table, plain));
            }
            assert!(versions.iter().all(|(table, plain)| (0..len).all(|at| table[at] == plain[at])));
        }
    }
}
