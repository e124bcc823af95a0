//! Complex numbers, records and structs, and the casts and null pointers that real kernels need.

use std::fs;

use bytemuck::{Pod, Zeroable};
use clflow::file::{self, Array, Format, Loader};
use clflow::graph::{Cast, Null, Program};
use clflow::plan::Split;
use clflow::{Complex, ElementType, Graph, Options, Pipeline, ReduceOp};
use tempfile::TempDir;

use crate::file_loading::{open, open_text};
use crate::support::{builder, runtime};

const SOURCE: &str = "
    typedef struct { float x, y; uint id; } Particle;
    struct Pair { float real, imaginary; };
    struct Body { uchar kind; float3 at; struct Pair spin[2]; char pad[4]; };
    typedef struct __attribute__((packed)) { uchar tag; float value; } Tight;
    kernel void advance(global Particle* p, float by) { size_t i = get_global_id(0); p[i].x += by * p[i].y; p[i].id++; }
    kernel void square(global const float2* z, global float2* w) {
        size_t i = get_global_id(0);
        w[i] = (float2)(z[i].x * z[i].x - z[i].y * z[i].y, 2 * z[i].x * z[i].y);
    }
    kernel void conjugate(global struct Pair* z) { z[get_global_id(0)].imaginary *= -1; }
    kernel void bodies(global struct Body* all) { all->kind++; }
    kernel void tight(global Tight* all) { all->tag++; }
    kernel void quads(global float4* all) { all->x++; }
    kernel void words(global uint* w) { w[get_global_id(0)] += 1; }
    kernel void bytes(global uchar* b) { b[get_global_id(0)] = 1; }
    kernel void masked(global uint* w, global const uint* mask) {
        size_t i = get_global_id(0);
        w[i] += mask ? mask[i] : 100;
    }
";

/// Too many work items to be batched.
const N: usize = 2048;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
struct Particle {
    x: f32,
    y: f32,
    id: u32,
}

const PARTICLE: &str = "{x: f32, y: f32, id: u32}";

fn particles(count: usize, x: f32, rounds: u32) -> Vec<Particle> {
    (0..count as u32).map(|id| Particle { x: x * id as f32, y: id as f32, id: id + rounds }).collect()
}

fn graph() -> (Graph, Program) {
    let mut graph = Graph::new();
    // SAFETY: each launch that is accepted stays within its buffers, as it declares.
    let program = unsafe { graph.program("main", SOURCE) };
    (graph, program)
}

/// Having run once, with every launch that can be split over two devices.
fn run_split(graph: &Graph) -> Pipeline {
    let runtime = builder(2).options(Options::new().split(Split::Always)).build().unwrap();
    let mut pipeline = runtime.compile(graph).unwrap();
    pipeline.run().unwrap();
    pipeline
}

#[test]
fn structs_are_split_copied_filled_and_lent_to_host_functions() {
    let (mut graph, program) = graph();
    let moving = graph.data("moving", [N], &particles(N, 0.0, 0));
    let copied = graph.output::<Particle>("copied", [N + 3]);
    graph.kernel(program, "advance").global([N]).args((moving.read_write().element(), 2));
    graph.copy(moving, copied).device(1);
    graph.fill_range(copied.overwrite().range(1..2), 0).device(1);
    graph.host("last", copied.write().range(N..), |rest| {
        rest[2].id = 7;
        Ok(())
    });
    let mut pipeline = run_split(&graph);
    let mut expected = particles(N, 2.0, 1);
    expected[1] = Particle::zeroed();
    expected.extend([0, 0, 7].map(|id| Particle { id, ..Particle::zeroed() }));
    assert_eq!(pipeline.get(copied).unwrap(), expected);
    assert_eq!(pipeline.run().unwrap().traffic.launches, 2);
}

#[test]
fn small_buffers_of_structs_are_batched() {
    let (mut graph, program) = graph();
    let all: Vec<_> =
        (1..20).map(|len| graph.data(&format!("p{len}"), [len], &particles(len, 0.0, 0))).collect();
    for (len, &buffer) in (1..).zip(&all) {
        graph.mark_output(buffer);
        graph.kernel(program, "advance").global([len]).args((buffer, 3));
    }
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(pipeline.run().unwrap().traffic.launches, 1);
    for (len, &buffer) in (1..).zip(&all) {
        assert_eq!(pipeline.get(buffer).unwrap(), particles(len, 3.0, 1));
    }
}

#[test]
fn bare_complex_buffers_are_fused_and_split() {
    let (mut graph, program) = graph();
    let values: Vec<_> = (0..N).map(|at| Complex::new((at % 7) as f32, (at % 5) as f32)).collect();
    let z = graph.data("z", [N], &values);
    let squares = graph.buffer::<Complex<f32>>("squares", [N]);
    let fourths = graph.output::<Complex<f32>>("fourths", [N]);
    graph.kernel(program, "square").global([N]).args((z, squares));
    graph.kernel(program, "square").global([N]).args((squares, fourths));
    assert_eq!(runtime(1).compile(&graph).unwrap().run().unwrap().traffic.launches, 1);

    graph.kernel(program, "conjugate").global([N]).args(fourths);
    let expected: Vec<_> = values.iter().map(|z| z.powu(4).conj()).collect();
    assert_eq!(run_split(&graph).get(fourths).unwrap(), expected);
}

#[test]
fn complex_numbers_are_filled_and_summed_but_never_ordered() {
    let mut graph = Graph::new();
    let total = graph.output::<Complex<f64>>("total", [2]);
    graph.fill(total, 1.5);
    for part in 0..4 {
        graph.host("add", total.reduce(ReduceOp::Add), move |total| {
            total[1] += Complex::new(1.0, part.into());
            Ok(())
        });
    }
    assert_eq!(run_split(&graph).get(total).unwrap(), [Complex::new(1.5, 0.0), Complex::new(5.5, 6.0)]);

    graph.host("least", total.reduce(ReduceOp::Min), |_| Ok(()));
    assert!(graph.validate().unwrap_err().to_string().contains("only by `add`"));
}

#[test]
fn structs_are_tiled_and_paged() {
    let (mut graph, program) = graph();
    let all = graph.data("all", [N], &particles(N, 0.0, 0));
    graph.mark_output(all);
    let tiles = graph.tile(all, [8]);
    for tile in 0..8 {
        graph.kernel(program, "advance").global([N / 8]).args((tiles.at([tile]).read_write().element(), 2));
    }
    let tight = builder(1).options(Options::new().memory_limit(8 << 10)).build().unwrap();
    let mut pipeline = tight.compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(all).unwrap(), particles(N, 2.0, 1));
}

#[test]
fn a_layout_that_does_not_fit_is_refused_by_its_field() {
    let body = "kind: u8, at: float3, spin: c64[2]";
    for (kernel, ty, cause) in [
        ("advance", "{px: f32[2], n: u32}", ""),
        ("advance", "{} of 12 bytes", ""),
        ("advance", "{x: f32, y: f32, id: i32}", "the u32 field `id`, but the buffer has the i32 field `id`"),
        ("advance", "{y: f32, x: f32, id: u32}", "`x` is at byte 4 in the buffer, but at 0"),
        ("advance", "{x: f32, y: f32}", "the u32 field `id`, but the buffer has no field"),
        ("advance", "{x: f32, y: f32, id: u32, mass: f32}", "no room for the f32 field `mass`"),
        ("advance", "{} of 16 bytes", "structs of 12 bytes"),
        ("bodies", &format!("{{{body}}} of 64 bytes"), ""),
        ("bodies", "{kind: u8, at: f32[3], spin: c64[2]} of 64 bytes", "`at` is at byte 4"),
        ("tight", "{tag: u8, value: f32 @ 1} of 5 bytes", ""),
        ("tight", "{tag: u8, value: f32}", "`value` is at byte 4 in the buffer, but at 1"),
        ("quads", "{r: f32, g: f32, b: f32, a: f32}", ""),
        ("quads", "{r: f32, g: f32, b: f32, a: u32}", "the u32 field `a`"),
        ("quads", "c64", "`float4*`"),
        ("conjugate", "c128", "the f32 field `real`, but the buffer has f64"),
    ] {
        let scalar = if kernel == "advance" { ", 1" } else { "" };
        let text = format!(
            "programs.main.source = '''{SOURCE}'''
             buffers.x = {{ type = '{ty}', shape = [2] }}
             nodes = [{{ kernel = '{kernel}', global = [1], args = ['x'{scalar}] }}]"
        );
        match runtime(1).compile(open_text(&text, Format::Toml).unwrap().graph()) {
            Ok(_) => assert_eq!(cause, "", "{ty} was accepted"),
            Err(error) => assert!(!cause.is_empty() && error.to_string().contains(cause), "{ty}: {error}"),
        }
    }
}

#[test]
fn a_pointer_to_an_undefined_struct_leaves_other_typedefs_resolved() {
    let source =
        "struct Hidden; typedef uint Count; kernel void k(global struct Hidden* h, global Count* n) {}";
    let program = crate::support::context(1).program(0, &source.into()).unwrap();
    assert_eq!(program.signatures()[0].parameters[1].element(), Some((ElementType::U32, 1)));
}

#[test]
fn a_stream_takes_structs_casts_and_null_pointers() {
    let mut stream = runtime(2).stream().unwrap();
    // SAFETY: each launch that is accepted stays within its buffers.
    let program = unsafe { stream.program("main", SOURCE) };
    let all = stream.buffer::<Particle>("all", [3]).unwrap();
    stream.kernel(program, "advance").global([3]).args((all, 1)).enqueue().unwrap();
    stream.fill_range(all.overwrite().range(1..), Particle { x: 1.0, y: 2.0, id: 3 }).unwrap();
    stream.kernel(program, "advance").global([3]).args((all, 2)).device(1).enqueue().unwrap();
    assert_eq!(
        stream.get(all).unwrap()[..2],
        [Particle { x: 0.0, y: 0.0, id: 2 }, Particle { x: 5.0, y: 2.0, id: 4 }]
    );

    let word = stream.buffer::<i32>("word", [1]).unwrap();
    stream.kernel(program, "masked").global([1]).args((Cast(word), Null)).enqueue().unwrap();
    stream.kernel(program, "masked").global([1]).args((word, Null)).enqueue().unwrap_err();
    assert_eq!(stream.get(word).unwrap(), [100]);
}

#[test]
fn a_cast_passes_the_bytes_as_they_are() {
    let (mut graph, program) = graph();
    let wide = graph.output::<u8>("wide", [4 * N]);
    let narrow = graph.data("narrow", [N], &[5u32; N]);
    graph.mark_output(narrow);
    graph.kernel(program, "words").global([N]).args(Cast(wide));
    graph.kernel(program, "words").global([N / 2]).args(Cast(wide.read_write().element()));
    // Its work items cover only a quarter of the buffer, so the rest must stay.
    graph.kernel(program, "bytes").global([N]).args(Cast(narrow.overwrite().element())).device(1);
    let pipeline = run_split(&graph);
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(pipeline.get(wide).unwrap());
    assert_eq!(words, [[2; N / 2], [1; N / 2]].concat());
    assert_eq!(pipeline.get(narrow).unwrap(), [&[0x0101_0101; N / 4][..], &[5; 3 * N / 4]].concat());

    graph.kernel(program, "advance").global([1]).args((narrow, Cast(1)));
    assert!(graph.validate().unwrap_err().to_string().contains("argument 2 is cast"));
}

#[test]
fn a_null_pointer_stays_null_in_a_fused_kernel() {
    let (mut graph, program) = graph();
    let (sums, mask) = (graph.output::<u32>("sums", [N]), graph.data("mask", [N], &[3u32; N]));
    graph.kernel(program, "masked").global([N]).args((sums, Null));
    graph.kernel(program, "masked").global([N]).args((sums, mask));
    assert_eq!(runtime(1).compile(&graph).unwrap().run().unwrap().traffic.launches, 1);
    assert_eq!(run_split(&graph).get(sums).unwrap(), [103; N]);
}

#[test]
fn a_saved_graph_keeps_its_records_casts_and_null_pointers() {
    let (mut graph, program) = graph();
    let moving = graph.data("moving", [3], &particles(3, 0.0, 0));
    graph.describe(moving, PARTICLE.parse().unwrap());
    let plain = graph.data("plain", [2], &particles(2, 1.0, 0));
    let z = graph.data("z", [1], &[Complex::new(0.0f32, 2.0)]);
    graph.mark_output(moving);
    graph.mark_output(z);
    graph.copy(plain, moving);
    graph.kernel(program, "advance").global([3]).args((moving, 1));
    graph.kernel(program, "masked").global([1]).args((Cast(z), Null));

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("graph.toml");
    file::save(&graph, &path).unwrap();
    let document = open(Loader::new(), &path).unwrap();
    let (loaded, pipeline) = (document.graph(), run_split(document.graph()));
    assert_eq!(loaded.buffer_info("moving").unwrap().element_type().to_string(), PARTICLE);
    let expected = [particles(2, 2.0, 1), particles(3, 1.0, 1).split_off(2)].concat();
    assert_eq!(pipeline.get(loaded.find::<Particle>("moving").unwrap()).unwrap(), expected);
    assert_eq!(
        pipeline.get(loaded.find::<Complex<f32>>("z").unwrap()).unwrap(),
        [Complex::new(f32::from_bits(100), 2.0)]
    );
}

#[test]
fn data_gives_each_complex_number_or_record_as_a_list() {
    let text = format!(
        "buffers.z = {{ type = 'c128', data = [[1, 2], [3, -4]], output = true }}
         buffers.p = {{ type = '{PARTICLE}', shape = [1, 2], data = [[0, 0, 0], [0.5, 1, 1]], output = true }}"
    );
    let document = open_text(&text, Format::Toml).unwrap();
    let (graph, pipeline) = (document.graph(), run_split(document.graph()));
    let z = graph.find::<Complex<f64>>("z").unwrap();
    assert_eq!(pipeline.get(z).unwrap(), [Complex::new(1.0, 2.0), Complex::new(3.0, -4.0)]);
    assert_eq!(pipeline.get(graph.find::<Particle>("p").unwrap()).unwrap(), particles(2, 0.5, 0));

    let error = open_text("buffers.z = { type = 'c64', data = [1, 2] }", Format::Toml).unwrap_err();
    assert!(error.to_string().contains("each c64 is a list of 2 numbers"), "{error}");
    let error = open_text(
        "buffers.z = { type = 'c64', shape = [1] }\nnodes = [{ if = 'z', body = [] }]",
        Format::Toml,
    )
    .unwrap_err();
    assert!(error.to_string().contains("`z` holds c64"), "{error}");
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Array {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    let file = tempfile::Builder::new().suffix(".npy").tempfile().unwrap();
    let length = (header.len() as u16).to_le_bytes();
    fs::write(&file, [&b"\x93NUMPY\x01\0"[..], &length, header.as_bytes(), data].concat()).unwrap();
    Array::load(&file).unwrap()
}

#[test]
fn a_record_npy_is_read_in_any_order_and_converts_by_its_fields_names() {
    let record =
        |id: u8| [&[id][..], &f32::from(id).to_be_bytes(), &[9, 9], &f64::from(id).to_le_bytes()].concat();
    let descr = "[('id', '|u1'), ('y', '>f4'), ('', '|V2'), (('a title', 'x'), '<f8')]";
    let array = npy(descr, "True", "(2, 2)", &[0, 2, 1, 3].map(record).concat());
    assert_eq!(array.element_type().to_string(), "{id: u8, y: f32 @ 1, x: f64 @ 7} of 15 bytes");
    let converted = array.clone().convert(PARTICLE.parse().unwrap()).unwrap();
    assert_eq!(converted.to_vec::<Particle>().unwrap(), particles(4, 1.0, 0));
    assert!(array.convert("{z: f32}".parse().unwrap()).unwrap_err().to_string().contains("no field `z`"));
}

#[test]
fn a_complex_npy_loses_no_imaginary_part() {
    let bytes = [1.0, 0.0, 2.0, 0.5].map(f64::to_be_bytes).concat();
    let array = npy("'>c16'", "False", "(2,)", &bytes);
    assert_eq!(array.to_vec::<Complex<f32>>().unwrap(), [Complex::new(1.0, 0.0), Complex::new(2.0, 0.5)]);
    assert!(array.to_vec::<f64>().unwrap_err().to_string().contains("element 1 has the imaginary part 0.5"));
    assert_eq!(Array::new([1], &[3u8]).unwrap().to_vec::<Complex<f64>>().unwrap(), [Complex::new(3.0, 0.0)]);
}

#[test]
fn types_go_to_numpy_and_back() {
    for (text, descr) in [
        ("c64", "'<c8'"),
        ("{} of 3 bytes", "'|V3'"),
        ("{a: u8, b: {z: c128}[2]}", "[('a', '|u1'), ('', '|V15'), ('b', [('z', '<c16')], (2,))]"),
    ] {
        let ty: ElementType = text.parse().unwrap();
        assert_eq!((&*ty.to_numpy(), ElementType::from_numpy(descr)), (descr, Ok(ty)));
    }
    assert_eq!(ElementType::from_numpy("|b1"), Ok(ElementType::U8));
    assert!(ElementType::from_numpy(">f4").unwrap_err().to_string().contains("byte order"));
}
