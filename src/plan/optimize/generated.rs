//! Collects the generated kernels, and joins those that are launched into one program.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::c::{Asks, PRELUDE, Variant};
use super::callee::{Callee, Callees, prefix};
use crate::graph::{Argument, Declarations, Scalar, Term};
use crate::types::{ElementType, Source};

pub(super) struct Generated {
    /// The index that the program will have.
    pub program: u32,
    /// The copies of the user's kernels, each with its name.
    functions: Vec<(String, Rc<Callee>, Variant)>,
    function_ids: FxHashMap<(usize, Variant), usize>,
    /// Each kernel's name, text and the functions that it calls.
    kernels: Vec<(String, String, Vec<usize>)>,
    kernel_ids: FxHashMap<String, usize>,
    /// By name, each kernel's index, work-group, parameters and body.
    parts: FxHashMap<String, (usize, Option<usize>, Vec<String>, String)>,
    /// By name, the kernels whose work items could be run by another.
    item_codes: FxHashMap<String, Rc<ItemCode>>,
    /// The functions asked for since the last kernel.
    pending: Vec<usize>,
}

/// An argument for a `ulong` parameter.
pub(super) fn ulong(value: usize) -> Argument {
    Argument::Scalar(Scalar::single(Some(ElementType::U64), Term::Number(value.into())))
}

/// What one work item does, given a `clflow_item` named `it`.
pub(super) struct ItemCode {
    /// The type and name of each.
    pub parameters: Vec<(String, String)>,
    /// The type that `locals` must point to in local memory.
    pub locals: Option<String>,
    pub body: String,
    /// The most that any of the user's kernels in it does.
    pub asks: Asks,
    pub cooperates: bool,
    pub leaves_early: bool,
    pub loops: bool,
    calls: Vec<usize>,
}

/// A generated kernel's parameters, and a launch's arguments for them.
pub(super) struct Parameters {
    prefix: &'static str,
    declared: Vec<(String, String)>,
    pub arguments: Vec<Argument>,
    shared: BTreeMap<String, String>,
}

impl Parameters {
    /// Their names start with `prefix`.
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, declared: Vec::new(), arguments: Vec::new(), shared: BTreeMap::new() }
    }

    /// Adds a parameter that nothing else will share, and returns its name.
    pub fn add(&mut self, ty: &str, argument: Argument) -> String {
        let name = format!("{}{}", self.prefix, self.arguments.len());
        self.declared.push((ty.into(), name.clone()));
        self.arguments.push(argument);
        name
    }

    /// Returns the name of the one parameter that takes this argument.
    pub fn pass(&mut self, ty: &str, argument: Argument) -> String {
        // Unlike `==`, the text tells 0 from -0.
        let key = format!("{ty} {argument:?}");
        if !self.shared.contains_key(&key) {
            let name = self.add(ty, argument);
            self.shared.insert(key.clone(), name);
        }
        self.shared[&key].clone()
    }

    pub fn number(&mut self, value: usize) -> String {
        self.pass("ulong", ulong(value))
    }

    pub fn declarations(&self) -> Vec<String> {
        self.declared.iter().map(|(ty, name)| format!("{ty} {name}")).collect()
    }
}

impl Generated {
    pub fn new(program: u32) -> Self {
        Self {
            program,
            functions: Vec::new(),
            function_ids: FxHashMap::default(),
            kernels: Vec::new(),
            kernel_ids: FxHashMap::default(),
            parts: FxHashMap::default(),
            item_codes: FxHashMap::default(),
            pending: Vec::new(),
        }
    }

    /// The name of a copy of a user's kernel, for the next generated kernel to call.
    pub fn function(&mut self, callee: &Rc<Callee>, variant: Variant) -> String {
        let id = *self.function_ids.entry((callee.index, variant.clone())).or_insert(self.functions.len());
        if id == self.functions.len() {
            self.functions.push((format!("clflow_copy{id}_{}", callee.name), callee.clone(), variant));
        }
        self.pending.push(id);
        self.functions[id].0.clone()
    }

    /// Adds a kernel unless there is one like it, and returns its name. `group` fixes its work-groups.
    pub fn kernel(&mut self, kind: &str, group: Option<usize>, parameters: &[String], body: &str) -> String {
        let calls = std::mem::take(&mut self.pending);
        let rest = format!("(\n    {})\n{{\n{body}}}\n", parameters.join(",\n    "));
        let size = group.map(|size| format!("__attribute__((reqd_work_group_size({size}, 1, 1))) "));
        let size = size.unwrap_or_default();
        let id = *self.kernel_ids.entry(format!("{size}{rest}")).or_insert(self.kernels.len());
        if id == self.kernels.len() {
            let name = format!("clflow_{kind}{id}");
            let text = format!("\nkernel {size}void {name}{rest}");
            self.parts.insert(name.clone(), (id, group, parameters.to_vec(), body.into()));
            self.kernels.push((name, text, calls));
        }
        self.kernels[id].0.clone()
    }

    /// Adds a kernel whose work items each run `body`, as for [`ItemCode`], and returns its name. `whole`
    /// says that they all run to its end.
    pub fn item_kernel(
        &mut self,
        kind: &str,
        parameters: &Parameters,
        locals: Option<String>,
        body: String,
        whole: bool,
    ) -> String {
        let calls = self.pending.clone();
        let declared = locals
            .iter()
            .map(|ty| format!("    local {ty} own_locals;\n    local {ty}* locals = &own_locals;\n"));
        let text = declared.collect::<String>() + "    clflow_item it = CLFLOW_LAUNCHED;\n" + &body;
        let name = self.kernel(kind, None, &parameters.declarations(), &text);
        if whole {
            let kernels = || calls.iter().map(|&id| &self.functions[id].1.kernel);
            let code = ItemCode {
                parameters: parameters.declared.clone(),
                locals,
                body,
                asks: kernels().map(|kernel| kernel.asks).max().unwrap_or(Asks::GlobalId),
                cooperates: kernels().any(|kernel| kernel.cooperates),
                leaves_early: kernels().any(|kernel| kernel.leaves_early),
                loops: kernels().any(|kernel| kernel.loops),
                calls,
            };
            self.item_codes.insert(name.clone(), Rc::new(code));
        }
        name
    }

    pub fn item_code(&self, name: &str) -> Option<Rc<ItemCode>> {
        self.item_codes.get(name).cloned()
    }

    /// Says that the next generated kernel holds this code.
    pub fn include(&mut self, code: &ItemCode) {
        self.pending.extend(&code.calls);
    }

    /// Adds a kernel like the one with this name, with `more` parameters, that starts with `test`.
    pub fn guarded(&mut self, name: &str, more: &str, test: &str) -> String {
        let (id, group, mut parameters, body) = self.parts[name].clone();
        parameters.push(more.into());
        self.pending.clone_from(&self.kernels[id].2);
        self.kernel("guarded", group, &parameters, &(test.to_owned() + &body))
    }

    /// The program, if any node launches a kernel of it.
    pub fn source(&self, data: &Declarations, callees: &Callees) -> Option<Source> {
        let launches = data.nodes.iter().filter_map(|node| node.launch());
        let launched: FxHashSet<_> =
            launches.filter(|launch| launch.program == self.program).map(|launch| &launch.kernel).collect();
        let kernels = || self.kernels.iter().filter(|(name, ..)| launched.contains(name));
        let mut programs = BTreeMap::<_, BTreeMap<_, _>>::new();
        for &id in kernels().flat_map(|(.., calls)| calls) {
            programs.entry(self.functions[id].1.program).or_default().insert(id, &self.functions[id]);
        }
        let mut text = PRELUDE.to_owned();
        for (&program, functions) in &programs {
            let copies: Vec<_> = functions
                .values()
                .map(|(name, callee, variant)| (name.clone(), &callee.kernel, variant))
                .collect();
            _ = writeln!(text, "\n// From program {program}.");
            functions.values().next()?.1.unit.write(&prefix(program), &copies, &mut text);
        }
        text.extend(kernels().map(|(_, text, _)| &**text));
        (!programs.is_empty()).then(|| Source::new(text).options(format!("{} -w", callees.options).trim()))
    }
}
