//! Reductions run at once, and are combined with the old contents.

use std::sync::{Mutex, mpsc};

use clflow::{Graph, ReduceOp, Runtime};

use crate::support::{PATIENCE, graph, runtime};

#[test]
fn each_device_accumulates_its_own_part() {
    let (mut graph, program) = graph();
    let sum = graph.data::<u32>("sum", [1], &[5]);
    graph.mark_output(sum);
    for index in 0..6 {
        let part = graph.data(&format!("part{index}"), [1024], &[index as u32; 1024]);
        graph
            .kernel(program, "total")
            .global([1024])
            .args((part.read(), sum.reduce(ReduceOp::Add)))
            .device(index % 3);
    }
    let mut pipeline = runtime(3).compile(&graph).unwrap();
    for run in 1..=3 {
        let traffic = pipeline.run().unwrap().traffic;
        assert_eq!(pipeline.get(sum).unwrap(), [5 + run * 15 * 1024]);
        assert!(traffic.launches_per_device.iter().all(|&launches| launches > 0));
        // Running in turn would hand the sum from each device to the next.
        assert_eq!(traffic.bytes_between_devices, 0);
    }
}

#[test]
fn members_run_at_the_same_time() {
    for (op, start, expected) in [(ReduceOp::Min, 3, -4), (ReduceOp::Max, -9, -2), (ReduceOp::Max, 3, 3)] {
        let mut graph = Graph::new();
        let best = graph.data::<i32>("best", [1], &[start]);
        graph.mark_output(best);
        let ((to_first, at_first), (to_second, at_second)) = (mpsc::channel(), mpsc::channel());
        for (value, tell, hear) in [(-4, to_second, at_first), (-2, to_first, at_second)] {
            let hear = Mutex::new(hear);
            graph.host("", best.reduce(op), move |best| {
                tell.send(())?;
                hear.lock().unwrap().recv_timeout(PATIENCE)?;
                best[0] = if op == ReduceOp::Min { best[0].min(value) } else { best[0].max(value) };
                Ok(())
            });
        }
        let mut pipeline = Runtime::builder().threads(2).build().unwrap().compile(&graph).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(best).unwrap(), [expected]);
    }
}

#[test]
fn an_element_that_no_member_touches_keeps_its_nan() {
    for op in [ReduceOp::Min, ReduceOp::Max] {
        let mut graph = Graph::new();
        let best = graph.data("best", [3], &[f32::NAN; 3]);
        graph.mark_output(best);
        for at in 0..2 {
            graph.host("", best.reduce(op), move |best| {
                best[at] = if op == ReduceOp::Min { best[at].min(1.0) } else { best[at].max(1.0) };
                Ok(())
            });
        }
        let mut pipeline = Runtime::builder().threads(2).build().unwrap().compile(&graph).unwrap();
        pipeline.run().unwrap();
        assert_eq!(format!("{:?}", pipeline.get(best).unwrap()), "[1.0, 1.0, NaN]");
    }
}
