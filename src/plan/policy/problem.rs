//! The input of a policy: tasks, edges, processors and links, in flat arrays.
//!
//! Building accepts any numbers; [`Problem::validate`] says whether they can be scheduled.

/// The connection from one processor to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// Data moved per unit of time. Positive, and possibly infinite.
    pub bandwidth: f64,
    /// The time that every edge pays, even one with no data.
    pub latency: f64,
}

impl Link {
    /// A link that costs nothing, as from a processor to itself.
    pub(crate) const FREE: Self = Self { bandwidth: f64::INFINITY, latency: 0.0 };

    /// The time that `data` takes to cross.
    #[inline]
    pub fn time(self, data: f64) -> f64 {
        self.latency + data / self.bandwidth
    }
}

/// A dependency: `to` starts once `from` has ended and `data` has arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    /// The earlier task.
    pub from: usize,
    /// The later task.
    pub to: usize,
    /// What must move if the two run on different processors.
    pub data: f64,
}

/// Why a [`Problem`] cannot be scheduled. Tasks and processors are given by index.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ProblemError {
    /// These tasks form a cycle: each precedes the next, and the last precedes the first.
    #[error("tasks {0:?} form a cycle; remove one of its edges")]
    Cycle(Vec<usize>),
    /// This task's cost is infinite on every processor.
    #[error("task {0} can run on no processor")]
    Nowhere(usize),
    /// A cost is negative or NaN.
    #[error("task {task} costs {cost} on processor {processor}; a cost must be 0 or more")]
    Cost {
        /// The task.
        task: usize,
        /// The processor.
        processor: usize,
        /// The cost given.
        cost: f64,
    },
    /// This edge's data is negative or not finite.
    #[error("the edge from task {} to task {} carries {}; data must be finite and 0 or more", .0.from, .0.to, .0.data)]
    Data(Edge),
    /// A bandwidth is not positive, or a latency is negative or not finite.
    #[error(
        "the link from processor {from} to processor {to} has bandwidth {} and latency {}; \
         bandwidth must be above 0, and latency finite and 0 or more", .link.bandwidth, .link.latency
    )]
    Link {
        /// The sender.
        from: usize,
        /// The receiver.
        to: usize,
        /// The link given.
        link: Link,
    },
    /// The times are so large that their sum is not a number.
    #[error("the costs and transfer times are too large to add up; use a larger unit of time")]
    Overflow,
}

/// A DAG of tasks to place on processors. Any one unit of time and of data will do.
///
/// A processor runs one task at a time, uninterrupted. Transfers overlap with tasks and with each other.
/// Every method that takes an index panics if it is out of range.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// One row per task.
    costs: Vec<f64>,
    /// One row per sender.
    pub(super) links: Vec<Link>,
    edges: Vec<Edge>,
    priorities: Vec<i32>,
    unlimited: Vec<bool>,
}

impl Problem {
    /// A problem with no tasks, whose links all cost nothing.
    pub fn new(processors: usize) -> Self {
        Self {
            costs: Vec::new(),
            links: vec![Link::FREE; processors * processors],
            edges: Vec::new(),
            priorities: Vec::new(),
            unlimited: vec![false; processors],
        }
    }

    /// Makes an edge from processor `from` to `to` cost `latency + data / bandwidth`, in that direction
    /// only. The link from a processor to itself stays free.
    pub fn set_link(&mut self, from: usize, to: usize, bandwidth: f64, latency: f64) {
        let processors = self.processors();
        assert!(from.max(to) < processors, "link {from} -> {to} in a problem of {processors} processors");
        if from != to {
            self.links[from * processors + to] = Link { bandwidth, latency };
        }
    }

    /// Lets a processor run any number of tasks at once.
    pub fn set_unlimited(&mut self, processor: usize) {
        self.unlimited[processor] = true;
    }

    /// Adds a task and returns its index, counting from 0. An infinite cost means that it cannot run there.
    ///
    /// # Panics
    /// Unless there is one cost per processor.
    pub fn add_task(&mut self, costs: &[f64]) -> usize {
        assert_eq!(costs.len(), self.processors(), "a task needs one cost per processor");
        self.costs.extend_from_slice(costs);
        self.priorities.push(0);
        self.tasks() - 1
    }

    /// Makes task `to` wait for task `from`, and for `data` if they run on different processors.
    pub fn add_edge(&mut self, from: usize, to: usize, data: f64) {
        assert!(from.max(to) < self.tasks(), "edge {from} -> {to} in a problem of {} tasks", self.tasks());
        self.edges.push(Edge { from, to, data });
    }

    /// Among ready tasks the highest priority goes first, and a task's ancestors inherit its urgency.
    /// The default is 0.
    pub fn set_priority(&mut self, task: usize, priority: i32) {
        self.priorities[task] = priority;
    }

    /// The number of processors.
    #[inline]
    pub fn processors(&self) -> usize {
        self.unlimited.len()
    }

    /// The number of tasks.
    #[inline]
    pub fn tasks(&self) -> usize {
        self.priorities.len()
    }

    /// A task's time on each processor.
    #[inline]
    pub fn costs(&self, task: usize) -> &[f64] {
        &self.costs[task * self.processors()..][..self.processors()]
    }

    /// The edges, in the order that they were added.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// The link from a processor to each processor.
    #[inline]
    pub fn links_from(&self, from: usize) -> &[Link] {
        &self.links[from * self.processors()..][..self.processors()]
    }

    /// The link from one processor to another.
    #[inline]
    pub fn link(&self, from: usize, to: usize) -> Link {
        self.links_from(from)[to]
    }

    /// The priority set on the task itself.
    pub fn priority(&self, task: usize) -> i32 {
        self.priorities[task]
    }

    /// Whether a processor runs any number of tasks at once.
    #[inline]
    pub fn is_unlimited(&self, processor: usize) -> bool {
        self.unlimited[processor]
    }

    /// The same tasks on only these processors, in this order.
    pub(super) fn restricted_to(&self, kept: &[usize]) -> Self {
        Self {
            costs: (0..self.tasks())
                .flat_map(|task| kept.iter().map(move |&at| self.costs(task)[at]))
                .collect(),
            links: kept.iter().flat_map(|&from| kept.iter().map(move |&to| self.link(from, to))).collect(),
            edges: self.edges.clone(),
            priorities: self.priorities.clone(),
            unlimited: kept.iter().map(|&at| self.unlimited[at]).collect(),
        }
    }
}
