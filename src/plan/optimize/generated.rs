//! Collects the generated kernels, and the copies of the user's kernels that they call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::callee::{Callee, prefix};
use crate::clc::copy::{self, KernelCopy, PRELUDE, Variant};
use crate::clc::{Asks, Dialect, Unit};
use crate::graph::{Argument, Scalar, Term};
use crate::types::{ElementType, Source};

const STENCIL_PRELUDE: &str = include_str!("stencil/prelude.cl");

pub(super) struct Generated {
    /// The index that their launches have for a program, until they are linked.
    pub program: u32,
    functions: Vec<Function>,
    function_ids: FxHashMap<(usize, Variant), usize>,
    kernels: FxHashMap<String, GeneratedKernel>,
    /// The name of the kernel with each text.
    names: FxHashMap<KernelText, String>,
    /// By name, the kernels whose work items could be run by another.
    item_codes: FxHashMap<String, Rc<ItemCode>>,
    /// By name, a kernel that is built whenever this one is.
    twins: FxHashMap<String, String>,
    /// The functions asked for since the last kernel.
    pending: Vec<usize>,
}

/// A copy of one of the user's kernels.
struct Function {
    name: String,
    callee: Rc<Callee>,
    variant: Variant,
}

struct GeneratedKernel {
    text: KernelText,
    /// The functions that it calls.
    calls: Vec<usize>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct KernelText {
    /// The only work-group that it may be launched with. Empty for any.
    local: Vec<usize>,
    parameters: Vec<String>,
    body: String,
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
    pub diverges: bool,
    pub loops: bool,
    pub has_floats: bool,
    /// What all of them need together.
    pub private_bytes: u64,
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

    /// An expression that points to the first element of an access's buffer, of which the device may hold only
    /// a window.
    pub fn window(&mut self, ty: &str, access: u32, element_bytes: usize) -> String {
        let base = self.pass(&format!("global {ty}*"), Argument::Window(access));
        let start = self.pass("ulong", Argument::WindowStart(access));
        format!("((global {ty}*)((size_t){base} - (size_t){start} * {element_bytes}))")
    }

    pub fn number(&mut self, value: usize) -> String {
        self.pass("ulong", ulong(value))
    }

    pub fn declarations(&self) -> Vec<String> {
        self.declared.iter().map(|(ty, name)| format!("{ty} {name}")).collect()
    }
}

impl KernelText {
    fn write(&self, name: &str, text: &mut String) {
        *text += "\nkernel ";
        if !self.local.is_empty() {
            let [x, y, z] = [0, 1, 2].map(|axis| self.local.get(axis).unwrap_or(&1));
            _ = write!(text, "__attribute__((reqd_work_group_size({x}, {y}, {z}))) ");
        }
        _ = writeln!(text, "void {name}(\n    {})\n{{\n{}}}", self.parameters.join(",\n    "), self.body);
    }
}

impl Generated {
    pub fn new(program: u32) -> Self {
        Self {
            program,
            functions: Vec::new(),
            function_ids: FxHashMap::default(),
            kernels: FxHashMap::default(),
            names: FxHashMap::default(),
            item_codes: FxHashMap::default(),
            twins: FxHashMap::default(),
            pending: Vec::new(),
        }
    }

    /// The name of a copy of a user's kernel, for the next generated kernel to call.
    pub fn function(&mut self, callee: &Rc<Callee>, variant: Variant) -> String {
        let id = *self.function_ids.entry((callee.index, variant.clone())).or_insert(self.functions.len());
        if id == self.functions.len() {
            let name = format!("clflow_copy{id}_{}", callee.name);
            self.functions.push(Function { name, callee: callee.clone(), variant });
        }
        self.pending.push(id);
        self.functions[id].name.clone()
    }

    /// Adds a kernel unless there is one like it, and returns its name. A `local` fixes its work-groups, so
    /// that the compiler leaves room for them.
    pub fn kernel(&mut self, kind: &str, local: &[usize], parameters: &[String], body: &str) -> String {
        let calls = std::mem::take(&mut self.pending);
        let text = KernelText { local: local.to_vec(), parameters: parameters.to_vec(), body: body.into() };
        let name = self.names.entry(text).or_insert_with_key(|text| {
            let name = format!("clflow_{kind}{}", self.kernels.len());
            self.kernels.insert(name.clone(), GeneratedKernel { text: text.clone(), calls });
            name
        });
        name.clone()
    }

    /// Adds a kernel whose work items each run `body`, as for [`ItemCode`], and returns its name. `whole`
    /// says that they all run to its end.
    pub fn item_kernel(
        &mut self,
        kind: &str,
        local: &[usize],
        parameters: &Parameters,
        locals: Option<String>,
        body: String,
        whole: bool,
    ) -> String {
        let calls = self.pending.clone();
        let declared = locals
            .iter()
            .map(|ty| format!("    local {ty} own_locals;\n    local {ty}* locals = &own_locals;\n"));
        let text = declared.collect::<String>() + "    CLFLOW_LAUNCHED;\n" + &body;
        let name = self.kernel(kind, local, &parameters.declarations(), &text);
        if whole {
            let kernels = || calls.iter().map(|&id| &self.functions[id].callee.kernel);
            let code = ItemCode {
                parameters: parameters.declared.clone(),
                locals,
                body,
                asks: kernels().map(|kernel| kernel.asks).max().unwrap_or(Asks::GlobalId),
                cooperates: kernels().any(|kernel| kernel.cooperates),
                diverges: kernels().any(|kernel| kernel.diverges),
                has_floats: kernels().any(|kernel| kernel.has_floats),
                loops: kernels().any(|kernel| kernel.loops),
                private_bytes: kernels().map(|kernel| kernel.private_bytes).fold(0, u64::saturating_add),
                calls,
            };
            self.item_codes.insert(name.clone(), Rc::new(code));
        }
        name
    }

    /// Puts two kernels into every program that has either.
    pub fn pair(&mut self, first: &str, second: &str) {
        self.twins.extend([(first.into(), second.into()), (second.into(), first.into())]);
    }

    pub fn item_code(&self, name: &str) -> Option<Rc<ItemCode>> {
        self.item_codes.get(name).cloned()
    }

    /// Whether a kernel calls one that has barriers or local memory.
    pub fn cooperates(&self, name: &str) -> bool {
        self.kernels[name].calls.iter().any(|&id| self.functions[id].callee.kernel.cooperates)
    }

    /// Says that the next generated kernel holds this code.
    pub fn include(&mut self, code: &ItemCode) {
        self.pending.extend(&code.calls);
    }

    /// Adds a kernel like the one with this name, with `more` parameters, that starts with `test`.
    pub fn guarded(&mut self, name: &str, more: &str, test: &str) -> String {
        let KernelText { local, mut parameters, body } = self.kernels[name].text.clone();
        parameters.push(more.into());
        self.pending.clone_from(&self.kernels[name].calls);
        self.kernel("guarded", &local, &parameters, &(test.to_owned() + &body))
    }

    /// Adds a kernel like the one with this name, in which the scalar at this position is instead a pointer to
    /// `element`s. A last parameter says which of them it is.
    pub fn loading(&mut self, name: &str, position: usize, element: ElementType) -> String {
        let KernelText { local, mut parameters, body } = self.kernels[name].text.clone();
        let scalar = parameters[position].clone();
        parameters[position] = format!("global const {}* values{position}", element.c_name());
        parameters.push(format!("ulong at{position}"));
        self.pending.clone_from(&self.kernels[name].calls);
        let load = format!("    {scalar} = values{position}[at{position}];\n");
        self.kernel("loading", &local, &parameters, &(load + &body))
    }

    /// A program of the kernels with these names.
    pub fn source<'n>(&self, names: impl IntoIterator<Item = &'n String>, dialect: &Dialect) -> Source {
        let mut kernels = String::new();
        let mut calls = BTreeSet::new();
        let with_twins = names.into_iter().flat_map(|name| [name, self.twins.get(name).unwrap_or(name)]);
        for name in with_twins.collect::<BTreeSet<_>>() {
            self.kernels[name].text.write(name, &mut kernels);
            calls.extend(self.kernels[name].calls.iter().copied());
        }
        // By the prefix of their helpers. Each copy for a stencil has helpers of its own.
        let mut programs = BTreeMap::<String, Vec<&Function>>::new();
        let mut text = PRELUDE.to_owned();
        if calls.iter().any(|&id| !self.functions[id].variant.sites.is_empty()) {
            text += STENCIL_PRELUDE;
        }
        for function in calls.into_iter().map(|id| &self.functions[id]) {
            let is_shared = function.variant.sites.is_empty();
            let prefix =
                if is_shared { prefix(function.callee.program) } else { format!("{}_", function.name) };
            programs.entry(prefix).or_default().push(function);
        }
        for (prefix, functions) in &programs {
            let Callee { program, unit, .. } = &*functions[0].callee;
            let copies = functions.iter().map(|Function { name, callee, variant }| KernelCopy {
                name,
                kernel: &callee.kernel,
                variant,
            });
            _ = writeln!(text, "\n// From program {program}.");
            copy::write(unit, prefix, &copies.collect::<Vec<_>>(), &mut text);
        }
        text += &kernels;
        let units = programs.values().map(|functions| &*functions[0].callee.unit);
        Source::new(Unit::if_read_rightly(units, &text)).options(&dialect.quiet_options())
    }
}
