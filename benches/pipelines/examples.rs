//! The examples as modules, for the benchmark and the tests.

#![expect(dead_code, reason = "each is a program, with a `main` of its own")]

#[path = "../../examples/canny/main.rs"]
pub mod canny;
#[path = "../../examples/cg/main.rs"]
pub mod cg;
#[path = "../../examples/cholesky/main.rs"]
pub mod cholesky;
#[path = "../../examples/heat/main.rs"]
pub mod heat;
#[path = "../../examples/keypoints/main.rs"]
pub mod keypoints;
#[path = "../../examples/matmul/main.rs"]
pub mod matmul;
#[path = "../../examples/video/main.rs"]
pub mod video;
