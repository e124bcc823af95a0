use super::{Cells, Footprint, Geometry, Given, Reader};
use crate::clc::{Answers, Unit};
use crate::types::Source;

const WIDTH: usize = 30;
const HEIGHT: usize = 20;
const LEN: i128 = (WIDTH * HEIGHT) as i128;

const HELPERS: &str = "
    typedef struct { float near; float far[2]; } Pair;
    enum { ONE = 1 };
    int limit(int v, int size) { if (v < 0) return 0; if (v >= size) return size - 1; return v; }
    void put(global float* to, int at) { to[at] = 1; }
    void redirect(global float** pointer, global float* to) { *pointer = to; }";

/// The footprints of `a` and `b` in a launch that is larger than they are.
fn both(statements: &str, is_flat: bool) -> [Footprint; 2] {
    let text = format!(
        "{HELPERS} kernel void k(global float* a, global float* b, int w, int h, int free) {{
            int x = get_global_id(0), y = get_global_id(1), i = y * w + x, n = w * h;
            {statements}
        }}"
    );
    let unit = Unit::parse(&Source::new(text), &[], &Answers::default()).unwrap();
    let (global, local, inner_extents): (&[usize], &[usize], _) =
        if is_flat { (&[640], &[64], vec![]) } else { (&[32, 24], &[8, 8], vec![WIDTH]) };
    let cells = Given::Cells(Cells { bytes: 4, inner_extents, row: WIDTH, items: 1 });
    let given =
        [cells.clone(), cells, Given::Integer(WIDTH as i128), Given::Integer(HEIGHT as i128), Given::Unknown];
    let reader = Reader::new(&unit, "k").unwrap();
    let all = reader.footprints(Some(Geometry { global, local, offset: &[] }), &given).unwrap();
    [all[0].clone(), all[1].clone()]
}

fn describe(footprint: &Footprint) -> String {
    let replaces = footprint.replaced_below >= footprint.bytes.end;
    let mode = match (footprint.reads, footprint.writes) {
        (_, true) if replaces => "overwrite",
        (true, true) => "read_write",
        (false, true) => "write",
        (true, false) => "read",
        (false, false) => return "none".into(),
    };
    let pattern = match footprint.halo {
        _ if footprint.is_own_cell => " element".into(),
        Some(rows @ ..5) => format!(" halo {rows}"),
        _ => String::new(),
    };
    let is_inside = footprint.bytes.start >= 0 && footprint.bytes.end <= 4 * LEN;
    let range = format!("{}..{}", footprint.bytes.start / 4, footprint.bytes.end / 4);
    format!("{mode}{pattern} {}", if is_inside { &range } else { "anywhere" })
}

#[track_caller]
fn check(is_flat: bool, cases: &[(&str, &str)]) {
    for (statements, wanted) in cases {
        assert_eq!(describe(&both(statements, is_flat)[0]), *wanted, "{statements}");
    }
}

#[test]
fn an_item_that_certainly_writes_its_own_element_overwrites() {
    let whole = "overwrite element 0..600";
    check(
        false,
        &[
            ("if (x < w && y < h) a[i] = b[i];", whole),
            ("if (x >= w || y >= h) return; a[i] = 0; for (int k = 0; k < free; k++) a[i] += 1;", whole),
            ("if (!(x < w) || h <= y) return; if (b[i] > 0) *(a + i) = 1; else put(a + x, y * w);", whole),
            ("if (x < w && y < h && b[i] > 0) a[i] = 1;", "write element 0..600"),
            ("if (x < w && y < h) { if (free) return; a[i] = 1; }", "write element 0..600"),
            ("if (x < w && y < h) while (free--) a[i] = 1;", "write element 0..600"),
            ("if (x < w && y < h) switch (free) { case 1: a[i] = 1; }", "write element 0..600"),
            ("if (x < w && y < h) a[i] *= 2;", "read_write element 0..600"),
            ("if (x > 0 && x < w && y < h) a[i] = 1;", "write element 1..600"),
            // The spare work items of one row write the start of the next.
            ("if (i < n) a[i] = 1;", "write halo 1 0..600"),
        ],
    );
    check(
        true,
        &[
            ("if (x < 100) a[x] = 1;", "overwrite element 0..100"),
            ("size_t j = get_group_id(0) * get_local_size(0) + get_local_id(0); if (j < n) a[j] = 1;", whole),
            ("if (x < n) a[x / w * w + x % w] = 1;", whole),
            ("if (x < free) a[x] = 1;", "write element anywhere"),
        ],
    );
}

#[test]
fn neighbours_make_a_halo_however_their_indices_are_clamped() {
    let inside = |statements: &str| format!("if (x >= w || y >= h) return; {statements}");
    for (statements, wanted) in [
        ("b[i] = a[max(y - 1, 0) * w + x] + a[min(y + ONE, h - 1) * w + x];", "read halo 1 0..600"),
        ("b[i] = a[y * w + (x > 0 ? x - 1 : x)];", "read halo 0 0..599"),
        ("if (y > 1) b[i] = a[i - 2 * w];", "read halo 2 0..540"),
        ("for (int k = 0; k < w; k++) b[i] += a[y * w + k];", "read halo 0 0..600"),
        (
            "for (int d = -2; d <= 2; d++) b[i] += a[clamp(y + d, 0, h - 1) * w + limit(x + d, w)];",
            "read halo 2 0..600",
        ),
        ("b[i] = a[(y + 1) % h * w + x];", "read 0..600"),
        ("b[i] = a[x * h + y];", "read 0..600"),
    ] {
        check(false, &[(&inside(statements), wanted)]);
    }
}

#[test]
fn what_might_wrap_or_comes_from_data_reaches_anywhere() {
    check(
        true,
        &[
            ("a[(uchar)x] = 1;", "write 0..256"),
            ("a[(char)x] = 1;", "write anywhere"),
            ("uint u = x; if (u - 1 < 10) a[u - 1] = 1;", "write anywhere"),
            ("if (x * 0x10000000 < 5) a[x] = 1;", "write element anywhere"),
            ("if (x - 5 < 10u) return; if (x < 5) a[300] = 1;", "write 300..301"),
            ("a[(int)b[0]] = 1;", "write anywhere"),
            ("a[(int)b[0] & 15] = 1;", "write 0..16"),
            ("for (uchar k = 250; k != 4; k++) a[k] = 1;", "write 0..256"),
            ("for (int k = 7; k < 50; k += 3) a[k] = 1;", "write 7..50"),
            ("int k = 9; do a[k] = 1; while (--k > 20);", "write anywhere"),
            ("int k = 0; while (free--) k++; a[k] = 1;", "write anywhere"),
            ("int k = 0; frexp(b[0], &k); a[k] = 1;", "write anywhere"),
            ("int k = 0; switch (free) { case 1: k = 700; default: a[k] = 1; }", "write anywhere"),
        ],
    );
}

#[test]
fn pointers_are_followed_through_casts_helpers_and_built_ins() {
    check(
        true,
        &[
            ("b[0] = vload4(2, a + 1).x;", "read 9..13"),
            ("vstore3((float3)(0), 2, a);", "write 6..9"),
            ("((global float2*)a)[3].y = 1;", "write 6..8"),
            ("atomic_inc((global int*)&a[5]);", "read_write 5..6"),
            ("sincos(b[0], a + 2);", "write 2..3"),
            ("b[0] = ((global Pair*)a)[x].far[1];", "read anywhere"),
            ("global float* p = ((global Pair*)a)->far; *p = 1;", "write anywhere"),
            ("global float* p = a; while (free--) b[0] += *p++;", "read anywhere"),
            ("if (a != b && a - b > 0) b[0] = sizeof a[0];", "none"),
        ],
    );
}

#[test]
fn a_pointer_that_is_lost_sight_of_may_do_anything() {
    for statements in [
        "*(free ? a : b) = 1;",
        "global float* p = b; if (free) p = a; *p = 1;",
        "global float* p = b; while (free--) { *p = 1; p = a; }",
        "global float* p; for (;;) { p = a; if (free) break; p = 0; } *p = 1;",
        "global float* p = b; while (free--) while (x--) { *p = 1; p = a; }",
        "global float* p = b; redirect(&p, a); *p = 1;",
        "global float* all[] = {a, b}; *all[free] = 1;",
        "struct { global float* p; } s; s.p = a; *s.p = 1;",
        "*(global float*)(size_t)a = 1;",
        "global float* p = b; switch (free) { case 1: p = a; } *p = 1;",
    ] {
        assert_eq!(describe(&both(statements, true)[0]), "read_write anywhere", "{statements}");
    }
}

#[test]
fn the_rounds_of_nested_loops_multiply() {
    let text = "void spin(int n) { for (int k = 0; k < n; k++) {} }
                kernel void k(int n, int m) { for (int j = m; j > 0; j--) spin(n); }";
    let unit = Unit::parse(&Source::new(text), &[], &Answers::default()).unwrap();
    let rounds = |n, m| Reader::new(&unit, "k").unwrap().most_rounds(&[n, Given::Integer(m)]).unwrap();
    assert_eq!([rounds(Given::Integer(5), 3), rounds(Given::Integer(0), 3)], [15, 3]);
    assert!(rounds(Given::Unknown, 1) > 1 << 30);
}

#[test]
fn endless_and_huge_kernels_are_given_up_on() {
    let doubling: String = (1..40).map(|n| format!("void f{n}() {{ f{0}(); f{0}(); }}", n - 1)).collect();
    let long = format!("kernel void k() {{ int i = {}1; }}", "1 + ".repeat(100_000));
    for text in [
        format!("void f0() {{}} {doubling} kernel void k() {{ f39(); }}"),
        "void f(int n) { f(n); } kernel void k() { f(1); }".into(),
        "kernel void k() { again: goto again; }".into(),
        long,
    ] {
        let unit = Unit::parse(&Source::new(text), &[], &Answers::default()).unwrap();
        assert!(Reader::new(&unit, "k").unwrap().footprints(None, &[]).is_err());
    }
}

#[test]
fn a_store_to_an_indexed_lane_or_through_an_address_as_a_number_is_seen() {
    check(
        true,
        &[
            ("if (x < 150) for (int c = 0; c < 4; c++) ((global float4*)a)[x][c] = 1;", "write 0..600"),
            ("*(global float*)(as_ulong(a) + 4 * x) = 1;", "read_write anywhere"),
        ],
    );
}
