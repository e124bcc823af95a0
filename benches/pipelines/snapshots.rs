//! A simulation with snapshots, written in several ways, against the longer of its computing and its saving.

use std::path::Path;
use std::sync::mpsc::sync_channel;

use clflow::Options;
use clflow::file::{Array, Loader};
use clflow::opencl::NdRange;

use crate::hand::Arg::{Buffer, Float, Int};
use crate::hand::Hand;
use crate::timing::median_us;
use crate::{Bench, assert_close};

const KERNELS: &str = include_str!("../../examples/ripples/kernels.cl");
const EXAMPLE: &str = include_str!("../../examples/ripples/graph.toml");
const PERIOD: f32 = 32.0;
/// The last save has nothing to overlap, and adds up to one part in this many.
const SNAPSHOTS: i32 = 40;

const STEP: &str = r#"
    { kernel = "paddle", global = ["n"], args = ["height", "i", "period", "n"] },
    { kernel = "advance", global = ["n", "n"], args = ["height", "other", "n"] },
    { swap = ["height", "other"] },"#;
const SAVE: &str = r#"{ save = "height", path = "snap/height-{i:05}.npy" },"#;
const SAVE_COPY: &str = r#"
    { copy = { from = "height", to = "copy" } },
    { save = "copy", path = "snap/height-{i:05}.npy" },"#;

/// The example with other nodes.
fn variant(nodes: &str) -> String {
    let declarations = EXAMPLE.split("[[nodes]]").next().unwrap();
    format!("{declarations}copy = {{ type = \"f32\", shape = [\"n\", \"n\"] }}\n[[nodes]]\n{nodes}")
}

fn one_loop(save: &str) -> String {
    let body = format!("{STEP} {{ if = \"i % every == 0\", body = [{save}] }}");
    variant(&format!("repeat = \"steps\"\nindex = \"i\"\nfrom = 1\nbody = [{body}]"))
}

/// A round for each snapshot, in which `i` is its step.
fn each_snapshot(body: &str) -> String {
    variant(&format!(
        "repeat = \"steps / every\"\nindex = \"i\"\nfrom = \"every\"\nstep = \"every\"\nbody = [{body}]"
    ))
}

fn nested(save: &str) -> String {
    let step = STEP.replace("\"i\"", "\"i - every + 1 + j\"");
    each_snapshot(&format!("{{ repeat = \"every\", index = \"j\", body = [{step}] }}, {save}"))
}

struct Case<'a> {
    bench: &'a Bench,
    folder: &'a Path,
    n: usize,
    /// The steps from one snapshot to the next.
    every: i32,
}

impl Case<'_> {
    /// Milliseconds for a run, and the last snapshot of the first.
    fn time(&self, text: &str) -> (f64, Vec<f32>) {
        let path = self.folder.join("graph.toml");
        std::fs::write(&path, text).unwrap();
        let loader = Loader::new().set("n", self.n).set("every", self.every).set("steps", self.steps());
        // SAFETY: the example's kernels keep within their buffers.
        let document = unsafe { loader.open(&path) }.unwrap();
        let mut pipeline = self.bench.compile(document.graph(), Options::new());
        pipeline.run().unwrap();
        let last = self.last_snapshot();
        (median_us(3, || _ = pipeline.run().unwrap()) / 1e3, last)
    }

    /// As [`time`](Self::time), with a thread that writes one snapshot while the queue makes the next.
    fn time_by_hand(&self) -> (f64, Vec<f32>) {
        let n = self.n;
        let hand = Hand::new(&self.bench.context, KERNELS);
        let [mut now, mut other] = hand.buffers(4 * n * n);
        let mut staging = hand.staging(4 * n * n);
        hand.fill(&now, 0);
        hand.fill(&other, 0);
        let folder = self.folder;
        let mut run = || {
            let (sender, snapshots) = sync_channel::<(i32, Array)>(0);
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    for (step, array) in snapshots {
                        array.save(folder.join(format!("snap/height-{step:05}.npy"))).unwrap();
                    }
                });
                for step in 1..=self.steps() {
                    hand.launch(
                        "paddle",
                        NdRange::new([n]),
                        &[Buffer(&now), Int(step), Float(PERIOD), Int(n as i32)],
                    );
                    hand.launch(
                        "advance",
                        NdRange::new([n, n]),
                        &[Buffer(&now), Buffer(&other), Int(n as i32)],
                    );
                    std::mem::swap(&mut now, &mut other);
                    if step % self.every == 0 {
                        let heights = hand.down::<f32>(&now, &mut staging);
                        sender.send((step, Array::new([n, n], heights).unwrap())).unwrap();
                    }
                }
                drop(sender);
            });
        };
        run();
        let last = self.last_snapshot();
        (median_us(3, run) / 1e3, last)
    }

    fn steps(&self) -> i32 {
        SNAPSHOTS * self.every
    }

    /// Empty if there is none.
    fn last_snapshot(&self) -> Vec<f32> {
        let path = self.folder.join(format!("snap/height-{:05}.npy", self.steps()));
        Array::load(path).map_or_else(|_| Vec::new(), |array| array.to_vec().unwrap())
    }

    /// Milliseconds for the steps alone, and for downloading and saving alone.
    fn parts(&self) -> [f64; 2] {
        let touch = r#"{ kernel = "paddle", global = ["n"], args = ["height", "i", "period", "n"] }"#;
        [nested(""), each_snapshot(&format!("{touch}, {SAVE}"))].map(|text| self.time(&text).0)
    }

    fn report(&self) {
        let [computing, saving] = self.parts();
        let (by_hand, expected) = self.time_by_hand();
        println!(
            "ripples, {SNAPSHOTS} snapshots of {0} x {0}, {1} steps apart: computing {computing:.1} ms; \
             saving {saving:.1} ms; by hand {by_hand:.1} ms",
            self.n, self.every
        );
        let styles = [
            ("the example", EXAMPLE.to_owned()),
            ("one loop, a copy", one_loop(SAVE_COPY)),
            ("nested loops", nested(SAVE)),
            ("nested loops, a copy", nested(SAVE_COPY)),
        ];
        for (style, text) in styles {
            let (ours, last) = self.time(&text);
            assert_close(&last, &expected);
            let (longer, speed) = (ours / computing.max(saving), by_hand / ours);
            println!("  {style}: {ours:.1} ms; {longer:.2} times the longer part; {speed:.2}x by hand");
        }
    }
}

/// The snapshots go to the temporary folder, so `TMPDIR` chooses the disk.
pub fn ripples(bench: &Bench) {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("kernels.cl"), KERNELS).unwrap();
    let probe = Case { bench, folder: folder.path(), n: if bench.is_gpu { 2048 } else { 512 }, every: 20 };
    let [computing, saving] = probe.parts();
    // Overlap matters most where the two take equally long.
    let even = f64::from(probe.every) * saving / computing;
    for share in [0.3, 1.0, 3.0] {
        Case { every: (share * even).ceil() as i32, ..probe }.report();
    }
}
