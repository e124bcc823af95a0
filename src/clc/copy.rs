//! Writes kernels out as plain functions, with whatever they use.
//!
//! Every top-level name gets its program's prefix. A function that asks for its work item's ids or sizes
//! takes them from its caller. A kernel's variables in local memory become a struct that its caller
//! provides, and those in constant memory [move](super::moved) out too. All else is copied token for token.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::clc::builtins::{Builtin, Query};
use crate::clc::moved::{Destination, literal};
use crate::clc::preprocess::CONTRACT_ON;
use crate::clc::syntax::{Callee, ExpressionKind, Function, Span, SymbolId, SymbolKind};
use crate::clc::{Kernel, Parameter, Token, Unit, print};
use crate::types::ElementType;

/// What every generated program starts with.
pub(crate) const PRELUDE: &str = include_str!("prelude.cl");

const ITEM_PARAMETER: &str = "const clflow_item* clflow_it";

/// How a copy of a kernel differs from the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    /// The parameters that point to one private variable instead of to a buffer.
    pub registers: Vec<usize>,
    /// Whether `restrict` stays, which it can only where no other kernel runs in the same launch.
    pub alone: bool,
    /// How many rounds of each innermost loop the compiler is asked to write out.
    pub unroll: Option<usize>,
    /// The accesses that go to a stencil's patch instead of to a buffer. They may be in helpers, so such a
    /// copy is written with no others.
    pub sites: Vec<Site>,
    /// The address space of that patch: `local` or `private`.
    pub cell_space: &'static str,
}

/// An expression that a stencil's copy changes. It starts with a variable's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    /// Its first token.
    pub name: usize,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SiteKind {
    /// `name[index]` is a cell of the grid.
    Cell {
        /// Its last token.
        bracket: usize,
        element: (ElementType, usize),
        /// The kernel's parameter that `name` comes from, if it is always the same.
        parameter: Option<usize>,
    },
    /// The name alone is an integer that is used as data, and grows by `slopes` from one cell to the next.
    Coordinate { c_type: &'static str, slopes: [i128; 3] },
}

/// A function to make of a kernel. Its parameters are the work item, a pointer to a `NAME_locals` if the
/// kernel has any, and the kernel's own.
pub(crate) struct KernelCopy<'k> {
    pub name: &'k str,
    pub kernel: &'k Kernel,
    pub variant: &'k Variant,
}

/// What stands in place of some tokens, by their indices. An empty text drops the token.
type Edits = FxHashMap<usize, String>;

struct Writer<'u> {
    unit: &'u Unit,
    prefix: &'u str,
    /// The functions that take the work item.
    askers: FxHashSet<SymbolId>,
    /// A pragma of the program's scope that starts each body instead, so that it reaches no other program.
    body_pragma: Option<&'u str>,
    sites: &'u [Site],
    cell_space: &'u str,
    out: Vec<Token>,
}

/// Appends the copies of some of a program's kernels to `text`.
pub(crate) fn write(unit: &Unit, prefix: &str, copies: &[KernelCopy<'_>], text: &mut String) {
    let used = unit.used_by(copies.iter().map(|copy| copy.kernel.item));
    let sites = copies.first().map_or(&[][..], |copy| &copy.variant.sites);
    let mut writer = Writer {
        unit,
        prefix,
        askers: askers(unit, &used, sites),
        sites,
        cell_space: copies.first().map_or("", |copy| copy.variant.cell_space),
        body_pragma: None,
        out: Vec::new(),
    };
    for (index, item) in unit.items.iter().enumerate() {
        let first = &*unit.tokens[item.span.start];
        // A program that shares with none may have other pragmas, which undo this one.
        if first == CONTRACT_ON && unit.dialect.only_for.is_none() {
            writer.body_pragma = Some(first);
        } else if first.starts_with('#') || used.contains(&index) {
            writer.item(index);
        }
        for copy in copies.iter().filter(|copy| copy.kernel.item == index) {
            writer.kernel(copy);
        }
    }
    print(&writer.out, text);
}

/// The OpenCL C name of a vector, or of the scalar if `width` is 1.
pub(crate) fn vector(scalar: &str, width: usize) -> String {
    if width > 1 { format!("{scalar}{width}") } else { scalar.into() }
}

/// The type of a parameter that is passed by value, as [`write`] spells it.
pub(crate) fn type_of(unit: &Unit, prefix: &str, parameter: &Parameter) -> String {
    let mut writer = Writer {
        unit,
        prefix,
        askers: FxHashSet::default(),
        sites: &[],
        cell_space: "",
        body_pragma: None,
        out: Vec::new(),
    };
    writer.copy(parameter.span.start..unit[parameter.symbol].token, &Edits::default());
    writer.out.join(" ")
}

/// The functions among `items` that ask about the work item or hold a site, or call one that does.
fn askers(unit: &Unit, items: &BTreeSet<usize>, sites: &[Site]) -> FxHashSet<SymbolId> {
    let mut callers = FxHashMap::<SymbolId, Vec<SymbolId>>::default();
    let mut unread = Vec::new();
    for &item in items {
        let Some(function) = &unit.items[item].function else { continue };
        if sites.iter().any(|site| unit.items[item].span.contains(&site.name)) {
            unread.push(function.symbol);
        }
        for expression in unit.expressions_in(item) {
            match expression.kind {
                ExpressionKind::Call { callee: Callee::Builtin(Builtin::Query(_)), .. } => {
                    unread.push(function.symbol);
                }
                ExpressionKind::Call { callee: Callee::Helper(helper), .. } => {
                    callers.entry(helper).or_default().push(function.symbol);
                }
                _ => {}
            }
        }
    }
    let mut askers = FxHashSet::default();
    while let Some(function) = unread.pop() {
        askers.insert(function);
        unread.extend(callers.remove(&function).unwrap_or_default());
    }
    askers
}

/// What replaces a work-item function's name and its opening parenthesis.
fn answer(query: Query) -> &'static str {
    match query {
        Query::GlobalId => "clflow_axis(clflow_it->id, 0,",
        Query::GlobalSize => "clflow_axis(clflow_it->size, 1,",
        Query::GlobalOffset => "clflow_axis(clflow_it->offset, 0,",
        Query::LocalId => "clflow_axis(clflow_it->local_id, 0,",
        Query::LocalSize => "clflow_axis(clflow_it->local_size, 1,",
        Query::GroupId => "clflow_axis(clflow_it->group, 0,",
        Query::NumGroups => "clflow_axis(clflow_it->groups, 1,",
        Query::WorkDim => "(clflow_it->axes",
    }
}

fn drop_all(span: Span, edits: &mut Edits) {
    edits.extend(span.map(|token| (token, String::new())));
}

fn is_restrict(word: &str) -> bool {
    matches!(word, "restrict" | "__restrict" | "__restrict__")
}

impl Writer<'_> {
    fn say(&mut self, words: &[&str]) {
        self.out.extend(words.iter().map(|&word| word.into()));
    }

    /// Copies tokens. Those with no edit get the changes that apply everywhere.
    fn copy(&mut self, span: Span, edits: &Edits) {
        for index in span {
            let token = &self.unit.tokens[index];
            let is_top_level = self.unit.meanings[index].is_some_and(|it| !self.unit[it].items.is_empty());
            match edits.get(&index) {
                Some(edit) if edit.is_empty() => {}
                Some(edit) => self.say(&[edit]),
                None if is_top_level => self.say(&[&format!("{}{token}", self.prefix)]),
                None if is_restrict(token) => {}
                None => self.out.push(token.clone()),
            }
        }
    }

    /// The keyword at a token, without the underscores that it may have. Nothing for a name.
    fn keyword(&self, token: usize) -> &str {
        let word = &*self.unit.tokens[token];
        if self.unit.meanings[token].is_some() { "" } else { word.strip_prefix("__").unwrap_or(word) }
    }

    /// The edits that make an item's calls use the work item that it is given.
    fn call_edits(&self, item: usize) -> Edits {
        let mut edits = Edits::default();
        for expression in self.unit.expressions_in(item) {
            let ExpressionKind::Call { callee, name, arguments } = &expression.kind else { continue };
            match callee {
                Callee::Builtin(Builtin::Query(query)) => {
                    edits.insert(*name, answer(*query).into());
                    edits.insert(name + 1, String::new());
                }
                Callee::Helper(helper) if self.askers.contains(helper) => {
                    let comma = if arguments.is_empty() { "" } else { "," };
                    edits.insert(name + 1, format!("(clflow_it{comma}"));
                }
                _ => {}
            }
        }
        self.use_patch(item, &mut edits);
        edits
    }

    /// Sends an item's sites to the patch. Its loops are unrolled, so that each cell is at a constant distance.
    fn use_patch(&self, item: usize, edits: &mut Edits) {
        let tokens = &self.unit.tokens;
        let span = self.unit.items[item].span.clone();
        for site in self.sites.iter().filter(|site| span.contains(&site.name)) {
            let name = &tokens[site.name];
            match site.kind {
                SiteKind::Cell { bracket, element, parameter } => {
                    let parameter =
                        parameter.map_or(format!("CLFLOW_PARAMETER({name})"), |it| it.to_string());
                    let ty = vector(element.0.c_name(), element.1);
                    let space = self.cell_space;
                    edits.insert(site.name, format!("CLFLOW_CELL({space}, {ty}, {parameter}, ({name}"));
                    edits.insert(bracket, "]))".into());
                }
                SiteKind::Coordinate { c_type, slopes } => {
                    let [x, y, z] = slopes.map(|slope| slope as u64);
                    edits.insert(
                        site.name,
                        format!("CLFLOW_COORDINATE({c_type}, {name}, {x}ul, {y}ul, {z}ul)"),
                    );
                }
            }
        }
        let is_plain_loop = |&token: &usize| &*tokens[token] == "for" && !tokens[token - 1].starts_with('#');
        for token in span.filter(|_| !self.sites.is_empty()).filter(is_plain_loop) {
            edits.insert(token, "_Pragma(\"unroll\") for".into());
        }
    }

    /// Copies a pragma, a declaration or a helper.
    fn item(&mut self, index: usize) {
        let item = &self.unit.items[index];
        let mut edits = self.call_edits(index);
        if let Some(function) = &item.function {
            function.kernel_marks.iter().for_each(|mark| drop_all(mark.clone(), &mut edits));
            if self.askers.contains(&function.symbol) {
                self.add_item_parameter(function, &mut edits);
            }
            if !self.sites.is_empty() {
                self.say(&["__attribute__((always_inline))"]);
            }
        }
        match item.function.as_ref().and_then(|function| function.body.as_ref()) {
            Some(body) => {
                self.copy(item.span.start..body.span.start, &edits);
                self.body(&body.span, &edits);
            }
            None => self.copy(item.span.clone(), &edits),
        }
    }

    /// Copies a function's body, with its braces.
    fn body(&mut self, span: &Span, edits: &Edits) {
        self.say(&["{"]);
        self.out.extend(self.body_pragma.map(Token::from));
        self.copy(span.start + 1..span.end, edits);
    }

    fn add_item_parameter(&self, function: &Function, edits: &mut Edits) {
        let parenthesis = function.name + 1;
        let comma = if function.parameters.is_empty() { "" } else { "," };
        edits.insert(parenthesis, format!("({ITEM_PARAMETER}{comma}"));
        if function.parameters.is_empty() && self.keyword(parenthesis + 1) == "void" {
            edits.insert(parenthesis + 1, String::new());
        }
    }

    fn kernel(&mut self, copy: &KernelCopy<'_>) {
        let KernelCopy { name, kernel, variant } = *copy;
        let locals = format!("{name}_locals");
        for statement in kernel.moved.statements(Destination::ProgramScope) {
            self.copy(statement.clone(), &self.moved_edits(copy, &statement));
        }
        if kernel.has_locals() {
            self.locals_struct(copy, &locals);
        }
        self.say(&["CLFLOW_INLINE void", name, "(", ITEM_PARAMETER]);
        if kernel.has_locals() {
            self.say(&[",", &format!("local {locals}* clflow_locals")]);
        }
        for (position, parameter) in kernel.parameters.iter().enumerate() {
            self.say(&[","]);
            self.parameter(parameter, variant.registers.contains(&position), variant.alone);
        }
        self.say(&[")"]);

        let mut edits = self.call_edits(kernel.item);
        self.use_registers(kernel, variant, &mut edits);
        self.use_moved(copy, &mut edits);
        if let Some(count) = variant.unroll {
            edits.extend(
                kernel.inner_loops.iter().map(|&token| (token, format!("_Pragma(\"unroll {count}\") for"))),
            );
        }
        self.body(&kernel.body, &edits);
    }

    /// The edits that let a declaration of a kernel's stand outside it.
    fn moved_edits(&self, copy: &KernelCopy<'_>, statement: &Span) -> Edits {
        let edit = |token: usize| {
            let id = self.unit.meanings[token]?;
            let symbol = &self.unit[id];
            let is_earlier = symbol.items.is_empty() && !statement.contains(&symbol.token);
            // Outside a function, not every compiler takes a variable for a constant.
            let is_variable = symbol.kind == SymbolKind::Variable;
            let value = literal(self.unit, id).filter(|_| is_earlier);
            let renamed = self.name_in_program_scope(copy, id);
            if is_variable { value.or(renamed) } else { renamed.or(value) }
        };
        statement.clone().filter_map(|token| Some((token, edit(token)?))).collect()
    }

    /// `None` unless its declaration has moved there.
    fn name_in_program_scope(&self, copy: &KernelCopy<'_>, symbol: SymbolId) -> Option<String> {
        let has_moved = copy.kernel.moved.destination_of(symbol) == Some(Destination::ProgramScope);
        has_moved.then(|| format!("{}_own_{}", copy.name, self.unit.name(symbol)))
    }

    fn locals_struct(&mut self, copy: &KernelCopy<'_>, name: &str) {
        self.say(&["typedef struct", "{"]);
        for statement in copy.kernel.moved.statements(Destination::LocalStruct) {
            // Drivers align such variables generously, and a kernel that casts may count on it.
            if copy.kernel.casts_pointers {
                self.say(&["__attribute__((aligned(128)))"]);
            }
            let mut edits = self.moved_edits(copy, &statement);
            let qualifiers = statement.clone().filter(|&token| self.keyword(token) == "local");
            edits.extend(qualifiers.map(|token| (token, String::new())));
            self.copy(statement, &edits);
        }
        self.say(&["}", name, ";"]);
    }

    fn parameter(&mut self, parameter: &Parameter, is_register: bool, keeps_restrict: bool) {
        let edit = |token: usize| match self.keyword(token) {
            "global" | "constant" if is_register => Some("private"),
            "constant" => Some("global const"),
            _ if keeps_restrict && is_restrict(&self.unit.tokens[token]) => Some("CLFLOW_RESTRICT"),
            _ => None,
        };
        let edits = parameter.span.clone().filter_map(|token| Some((token, edit(token)?.into()))).collect();
        self.copy(parameter.span.clone(), &edits);
    }

    /// Turns `name[index]` into `*name`. The index is the item's own by promise, but may have side effects.
    fn use_registers(&self, kernel: &Kernel, variant: &Variant, edits: &mut Edits) {
        let is_register = |symbol| variant.registers.iter().any(|&at| kernel.parameters[at].symbol == symbol);
        for expression in self.unit.expressions_in(kernel.item) {
            if let ExpressionKind::Index { base, brackets, .. } = &expression.kind
                && let ExpressionKind::Name(symbol) = self.unit[*base].kind
                && is_register(symbol)
            {
                edits.insert(brackets.start - 1, "(*((void)".into());
                edits.insert(brackets.start, "(".into());
                edits.insert(brackets.end - 1, format!("), {}))", self.unit.name(symbol)));
            }
        }
    }

    /// Takes the moved declarations out of the body, and points their uses at where they have gone.
    fn use_moved(&self, copy: &KernelCopy<'_>, edits: &mut Edits) {
        let moved = &copy.kernel.moved;
        for token in copy.kernel.body.clone() {
            let Some(symbol) = self.unit.meanings[token] else { continue };
            if moved.destination_of(symbol) == Some(Destination::LocalStruct) {
                edits.insert(token, format!("clflow_locals->{}", self.unit.tokens[token]));
            } else if let Some(name) = self.name_in_program_scope(copy, symbol) {
                edits.insert(token, name);
            }
        }
        for destination in [Destination::LocalStruct, Destination::ProgramScope] {
            moved.statements(destination).for_each(|statement| drop_all(statement, edits));
        }
    }
}
