//! Files and the command, beside the least that the same work could take.
//!
//! ```text
//! cargo bench --bench files -- [--mib 1024] [--nodes 1000000] [--rounds 3] [--only WORD] [--command PATH]
//! ```
//!
//! Each time is the best of the rounds, for a whole process whose files are in the page cache. A limit is a
//! process too: this one, doing the bare work on one thread. Files go in `TMPDIR`.

mod inputs;
mod limits;

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// A name, the command's arguments, and those of its limit. `N` stands for the nodes, and `H` for the data's rows.
const CASES: &[[&str; 3]] = &[
    ["start: --version", "--version", "nothing"],
    ["start: a host graph", "run hold.toml --load x=tiny.npy", "nothing"],
    ["start: a kernel", "run scale.toml --load x=tiny.npy", "pinned tiny.bin"],
    ["start: plan", "plan scale.toml --load x=tiny.npy", "pinned tiny.bin"],
    ["load: .npy", "run hold.toml --load x=f32.npy", "read f32.npy"],
    ["load: against keeping nothing", "run hold.toml --load x=f32.npy", "skim f32.npy"],
    ["load: .bin", "run hold.toml --load x=f32.bin --set h=H", "read f32.bin"],
    ["load: big-endian", "run hold.toml --load x=swapped.npy", "read swapped.npy"],
    ["load: Fortran order", "run hold.toml --load x=fortran.npy", "read fortran.npy"],
    ["load: f64 as f32", "run hold.toml --load x=f64.npy", "read f64.npy"],
    ["load: i32 as f32", "run hold.toml --load x=i32.npy", "read i32.npy"],
    ["load: f32 as i32", "run integers.toml --load x=f32.npy", "read f32.npy"],
    ["load: into tiles", "run tiles.toml --load x=f32.npy", "read f32.npy"],
    ["load: .png", "run colour.toml --load x=rgb.png", "decode rgb.png"],
    ["load: .png as grey f32", "run hold.toml --load x=rgb.png", "decode rgb.png"],
    ["save: .npy to .npy", "run hold.toml --load x=f32.npy --save x=out.npy", "copy f32.npy"],
    ["save: through tiles", "run tiles.toml --load x=f32.npy --save x=out.npy", "copy f32.npy"],
    ["save: .png to .png", "run colour.toml --load x=rgb.png --save x=out.png", "recode rgb.png"],
    ["run: file to file", "run scale.toml --load x=f32.npy --save y=out.npy", "pinned f32.bin"],
    ["run: against no pinning", "run scale.toml --load x=f32.npy --save y=out.npy", "pageable f32.bin"],
    ["run: plan", "plan scale.toml --load x=f32.npy", "pinned tiny.bin"],
    ["graph: TOML", "run nodes.toml", "declare N"],
    ["graph: JSON", "run nodes.json", "declare N"],
    ["graph: plan", "plan nodes.json", "declare N"],
    ["graph: plan as JSON", "plan nodes.json --format json", "declare N"],
    ["graph: dot", "dot nodes.json", "declare N"],
    ["graph: why", "why nodes.json first last", "declare N"],
    ["graph: --trace", "run nodes.json --trace out.json", "declare N"],
    ["graph: --report", "run nodes.json --report out.html", "declare N"],
];

/// The least seconds of `rounds` runs in `folder`, and the most MiB resident in the last.
fn measure(program: &Path, arguments: &str, folder: &Path, rounds: usize) -> Result<(f64, i64)> {
    let (mut best, mut peak) = (f64::MAX, 0);
    for _ in 0..rounds {
        let (start, mut command) = (Instant::now(), Command::new(program));
        let child = command.args(arguments.split(' ')).current_dir(folder).stdout(Stdio::null()).spawn()?;
        peak = wait(child).ok_or_else(|| format!("`{arguments}` failed"))?;
        best = best.min(start.elapsed().as_secs_f64());
        // Replacing a file would time the disk.
        ["npy", "png", "json", "html"]
            .iter()
            .for_each(|kind| _ = std::fs::remove_file(folder.join("out").with_extension(kind)));
    }
    Ok((best, peak))
}

#[cfg(target_os = "linux")]
fn wait(child: std::process::Child) -> Option<i64> {
    // SAFETY: the structure is plain numbers.
    let (mut status, mut usage) = (-1, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live variables, and nothing else waits for this child.
    unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
    (status == 0).then_some(usage.ru_maxrss >> 10)
}

#[cfg(not(target_os = "linux"))]
fn wait(mut child: std::process::Child) -> Option<i64> {
    child.wait().ok()?.success().then_some(0)
}

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["limit", ref work @ ..] => return limits::main(work),
        ["make", file, mib, nodes] => return inputs::make(file, mib.parse()?, nodes.parse()?),
        _ => {}
    }
    let options: HashMap<_, _> = arguments.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
    let option = |name, default| options.get(name).copied().unwrap_or(default);
    let (mib, nodes, rounds) =
        (option("--mib", "1024"), option("--nodes", "1000000"), option("--rounds", "3").parse()?);
    let command = std::path::absolute(option("--command", env!("CARGO_BIN_EXE_clflow")))?;
    let (own, folder) = (std::env::current_exe()?, tempfile::tempdir()?);
    let (folder, height) = (folder.path(), inputs::height(mib.parse()?));

    println!("| case | seconds | limit | ratio | peak MiB | limit's |\n| --- |{}", " --: |".repeat(5));
    let mut limits = HashMap::new();
    for [name, line, limit] in
        CASES.iter().filter(|[name, ..]| option("--only", "").split(',').any(|word| name.contains(word)))
    {
        // A child's peak includes its parent's, so another process makes the files.
        let files = [line, limit].into_iter().flat_map(|line| line.split([' ', '=']));
        for file in files
            .filter(|word| word.contains('.') && !word.starts_with("out.") && !folder.join(word).exists())
        {
            measure(&own, &format!("make {file} {mib} {nodes}"), folder, 1)?;
        }
        let (seconds, peak) = measure(&command, &line.replace("=H", &format!("={height}")), folder, rounds)?;
        if !limits.contains_key(limit) {
            let line = format!("limit {}", limit.replace('N', nodes));
            limits.insert(limit, measure(&own, &line, folder, rounds)?);
        }
        let (least, least_peak) = limits[limit];
        println!("| {name} | {seconds:.4} | {least:.4} | {:.2} | {peak} | {least_peak} |", seconds / least);
    }
    Ok(())
}
