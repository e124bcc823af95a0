//! No text of a kernel, however damaged, deep or huge, makes planning panic, hang or overflow its stack.

use clflow::{Graph, Machine, Options, Plan, view};
use fastrand::Rng;

use crate::support::seeds;

const START: &str = "kernel void k ( global float * in , global float * out , int w , long h ) {";

/// Its tokens are apart, so that they are easily exchanged.
const BODY: &str = "
    #define AT( x , y ) in [ clamp ( y , 0 , w - 1 ) * w + ( x + w - 1 ) % w ] \n
    int x = get_global_id ( 0 ) , y = get_global_id ( 1 ) ; size_t g = get_group_id ( 1 ) ;
    if ( x >= w || y > h ) return ;
    global float * p = out + y * w ;
    for ( long d = - 2 ; d <= 2 ; d += 1 ) { p [ x ] += AT ( x , y + 1 ) + in [ ( d + 2 ) * 4 + ( x >> 1 ) ] ; }
    \n #if 2 > 1 \n
    switch ( w ) { case 1 : vstore4 ( 0 , g * 2 , out ) ; break ; default : p [ y ? y - 1 : h - 1 ] = 1 ; }
    \n #endif \n
    }";

const NUMBERS: [&str; 9] =
    ["0", "1", "3", "31", "65536", "2147483647", "0x80000000", "17592186044415", "0xffffffffffffffffUL"];
const OPERATORS: [&str; 10] = ["+", "-", "*", "/", "%", "<<", ">>", "&", "<", "!="];
const NAMES: [&str; 5] = ["x", "y", "w", "h", "g"];

/// What the plan says of the kernel, or why it is refused.
fn plan(body: &str, global: [usize; 2], numbers: (i32, i64)) -> String {
    let mut graph = Graph::new();
    // SAFETY: it is only planned.
    let program = unsafe { graph.program("main", format!("{START}\n{body}")) };
    let [input, out] = ["in", "out"].map(|name| graph.output::<f32>(name, [64 * 64]));
    graph.kernel(program, "k").global(global).local([8, 8]).args((input.read().halo(1), out, numbers));
    match Plan::new(&graph, &Machine::with_gpus(2), &Options::new()) {
        Ok(plan) => view::plan_json(&plan),
        Err(error) => error.to_string(),
    }
}

/// Most changes keep the text valid, so that they reach the analysis.
fn damaged(rng: &mut Rng) -> String {
    let original: Vec<_> = BODY.split(' ').filter(|token| !token.is_empty()).collect();
    let mut tokens = original.clone();
    for _ in 0..rng.u8(1..12) {
        let at = rng.usize(..tokens.len());
        let is_number = tokens[at].starts_with(|c: char| c.is_ascii_digit());
        let likes: &[&str] = match tokens[at] {
            token if is_number || NAMES.contains(&token) => {
                if rng.bool() {
                    &NUMBERS
                } else {
                    &NAMES
                }
            }
            token if OPERATORS.contains(&token) => &OPERATORS,
            _ if rng.u8(..12) == 0 => &original,
            _ => continue,
        };
        tokens[at] = likes[rng.usize(..likes.len())];
    }
    tokens.join(" ")
}

#[test]
fn damaged_kernels_with_extreme_numbers_are_planned_or_refused() {
    let mut analysed = 0;
    for seed in seeds(200) {
        let rng = &mut Rng::with_seed(seed);
        let global = [(); 2].map(|()| [8, 64, 72, 1 << 20, 1 << 31][rng.usize(..5)]);
        let w = [64, 64, 0, -1, i32::MAX, i32::MIN][rng.usize(..6)];
        let h = [63, 63, 0, i64::MAX, i64::MIN][rng.usize(..5)];
        let outcome = plan(&damaged(rng), global, (w, h));
        analysed += usize::from(outcome.contains("inferred") || outcome.contains("work item ["));
    }
    assert!(analysed > 0);
}

#[test]
fn deep_and_huge_kernels_are_read_or_left_alone() {
    let outcome = |body: String| plan(&format!("int x = get_global_id(0); {body} }}"), [64, 64], (64, 64));
    for opening in [
        "for (int k = 0; k < 3; k++) ",
        "while (in[0]) ",
        "if (x) ",
        "switch (x) case 1: ",
        "x = x ? 1 : ",
        "x += ",
    ] {
        // Every depth up to the parser's limit must fit a test thread's stack.
        for depth in [20, 60, 120, 10_000] {
            let text = outcome(format!("{}out[4096 + x] = 1;", opening.repeat(depth)));
            assert!(["inferred", "assumed", "work item ["].iter().any(|word| text.contains(word)), "{text}");
        }
    }
    assert!(outcome("if (x < w) out[x] = 1;".repeat(2_000)).contains("inferred"));
    assert!(outcome("x += w;".repeat(60_000)).contains("its kernel is too long"));
    assert!(outcome(" ".repeat(5 << 20)).contains("over 4 MiB"));
}
