//! Programs, their logs and signatures, and kernels' arguments.

use std::fs;

use clflow::opencl::{Context, Error, NdRange, Program, Source};
use clflow::{ParameterKind, Sampling};

use super::{ADD, adder, assert_refused, buffer, context, launch, on_each_device};

/// A kernel that stores the macro `VALUE`.
pub const STORE: &str = "kernel void store(global int* x) { *x = VALUE; }\n";

pub fn stored(context: &Context, program: &Program) -> i32 {
    let x = buffer(context, program.device(), &[0]);
    let mut store = program.kernel("store").unwrap();
    store.set_memory(0, Some(x.memory())).unwrap();
    launch(context, &store, NdRange::new([1])).unwrap();
    x.to_vec().unwrap()[0]
}

#[test]
fn programs_come_from_a_string_a_file_a_reader_and_binaries() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store.cl");
    fs::write(&path, format!("\u{feff}// é\r\n{}", STORE.replace('\n', "\r\n"))).unwrap();
    on_each_device(|context, device| {
        let sources =
            [Ok(Source::new(STORE)), Source::from_file(&path), Source::from_reader(STORE.as_bytes())];
        let programs =
            sources.map(|source| context.program(device, &source.unwrap().options("-D VALUE=7")).unwrap());
        programs.iter().for_each(|program| assert_eq!(stored(context, program), 7));

        let binary = programs[0].binary().unwrap();
        let loaded = context.program_from_binary(device, &binary).unwrap();
        assert_eq!((stored(context, &loaded), loaded.signatures()), (7, programs[0].signatures()));
        assert_refused(context.program_from_binary(device, &binary[..binary.len() / 2]), "damaged");
        // SAFETY: the binary is as the driver gave it.
        match unsafe { context.program_from_driver_binary(device, &programs[0].driver_binary().unwrap()) } {
            Ok(loaded) => assert_eq!(stored(context, &loaded), 7),
            undescribed => assert_refused(undescribed, "CL_KERNEL_ARG_INFO_NOT_AVAILABLE"),
        }
    });
}

#[test]
fn comments_may_be_in_another_encoding_than_utf_8() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("value.h"), b"#define VALUE 7 // caf\xe9\n").unwrap();
    fs::write(dir.path().join("k.cl"), [b"/* \xa9 */\n#include \"value.h\"\n", STORE.as_bytes()].concat())
        .unwrap();
    let context = context();
    let program = context.program(0, &Source::from_file(dir.path().join("k.cl")).unwrap()).unwrap();
    assert_eq!(stored(&context, &program), 7);

    let graph = r#"
        programs.main.path = "k.cl"
        programs.other.source = ""
        buffers.x = { type = "i32", shape = [1] }
        nodes = [{ kernel = "store", global = [1], args = ["x"] }]
    "#;
    fs::write(dir.path().join("g.toml"), graph).unwrap();
    let check = std::process::Command::new(env!("CARGO_BIN_EXE_clflow"))
        .arg("run")
        .arg(dir.path().join("g.toml"))
        .status();
    assert!(check.unwrap().success());
}

#[test]
fn typedefs_are_resolved_in_a_source_that_defines_kernel_or_calls_one() {
    let heads = ["#define kernel __kernel", "kernel void inner(int i) {}\nvoid outer() { inner(1); }"];
    for head in heads {
        let text = format!("{head}\ntypedef short half_word; kernel void a(global half_word* x) {{}}");
        let program = context().program(0, &Source::new(text)).unwrap();
        assert_eq!(program.kernel("a").unwrap().signature().parameters[0].type_name, "short");
    }
}

#[test]
fn unreadable_sources_are_refused_with_the_cause() {
    assert_refused(Source::from_file("no such file.cl"), "no such file.cl");
    assert_refused(Source::from_reader(&b"\xff\xfek\0"[..]), "UTF-8");
    assert_refused(Source::from_reader(std::io::repeat(b' ')), "limit of 64 MiB");
    assert_refused(context().program(0, &Source::new("k\0e\0")), "NUL");
    assert_refused(context().program(0, &Source::new(ADD).options("\0")), "NUL");
    assert_refused(context().program(0, &Source::new(ADD)).unwrap().kernel("adds"), "did you mean `add`");
}

#[test]
fn equal_sources_are_built_once_even_by_racing_threads() {
    let context = context();
    let build = || context.program(0, &Source::new(ADD)).unwrap();
    let programs =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(build)).map(|it| it.join().unwrap()));
    assert_eq!(context.programs(), programs[..1]);
    drop(programs);
    let calls = context.calls();
    build();
    assert_eq!(context.calls(), calls);
}

#[test]
fn headers_are_found_beside_a_path_with_spaces_and_accents() {
    let dir = tempfile::tempdir().unwrap();
    let home = dir.path().join("mes données");
    fs::create_dir_all(home.join("sous dossier")).unwrap();
    fs::write(
        home.join("sous dossier/a.h"),
        "#pragma once\n#include \"b.h\"\n#include \"c.h\"\nint a() { return 1; }",
    )
    .unwrap();
    fs::write(
        home.join("sous dossier/b.h"),
        "\u{feff}#ifndef B\r\n#define B 20\r\n#include \"a.h\"\r\n#endif",
    )
    .unwrap();
    fs::write(home.join("c.h"), "#define VALUE (a() + B + 300)\n#if 0\n#include \"absent.h\"\n#endif\n")
        .unwrap();
    fs::write(home.join("plain.h"), "#define VALUE 4\n").unwrap();
    on_each_device(|context, device| {
        let value = |head: &str, options: &str| {
            let source = Source::new(format!("{head}\n{STORE}")).path(home.join("k.cl")).options(options);
            stored(context, &context.program(device, &source).unwrap())
        };
        assert_eq!(value("#include \"sous dossier/a.h\"\n#include \"sous dossier/a.h\"", ""), 321);
        assert_eq!(value("#include <a.h>", "-I \"sous dossier\""), 321);
        assert_eq!(value("#define NAME \"plain.h\"\n#include NAME", ""), 4);
    });
}

#[test]
fn build_logs_point_at_the_users_file_and_line() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("en tête.h"), "\nint f() { return in_header; }\n").unwrap();
    let text = "#include \"en tête.h\"\n\nkernel void k(global int* x) { *x = in_source; }";
    on_each_device(|context, device| {
        let source = Source::new(text).path(dir.path().join("my kernels.cl"));
        let Err(Error::Build { log, device: name, .. }) = context.program(device, &source) else { panic!() };
        assert!(log.contains("en tête.h:2:") && log.contains("my kernels.cl:3:"), "{log}");
        assert_eq!(name, context.devices()[device].name());
        assert_eq!(context.live_objects().programs, 0);
        assert_refused(context.program(device, &Source::new("#include \"absent.h\"")), "absent.h");
        assert_refused(
            context.program(device, &Source::new(ADD).options("-no-such-option")),
            "-no-such-option",
        );

        let warned = context.program(device, &Source::new(format!("#warning take care\n{ADD}"))).unwrap();
        assert!(warned.build_log().contains("take care"));
    });
}

#[test]
fn signatures_see_through_typedefs() {
    use ParameterKind::*;
    let source = Source::new(
        "typedef REAL real; typedef real again; typedef uint4 quad; typedef sampler_t lookup;
         typedef struct { int a; float b; } pair; typedef global short* shorts; typedef image2d_t picture;
         kernel __attribute__((reqd_work_group_size(4, 2, 1)))
         void k(global const real* a, again b, constant quad* c, local real* d, lookup e, pair f, shorts g,
                read_only image2d_t h, write_only image2d_t i, unsigned int j, global void* k, sampler_t l,
                picture m) {}",
    );
    on_each_device(|context, device| {
        let program = context.program(device, &source.clone().options("-DREAL=float")).unwrap();
        let [signature] = program.signatures() else { panic!("the probes must not show") };
        let found: Vec<_> = signature
            .parameters
            .iter()
            .map(|it| (&*it.name, it.kind, &*it.type_name, it.read_only))
            .collect();
        let expected = [
            ("a", Global, "float", true),
            ("b", Value, "float", false),
            ("c", Constant, "uint4", true),
            ("d", Local, "float", false),
            ("e", Sampler, "sampler_t", false),
            ("f", Value, "pair", false),
            ("g", Global, "short", false),
            ("h", Image, "image2d_t", true),
            ("i", Image, "image2d_t", false),
            ("j", Value, "uint", false),
            ("k", Global, "void", false),
            ("l", Sampler, "sampler_t", false),
            ("m", Image, "picture", true),
        ];
        assert_eq!(found, expected);
        assert_eq!(signature.required_work_group_size, Some([4, 2, 1]));
    });
}

#[test]
fn an_argument_of_the_wrong_kind_is_an_error() {
    on_each_device(|context, device| {
        let mut add = context.program(device, &Source::new(ADD)).unwrap().kernel("add").unwrap();
        let memory = context.allocate(device, 8).unwrap();
        assert_refused(
            add.set_bytes(0, &[1; 8]),
            "`x` of kernel `add` is a `__global int*`, and cannot take a value",
        );
        assert_refused(add.set_bytes(1, &[1; 8]), "`amount`");
        assert_refused(add.set_scalar(1, 1.0f32), "is a `int`, and cannot take a `float`");
        assert_refused(add.set_memory(1, Some(&memory)), "cannot take the buffer");
        assert_refused(add.set_memory(1, None), "null");
        assert_refused(add.set_local(0, 4), "local memory");
        assert_refused(add.set_sampler(0, &context.sampler(device, Sampling::default()).unwrap()), "sampler");
        assert_refused(add.set_bytes(2, &[0]), "has 2 parameters");
        assert_refused(
            add.set_memory(0, Some(&self::context().allocate(device, 8).unwrap())),
            "another context",
        );
        add.set_memory(0, Some(&memory)).unwrap();
        assert_refused(launch(context, &add, NdRange::new([1])), "no argument for `amount`");
    });
}

#[test]
fn vectors_local_memory_and_null_pointers_reach_the_kernel() {
    let source = Source::new(
        "kernel void k(global int* out, global int* absent, local int* shared, int3 v) {
             shared[get_local_id(0)] = absent ? -1 : v.z + get_global_id(0);
             barrier(CLK_LOCAL_MEM_FENCE);
             out[get_local_id(0)] = shared[1 - get_local_id(0)];
         }",
    );
    on_each_device(|context, device| {
        let out = buffer(context, device, &[0, 0]);
        let mut kernel = context.program(device, &source).unwrap().kernel("k").unwrap();
        kernel.set_memory(0, Some(out.memory())).unwrap();
        kernel.set_memory(1, None).unwrap();
        kernel.set_local(2, 8).unwrap();
        kernel.set_bytes(3, bytemuck::bytes_of(&[1, 2, 30, 0])).unwrap();
        launch(context, &kernel, NdRange { offset: [4, 0, 0], ..NdRange::new([2]).with_local([2]) }).unwrap();
        assert_eq!(out.to_vec().unwrap(), [35, 34]);
    });
}

#[test]
fn only_a_changed_argument_reaches_the_driver() {
    let context = context();
    let x = buffer(&context, 0, &[0]);
    let mut add = adder(&context, &x, 1);
    let calls = context.calls();
    add.set_memory(0, Some(x.memory())).unwrap();
    add.set_scalar(1, 1).unwrap();
    assert_eq!(context.calls(), calls);

    context.fail_call(1);
    add.set_scalar(1, 2).unwrap_err();
    add.set_scalar(1, 2).unwrap();
    drop(x);
    // Drivers reuse the address of the buffer just freed.
    for start in 0..10 {
        let x = buffer(&context, 0, &[start]);
        let calls = context.calls();
        add.set_memory(0, Some(x.memory())).unwrap();
        assert_eq!(context.calls(), calls + 1);
        launch(&context, &add, NdRange::new([1])).unwrap();
        assert_eq!(x.to_vec().unwrap(), [start + 2]);
    }
}

#[test]
fn what_a_caller_can_recover_from_has_its_own_error() {
    let context = super::context();
    let program = context.program(0, &Source::new(super::ADD)).unwrap();
    assert!(matches!(program.kernel("ad"), Err(Error::NoKernel { name, .. }) if name == "ad"));
    assert!(matches!(context.program_from_binary(0, b"not a binary"), Err(Error::DamagedBinary)));
    assert!(matches!(context.allocate(0, usize::MAX), Err(Error::TooLarge { bytes: usize::MAX, .. })));
}
