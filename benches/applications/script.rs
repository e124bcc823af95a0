//! What a hand-written host would do for a graph: upload the inputs, run each node in order, and download
//! the outputs.
//!
//! Swaps are resolved here, so commands name allocations, by their index in [`Script::allocations`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use clflow::opencl::{NdRange, Source};
use clflow::{ElementType, Graph, Parameter};
use serde::Deserialize;
use serde_json::Value;

use crate::application::{Result, elements};
use crate::flatten::flatten;

const ACCESS_KEYS: [&str; 6] = ["buffer", "read", "write", "read_write", "overwrite", "reduce"];

#[derive(Default)]
pub struct Script {
    pub programs: Vec<Program>,
    pub allocations: Vec<Allocation>,
    /// The allocation that holds each input at the start, and each output at the end.
    pub inputs: BTreeMap<String, usize>,
    pub outputs: BTreeMap<String, usize>,
    /// Runs of commands between which the host has nothing to decide.
    pub sequences: Vec<Vec<Command>>,
    pub stages: Vec<Stage>,
}

pub struct Program {
    name: String,
    pub text: String,
    pub options: String,
    pub path: Option<PathBuf>,
}

pub struct Allocation {
    ty: ElementType,
    /// What it starts as.
    pub contents: Vec<u8>,
    /// Whether it is uploaded or downloaded, and so needs host memory.
    pub is_transferred: bool,
}

pub enum Stage {
    Sequence(usize),
    While(Loop),
}

/// Its body ends by downloading the flag, as does the sequence before it unless that sets the flag.
pub struct Loop {
    pub flag: usize,
    pub flag_bytes: usize,
    pub starts_set: bool,
    pub most_rounds: usize,
    pub body: Vec<Stage>,
}

/// Ranges and offsets are in bytes.
pub enum Command {
    Upload(usize),
    Download(usize),
    Launch(Launch),
    Copy { from: usize, range: Range<usize>, to: usize, at: usize },
    Fill { allocation: usize, range: Range<usize>, pattern: Vec<u8> },
}

pub struct Launch {
    pub program: usize,
    pub kernel: String,
    pub range: NdRange,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Allocation(usize),
    Local { bytes: usize },
    Scalar(f64),
}

impl Program {
    pub fn source(&self) -> Source {
        let source = Source::new(&self.text).options(&self.options);
        self.path.iter().fold(source, Source::path)
    }
}

impl Script {
    pub fn new(graph: &Graph) -> Result<Self> {
        let mut flat = flatten(graph)?;
        let mut writer = Writer::default();
        for (name, program) in flat.file["programs"].as_object().into_iter().flatten() {
            let path = program["path"].as_str().map(PathBuf::from);
            let text = match &path {
                Some(path) => String::from_utf8_lossy(&std::fs::read(path)?).into_owned(),
                None => String::deserialize(&program["source"])?,
            };
            let options = program["options"].as_str().unwrap_or_default().to_owned();
            writer.script.programs.push(Program { name: name.clone(), text, options, path });
        }
        for (index, buffer) in graph.buffers().enumerate() {
            let name = buffer.name().into_owned();
            let declared = &flat.file["buffers"][&name];
            if declared.is_null() || declared.get("tiles").is_some() {
                return Err(format!("the peers have no images or tiles, as `{name}` needs").into());
            }
            let ty = buffer.element_type();
            let contents =
                flat.starting.remove(&name).unwrap_or_else(|| vec![0; elements(buffer) * ty.size()]);
            writer.script.allocations.push(Allocation { ty, contents, is_transferred: false });
            if buffer.is_input() {
                writer.script.inputs.insert(name.clone(), index);
                writer.transfer(Command::Upload, index);
            }
            writer.holders.insert(name, index);
        }
        writer.nodes(&flat.file["nodes"])?;
        for output in graph.buffers().filter(|buffer| buffer.is_output()) {
            let allocation = writer.holders[&*output.name()];
            writer.script.outputs.insert(output.name().into_owned(), allocation);
            writer.transfer(Command::Download, allocation);
        }
        writer.end_sequence();
        Ok(writer.script)
    }
}

#[derive(Default)]
struct Writer {
    script: Script,
    /// The allocation that holds each buffer, after the swaps so far.
    holders: BTreeMap<String, usize>,
    sequence: Vec<Command>,
}

impl Writer {
    fn nodes(&mut self, nodes: &Value) -> Result<()> {
        nodes.as_array().into_iter().flatten().try_for_each(|node| self.node(node))
    }

    fn node(&mut self, node: &Value) -> Result<()> {
        if let Some(kernel) = node["kernel"].as_str() {
            self.launch(kernel, node)?;
        } else if let Some(copy) = node.get("copy") {
            let from = self.holder(&copy["from"])?;
            let to = self.holder(&copy["to"])?;
            let at = copy["at"].as_u64().unwrap_or(0) as usize * self.script.allocations[to].ty.size();
            self.sequence.push(Command::Copy { from, range: self.bytes(from, &copy["range"])?, to, at });
        } else if let Some(fill) = node.get("fill") {
            let allocation = self.holder(&fill["buffer"])?;
            let pattern = encode(self.script.allocations[allocation].ty, f64::deserialize(&fill["value"])?);
            let range = self.bytes(allocation, &fill["range"])?;
            self.sequence.push(Command::Fill { allocation, range, pattern });
        } else if let Some(swap) = node.get("swap") {
            let [first, second] = <[String; 2]>::deserialize(swap)?;
            let held_first = self.holders[&first];
            self.holders.insert(first, self.holders[&second]);
            self.holders.insert(second, held_first);
        } else if node.get("while").is_some() {
            self.repeat_while(node)?;
        } else if node.get("repeat").is_some() {
            // One round, which holds all those that were written out.
            self.nodes(&node["body"])?;
        } else if let Some(group) = node.get("group") {
            self.nodes(group)?;
        } else {
            return Err("the peers have only kernels, copies, fills, swaps, loops and groups".into());
        }
        Ok(())
    }

    fn launch(&mut self, name: &str, node: &Value) -> Result<()> {
        let (program, kernel) = match name.rsplit_once('.') {
            Some((program, kernel)) => {
                (self.script.programs.iter().position(|own| own.name == program), kernel)
            }
            None => (Some(0), name),
        };
        let range = NdRange {
            dims: node["global"].as_array().map_or(0, Vec::len) as u8,
            global: axes(&node["global"], 1),
            local: node.get("local").map(|local| axes(local, 1)),
            offset: axes(&node["offset"], 0),
        };
        let arguments = node["args"].as_array().into_iter().flatten();
        let launch = Launch {
            program: program.ok_or("a kernel's program is missing")?,
            kernel: kernel.to_owned(),
            range,
            arguments: arguments.map(|argument| self.argument(argument)).collect::<Result<_>>()?,
        };
        if !range.global.contains(&0) {
            self.sequence.push(Command::Launch(launch));
        }
        Ok(())
    }

    fn argument(&self, argument: &Value) -> Result<Argument> {
        let typed = ElementType::ALL.iter().find_map(|ty| argument.get(ty.name()));
        if let Some(value) = typed.unwrap_or(argument).as_f64() {
            return Ok(Argument::Scalar(value));
        }
        if let Some(bytes) = argument.get("local") {
            return Ok(Argument::Local { bytes: usize::deserialize(bytes)? });
        }
        let accessed = ACCESS_KEYS.iter().find_map(|key| argument.get(key));
        self.holder(accessed.unwrap_or(argument)).map(Argument::Allocation)
    }

    fn repeat_while(&mut self, node: &Value) -> Result<()> {
        let flag = self.holder(&node["while"])?;
        let starts_set = matches!(
            self.sequence.last(),
            Some(Command::Fill { allocation, range, pattern })
                if *allocation == flag && range.contains(&0) && pattern.iter().any(|&byte| byte != 0)
        );
        if !starts_set {
            self.transfer(Command::Download, flag);
        }
        self.end_sequence();

        let outer_stages = std::mem::take(&mut self.script.stages);
        let holders_before = self.holders.clone();
        self.nodes(&node["body"])?;
        if self.holders != holders_before {
            return Err("the peers cannot repeat a `while` that leaves buffers swapped".into());
        }
        self.transfer(Command::Download, flag);
        self.end_sequence();

        let body = std::mem::replace(&mut self.script.stages, outer_stages);
        let flag_bytes = self.script.allocations[flag].ty.size();
        let most_rounds = f64::deserialize(&node["max"])? as usize;
        self.script.stages.push(Stage::While(Loop { flag, flag_bytes, starts_set, most_rounds, body }));
        Ok(())
    }

    fn transfer(&mut self, command: fn(usize) -> Command, allocation: usize) {
        self.script.allocations[allocation].is_transferred = true;
        self.sequence.push(command(allocation));
    }

    fn end_sequence(&mut self) {
        self.script.stages.push(Stage::Sequence(self.script.sequences.len()));
        self.script.sequences.push(std::mem::take(&mut self.sequence));
    }

    fn holder(&self, name: &Value) -> Result<usize> {
        let holder = name.as_str().and_then(|name| self.holders.get(name));
        Ok(*holder.ok_or_else(|| format!("the peers cannot pass {name}"))?)
    }

    /// The bytes of a range of elements, or of the whole allocation if it is null.
    fn bytes(&self, allocation: usize, range: &Value) -> Result<Range<usize>> {
        let Allocation { ty, contents, .. } = &self.script.allocations[allocation];
        Ok(match Option::<[usize; 2]>::deserialize(range)? {
            Some([start, end]) => start * ty.size()..end * ty.size(),
            None => 0..contents.len(),
        })
    }
}

fn axes(sizes: &Value, default: usize) -> [usize; 3] {
    std::array::from_fn(|axis| sizes[axis].as_u64().map_or(default, |size| size as usize))
}

pub fn scalar_type(parameter: &Parameter) -> Result<ElementType> {
    match parameter.element() {
        Some((ty, 1)) => Ok(ty),
        _ => Err(format!("the peers cannot pass a `{}`", parameter.type_name).into()),
    }
}

pub fn encode(ty: ElementType, value: f64) -> Vec<u8> {
    let whole = value as i128;
    match ty {
        ElementType::F16 => clflow::f16::from_f64(value).to_ne_bytes().into(),
        ElementType::F32 => (value as f32).to_ne_bytes().into(),
        ElementType::F64 => value.to_ne_bytes().into(),
        integer => match integer.size() {
            1 => (whole as u8).to_ne_bytes().into(),
            2 => (whole as u16).to_ne_bytes().into(),
            4 => (whole as u32).to_ne_bytes().into(),
            _ => (whole as u64).to_ne_bytes().into(),
        },
    }
}
