//! The disk cache of binaries.

use std::fs;
use std::path::Path;

use clflow::opencl::{Context, Source};

use super::programs::{STORE, stored};
use super::{context, on_each_device};

/// Builds in a fresh context, and gives the kernel's result and whether it came from the cache.
pub fn build(cache: &Path, device: usize, source: &Source) -> (i32, bool) {
    let context = Context::all().unwrap();
    context.set_cache_dir(Some(cache.to_owned()));
    let program = context.program(device, source).unwrap();
    (stored(&context, &program), program.is_from_cache())
}

#[test]
fn a_changed_source_option_or_nested_header_is_noticed() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(dir.path().join(name), text).unwrap();
    let source = |own: i32, option: i32| {
        let text = format!("#include \"outer.h\"\n#define VALUE ({own} + OPTION + OUTER + INNER)\n{STORE}");
        Source::new(text).path(dir.path().join("k.cl")).options(&format!("-DOPTION={option}"))
    };
    let build = |source: Source| build(&dir.path().join("cache"), 0, &source);
    write("outer.h", "#include \"inner.h\"\n#define OUTER 100");
    write("inner.h", "#define INNER 1000");
    assert_eq!(build(source(1, 10)), (1111, false));
    assert_eq!(build(source(1, 10)), (1111, true));
    assert_eq!(build(source(2, 10)), (1112, false));
    assert_eq!(build(source(1, 20)), (1121, false));
    write("inner.h", "#define INNER 2000");
    assert_eq!(build(source(1, 10)), (2111, false));
    write("outer.h", "#include \"inner.h\"\n#define OUTER 200");
    assert_eq!(build(source(1, 10)), (2211, false));
    assert_eq!(build(source(1, 10)), (2211, true));
}

#[test]
fn one_context_notices_a_changed_header_however_it_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let context = context();
    context.set_cache_dir(Some(dir.path().join("cache")));
    for head in ["#include \"value.h\"", "#define NAME \"value.h\"\n#include NAME"] {
        let source = Source::new(format!("{head}\n{STORE}")).path(dir.path().join("k.cl"));
        for value in [1, 2] {
            fs::write(dir.path().join("value.h"), format!("#define VALUE {value}")).unwrap();
            assert_eq!(stored(&context, &context.program(0, &source).unwrap()), value);
        }
    }
}

#[test]
fn a_changed_header_is_noticed_however_its_directive_is_spelt() {
    let dir = tempfile::tempdir().unwrap();
    let directives = [
        "# /* why */ include /* \n */ \"value.h\"",
        "#inc\\\nlude \\\r\n\"value.h\"",
        "#include \"val\\\nue.h\"",
        "#import \"value.h\"",
        "%:include <value.h>",
    ];
    for directive in directives {
        let source = Source::new(format!("{directive}\n{STORE}")).path(dir.path().join("k.cl"));
        for value in [1, 2] {
            fs::write(dir.path().join("value.h"), format!("#define VALUE {value}\n")).unwrap();
            assert_eq!(build(&dir.path().join("cache"), 0, &source), (value, false), "{directive}");
        }
    }
}

#[test]
fn a_damaged_file_is_rebuilt_and_replaced() {
    let source = Source::new(STORE).options("-D VALUE=7");
    on_each_device(|_, device| {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(build(dir.path(), device, &source), (7, false));
        let file = fs::read_dir(dir.path().join("programs")).unwrap().next().unwrap().unwrap().path();
        let good = fs::read(&file).unwrap();
        let mut flipped = good.clone();
        flipped[good.len() - 100] ^= 0x10;
        for damaged in [&good[..good.len() / 2], &flipped, &[]] {
            fs::write(&file, damaged).unwrap();
            assert_eq!(build(dir.path(), device, &source), (7, false));
            assert_eq!(build(dir.path(), device, &source), (7, true));
        }
    });
}

#[test]
fn a_cache_that_cannot_be_written_does_not_fail_the_build() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(build(not_a_folder.path(), 0, &Source::new(STORE).options("-D VALUE=7")), (7, false));
}

#[test]
fn a_cached_program_keeps_its_resolved_signatures_and_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let source = Source::new("#warning kept\ntypedef float real; kernel void k(global real* x) {}");
    let [cold, warm] = [context(), context()].map(|context| {
        context.set_cache_dir(Some(dir.path().to_owned()));
        context.program(0, &source).unwrap()
    });
    assert!(warm.is_from_cache() && warm.build_log().contains("kept"));
    assert_eq!(warm.signatures(), cold.signatures());
    assert_eq!(warm.signatures()[0].parameters[0].type_name, "float");
}
