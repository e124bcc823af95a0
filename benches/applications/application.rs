//! Finds the applications in a folder, and makes their inputs. The tests use this too.
//!
//! `graphs/settings.toml` describes the settings that a folder can give.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clflow::file::Loader;
use clflow::graph::BufferInfo;
use clflow::opencl::{Context, KernelAccess, NdRange, Source};
use clflow::{Graph, Pipeline};
use serde::Deserialize;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The bytes of buffers, by name.
pub type Contents = BTreeMap<String, Vec<u8>>;

const SETTINGS_FILE: &str = "settings.toml";

const RANDOM: &str = include_str!("random.cl");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// For each size, the params that it overrides.
    small: BTreeMap<String, i64>,
    tiny: BTreeMap<String, i64>,
    inputs: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
#[allow(dead_code, reason = "the benchmark and the tests each use some")]
pub enum Size {
    Full,
    Small,
    Tiny,
}

pub struct Application {
    pub name: String,
    path: PathBuf,
    settings: Settings,
}

impl Application {
    /// One for each graph file in `folder`, in order of name.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let mut settings: BTreeMap<String, Settings> = match folder.join(SETTINGS_FILE) {
            path if path.exists() => toml::from_str(&fs::read_to_string(path)?)?,
            _ => BTreeMap::new(),
        };
        let mut all = Vec::new();
        for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "toml") && !path.ends_with(SETTINGS_FILE)
            {
                let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                all.push(Self { settings: settings.remove(&name).unwrap_or_default(), name, path });
            }
        }
        if let Some(name) = settings.keys().next() {
            return Err(format!("{SETTINGS_FILE} has a table `{name}`, but there is no {name}.toml").into());
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn open(&self, size: Size) -> Result<Graph> {
        let overrides = match size {
            Size::Full => &BTreeMap::new(),
            Size::Small => &self.settings.small,
            Size::Tiny => &self.settings.tiny,
        };
        let loader = overrides.iter().fold(Loader::new(), |loader, (name, &value)| loader.set(name, value));
        // SAFETY: whoever names a folder vouches for its kernels, on the inputs that its settings give.
        Ok(unsafe { loader.open(&self.path) }?.into_graph())
    }

    /// Computes the inputs on the first device of `context`.
    pub fn inputs(&self, graph: &Graph, context: &Context) -> Result<Contents> {
        let inputs: Vec<_> = graph.buffers().filter(|buffer| buffer.is_input()).collect();
        let is_input = |name: &str| inputs.iter().any(|input| input.name() == name);
        if let Some(name) = self.settings.inputs.keys().find(|name| !is_input(name)) {
            return Err(format!("{SETTINGS_FILE} gives values for `{name}`, which is no input").into());
        }
        let mut kernel = context.program(0, &self.generator(&inputs)?)?.kernel("generate")?;
        let mut buffers = Vec::new();
        for (position, &input) in inputs.iter().enumerate() {
            let bytes = elements(input) * input.element_type().size();
            let buffer = context.buffer::<u8>(0, KernelAccess::ReadWrite, bytes)?;
            kernel.set_memory(position, Some(buffer.memory()))?;
            buffers.push(buffer);
        }
        let items = inputs.iter().copied().map(elements).max().unwrap_or(0);
        // SAFETY: the buffers are alive, and the kernel tests its index against the length of each.
        unsafe { context.default_queue(0)?.launch(&kernel, &NdRange::new([items]), &[], false) }?;
        let read = inputs.iter().zip(buffers);
        read.map(|(input, buffer)| Ok((input.name().into_owned(), buffer.to_vec()?))).collect()
    }

    /// One kernel for all the inputs, since building takes longer than running.
    fn generator(&self, inputs: &[BufferInfo<'_>]) -> Result<Source> {
        let mut parameters = Vec::new();
        let mut body = String::new();
        for (position, &input) in inputs.iter().enumerate() {
            let count = elements(input);
            let columns = input.shape().last().copied().unwrap_or(1).max(1);
            let value = self.settings.inputs.get(&*input.name()).map_or("random", String::as_str);
            parameters.push(format!("global {}* input{position}", input.element_type().c_name()));
            writeln!(
                body,
                "if (i < {count}) {{
                    int count = {count}, columns = {columns}, rows = count / columns;
                    int row = i / columns, column = i % columns;
                    float random = random_at({position}, i);
                    input{position}[i] = ({value});
                }}"
            )?;
        }
        let parameters = parameters.join(", ");
        let kernel = format!("kernel void generate({parameters}) {{ int i = get_global_id(0);\n{body} }}");
        Ok(Source::new(format!("{RANDOM}\n{kernel}")).options("-w"))
    }
}

pub fn elements(buffer: BufferInfo<'_>) -> usize {
    buffer.shape().iter().product()
}

pub fn set_inputs(pipeline: &mut Pipeline, graph: &Graph, inputs: &Contents) -> Result<()> {
    for (name, bytes) in inputs {
        pipeline.set_bytes(graph.buffer_info(name)?.id(), bytes)?;
    }
    Ok(())
}

pub fn outputs(pipeline: &Pipeline, graph: &Graph) -> Result<Contents> {
    let outputs = graph.buffers().filter(|buffer| buffer.is_output());
    outputs
        .map(|output| Ok((output.name().into_owned(), pipeline.get_bytes(output.id())?.to_vec())))
        .collect()
}

/// The elements of an output, if they are floats.
pub fn floats(graph: &Graph, name: &str, bytes: &[u8]) -> Result<Option<Vec<f64>>> {
    Ok(match graph.buffer_info(name)?.element_type() {
        clflow::ElementType::F32 => {
            Some(bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter().map(f64::from).collect())
        }
        clflow::ElementType::F64 => Some(bytemuck::pod_collect_to_vec(bytes)),
        _ => None,
    })
}

/// Refuses outputs that would make a comparison of bits say little.
pub fn check_meaningful(graph: &Graph, outputs: &Contents) -> Result<()> {
    for (name, bytes) in outputs {
        if floats(graph, name, bytes)?.is_some_and(|values| values.iter().any(|value| !value.is_finite())) {
            return Err(format!("`{name}` is not finite").into());
        }
        if bytes.iter().all(|&byte| byte == 0) {
            return Err(format!("`{name}` is all zeros").into());
        }
    }
    Ok(())
}

pub fn check_same_bits(found: &Contents, expected: &Contents) -> Result<()> {
    match expected.iter().find(|&(name, bytes)| found.get(name) != Some(bytes)) {
        Some((name, _)) => Err(format!("`{name}` has other bits than it should").into()),
        None => Ok(()),
    }
}
