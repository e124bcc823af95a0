use super::preprocess::preprocess;
use super::{Answers, Asks, Kernel, Reason, Unit};
use crate::types::{Source, SourceFile};

fn expanded(text: &str, options: &str) -> Result<String, Reason> {
    Ok(preprocess(&Source::new(text).options(options), &[], &Answers::default())?.tokens.join(" "))
}

fn parse(text: &str) -> Result<Unit, Reason> {
    Unit::parse(&Source::new(text), &[], &Answers::default())
}

fn kernel(text: &str) -> Result<Kernel, Reason> {
    Kernel::new(&parse(text)?, "k")
}

fn body(statements: &str) -> Result<Kernel, Reason> {
    kernel(&format!("kernel void k(global int* x) {{ int i = get_global_id(0); {statements} }}"))
}

#[test]
fn macros_expand_as_in_c() {
    for (text, wanted) in [
        ("#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)", "2 * 9 * g"),
        ("#define x x + 1\nx", "x + 1"),
        ("#define f (a)\nf(1)", "( a ) ( 1 )"),
        (
            "#define cat(a, b) a ## b\n#define N 4\ncat(N, N) cat(, N) cat(float, 4) cat(<, <)",
            "NN 4 float4 <<",
        ),
        ("#define v(a, ...) a(__VA_ARGS__)\nv(f, 1, (2, 3)) v(g)", "f ( 1 , ( 2 , 3 ) ) g ( )"),
        ("#define s(a) #a\ns(unroll 4)", "\"unroll 4\""),
        ("\u{feff}a\\\r\nb /* c\n*/ 1e+3f // d\\\ne\n'\\'' \"//\"", "ab 1e+3f '\\'' \"//\""),
        ("#define U 4\n#pragma unroll U\nfor", "#pragma unroll 4 for"),
        ("#define fp float\n#pragma clang fp contract(on)\nfp", "#pragma clang fp contract ( on ) float"),
    ] {
        assert_eq!(expanded(text, "").unwrap(), wanted, "{text}");
    }
}

#[test]
fn conditions_follow_options_and_leave_guesses_for_the_compiler() {
    let text =
        "#if defined(A) && A * 2 > 0x3 ? 1 : 0\na\n#elif !defined B\n#if 1\nb\n#endif\n#else\nc\n#endif";
    let found = ["-DA=2", "-D A", "-D B"].map(|options| expanded(text, options).unwrap());
    assert_eq!(found, ["a", "b", "c"]);
    let guessed = parse("#ifdef cl_khr_fp64\n#ifdef VENDOR\n#endif\n#endif").unwrap().guesses;
    let guessed: Vec<_> = guessed.iter().map(|guess| (&*guess.condition, guess.holds)).collect();
    assert_eq!(guessed, [("defined VENDOR", false), ("defined cl_khr_fp64", true)]);
}

#[test]
fn text_past_the_limits_or_out_of_sight_is_refused() {
    let doubling: String = (1..40).map(|n| format!("#define m{n} m{0} m{0}\n", n - 1)).collect();
    let nested = format!("#define f(a) a\n{}1{}", "f(".repeat(1000), ")".repeat(1000));
    let deep = format!("#if {}1\n#endif", "(".repeat(100_000));
    for text in [&(doubling + "m39"), &nested, &deep, "#include \"unseen.h\"", "#define f(a) a\nf(1"] {
        assert!(expanded(text, "").is_err(), "{}", &text[..15]);
    }
    assert!(expanded("", "-include hidden.h").is_err());
    assert!(expanded("#define s(a) #a\ns(1+2)", "").is_err());
}

#[test]
fn macros_and_helpers_hide_nothing() {
    let text = "#define J(a, b) a##b\nvoid wait() { J(bar, rier)(0); }\nkernel void k() { wait(); }";
    assert!(kernel(text).unwrap().cooperates);
    let text = "int far(void) { return get_num_groups(0); } int near() { return far(); } kernel void k() { near(); }";
    assert_eq!(kernel(text).unwrap().asks, Asks::Groups);
    assert!(!kernel("kernel void other() { barrier(0); } kernel void k() {}").unwrap().cooperates);
    for statement in
        ["printf(\"a\");", "get_sub_group_id();", "__builtin_x();", "(get_group_id)(0);", "asm(\"\");"]
    {
        assert!(body(statement).is_err(), "{statement}");
    }
    assert!(kernel("global int count; kernel void k() { count++; }").is_err());
    assert!(kernel("global int all[] = {1}; kernel void k() { all[0]++; }").is_err());
}

#[test]
fn only_plain_indexing_allows_a_register() {
    for (statement, plain) in [
        ("x[i] = i & x[i];", true),
        ("if (i) x[i]++; else x[i] = 0;", true),
        ("atomic_inc(&x[i]);", false),
        ("atomic_inc((global int*)&(x[i]));", false),
        ("x += i; x[0] = 1;", false),
        ("{ int x[2]; int* p = x; }", true),
    ] {
        assert_eq!(body(statement).unwrap().parameters[0].only_indexed, plain, "{statement}");
    }
}

#[test]
fn local_variables_are_found() {
    assert!(body("if (i) {} __local float a[4][2], b;").unwrap().has_locals());
    assert!(!body("local float* p = 0;").unwrap().has_locals());
    assert!(body("const int n = 4; local float a[n];").unwrap().has_locals());
    assert!(body("float b[4]; local float a[sizeof(b)];").is_err());
}

#[test]
fn a_constant_pointer_is_kept_only_where_something_could_hold_it() {
    let head = "typedef struct { float a[2], b; } P; constant float table[] = {1, 2};
                float first(constant float* all) { return *all; }
                kernel void k(constant P* p, constant float* c, global float* x)";
    for (statements, is_copied) in [
        ("*x = p->b + table[1] + c[1] + vload2(0, c).x;", true),
        ("*x = p->b + *c + first(table);", true),
        ("*x = first(c);", false),
        ("*x = first(&p->b);", false),
        ("struct { constant float* c; } s = {c}; *x = *s.c;", false),
        ("*x = *(constant int*)(size_t)p->a;", false),
    ] {
        assert_eq!(kernel(&format!("{head} {{ {statements} }}")).is_ok(), is_copied, "{statements}");
    }
}

#[test]
fn barriers_that_some_items_may_miss_are_found() {
    for (statements, diverges) in [
        ("if (i) return; barrier(0);", true),
        ("for (;;) { barrier(0); if (i) return; }", true),
        ("for (int n = 0; n < i; n++) barrier(0);", true),
        ("int n = 0; if (x[i]) n = 1; if (n) barrier(0);", true),
        ("for (int n = 0; n < 4; n++) { if (i == n) continue; barrier(0); }", true),
        ("barrier(0); if (i) return; x[i] = 1;", false),
        ("if (get_group_id(0) > 1) return; barrier(0);", false),
        ("for (int n = get_local_size(0); n; n /= 2) { if (i < n) x[i]++; barrier(0); }", false),
    ] {
        assert_eq!(body(statements).unwrap().diverges, diverges, "{statements}");
    }
}

#[test]
fn constructs_that_drivers_compile_unsteadily_are_found() {
    for (statements, nests) in [
        ("barrier(0); if (i) x[i] = 1; barrier(0); if (i) return;", false),
        ("while (x[0]) barrier(0);", true),
        ("if (x[0]) return; barrier(0);", true),
    ] {
        assert_eq!(body(statements).unwrap().nests_barriers, nests, "{statements}");
    }
    for (statements, carries) in [
        ("float f = 2 * i; while (i--) { float g; g = f * f; f += g * 3; }", false),
        ("float f = 2.0f * i; f += 1; x[0] = f; float g = f * f; x[1] = g + 1;", false),
        ("float f = 2.0f * i; x[0] = f + 1; x[1] = f;", true),
        ("int n = 1; while (i--) n *= 3;", false),
        ("float f = 1; while (i--) f *= 3;", true),
        ("float f = 1; if (i) f = -(f * 3);", true),
    ] {
        assert_eq!(body(statements).unwrap().unsteady_product.is_some(), carries, "{statements}");
    }
    for (statements, may_hoist) in [
        ("float f = x[i], g = 1; for (int n = x[0]; n; n--) g = fabs(2 / f + sqrt(g)); x[i] = g;", true),
        (
            "float f = x[i], g = 1; for (int n = x[0]; n; n--) { float h = x[n]; g += h / f; } x[i] = g;",
            false,
        ),
        ("float f = x[i], p = f * f, g = 1; for (int n = x[0]; n; n--) g = p - x[n]; x[i] = g;", true),
        ("float f = x[0]; x[i] = 1 / f + x[i];", true),
        ("float f = x[0], p = f * f; p += x[i]; x[i] = p;", true),
        ("float f = x[0]; x[i] += x[i] / f;", false),
        ("float f = x[0], rate = 1 / f; x[i] += rate * x[i];", false),
        (
            "float f = x[0], sum = 0; for (int n = 0; n < 9; n++) sum += x[i + n]; sum /= f; x[i] = sum;",
            false,
        ),
        ("for (int n = 0; n < 9; n++) x[n + x[0] / 2] = 1.0f / 3 + n;", false),
    ] {
        assert_eq!(body(statements).unwrap().may_hoist_addend, may_hoist, "{statements}");
    }
}

#[test]
fn what_is_not_understood_spoils_only_the_kernels_that_use_it() {
    let text = "enum { A = __LINE__ }; float sin(int a) { return a; } void odd() { @ }
                kernel void a(global int* x) { *x = A; } kernel void b() { sin(1); } kernel void c() { odd(); }
                kernel void k() {}";
    let unit = parse(text).unwrap();
    assert_eq!(
        ["a", "b", "c", "k"].map(|name| Kernel::new(&unit, name).is_ok()),
        [false, false, false, true]
    );
}

#[test]
fn deep_source_is_refused_and_long_source_is_read() {
    for open in ["(", "{", "-", "x[", "if (1) ", "x[0] = ", "1 ? 1 : "] {
        assert!(body(&open.repeat(100_000)).is_err(), "{open}");
    }
    assert!(body(&format!("x[0] = {}1;", "i + ".repeat(100_000))).is_ok());
}

#[test]
fn damaged_text_never_panics() {
    let whole = "#define A(x, ...) x ## 1\n#if A(2) > 1\ntypedef enum { P, Q } e; constant int c[] = {1};\n#endif\n\
                 int f(int a) { return a; } kernel void k(global int* x, e y) { local int t[2]; x[0] = f(t[P]); }";
    let mut rng = fastrand::Rng::with_seed(1);
    let mut read = 0;
    for _ in 0..3000 {
        let mut text = whole.to_owned();
        for _ in 0..rng.u8(1..4) {
            let start = rng.usize(..text.len());
            text.replace_range(
                start..(start + rng.usize(..12)).min(text.len()),
                ["", "(", "}", "{", "]", "#", "\n"][rng.usize(..7)],
            );
        }
        read += usize::from(kernel(&text).is_ok());
    }
    assert!(kernel(whole).is_ok() && (1..3000).contains(&read), "{read}");
}

#[test]
fn tokens_know_their_lines_through_comments_splices_macros_and_headers() {
    let text = "/* one\n two */ int a;\n#define PAIR(x) int x, \\\n b\nPAIR(\nc);\n#include \"h\"\nint \\\ne;\n#line 70 \"made.cl\"\nint f;";
    let file =
        |name: &str, text: &str, includes| SourceFile { name: name.into(), text: text.into(), includes };
    let files = [file("main.cl", text, vec![("\"h\"".into(), 1)]), file("h", "\n\nint d;", Vec::new())];
    let unit = Unit::parse(&Source::new(text), &files, &Answers::default()).unwrap();
    let found = ["a", "b", "c", "d", "e", "f"].map(|name| {
        unit.location(unit.tokens.iter().position(|token| &**token == name).unwrap()).to_string()
    });
    assert_eq!(found, ["main.cl:2", "main.cl:5", "main.cl:6", "h:3", "main.cl:9", "made.cl:70"]);
    assert!(parse("int a;\n\n#pragma odd").err().unwrap().ends_with("(<source>:3)"));
    assert!(body("\nunheard_of();").err().unwrap().ends_with("`unheard_of` (<source>:2)"));
}

#[test]
fn a_condition_that_wraps_in_unsigned_arithmetic_is_not_guessed() {
    for condition in ["4u - 8 < 0", "0xFFFFFFFFFFFFFFFF > 1"] {
        assert!(expanded(&format!("#if {condition}\n#endif"), "").is_err(), "{condition}");
    }
    assert_eq!(expanded("#if 8u - 4 > 0 \na\n#endif", "").unwrap(), "a");
}

#[test]
fn constants_are_kept_from_a_kernel_that_would_do_arithmetic_on_floats_with_them() {
    for (statements, folds) in [
        ("x[i] += w * 0.1f;", true),
        ("float s; if (i < w) { s = w; x[i] += s * 0.1f; }", true),
        ("int k; if (i < w) for (k = 0; k < w; k++) x[i] += exp((float)k);", true),
        ("float t[2] = {0.1f, 0.2f}; for (int k = 0; k < 2; k++) x[i] += t[k] * t[1 - k];", true),
        ("x[i] = mad(w, 0.1f, x[i]);", true),
        ("float s = 0; for (int k = 0; k < w; k++) s += x[k * w + i] * gain; x[i] = sqrt(s) / w;", false),
        ("float t[2]; t[0] = x[i]; x[i] = t[0] * t[0] + i * 0.1f + gain * w + 2 * 0.1f;", false),
    ] {
        let text = format!(
            "kernel void k(int w, global float* x, float gain) {{ int i = get_global_id(0); {statements} }}"
        );
        let unit = parse(&text).unwrap();
        let kernel = Kernel::new(&unit, "k").unwrap();
        let unknown = kernel.parameters[1..].iter().map(|parameter| parameter.symbol);
        assert_eq!(super::variation::may_fold_floats(&unit, kernel.item, unknown), folds, "{statements}");
    }
}
