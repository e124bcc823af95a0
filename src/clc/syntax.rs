//! The syntax tree of a program.
//!
//! The tree points into the program's tokens, so code is copied by editing those. Expressions lie in
//! one array, each after its operands, so that none needs recursion however long it is.

use std::collections::BTreeSet;
use std::ops::{Index, Range};

use super::builtins::Builtin;
use super::guess::Guess;
use super::location::{Location, Locations};
use super::operators::Operator;
use super::{Dialect, Reason, Token};
use crate::types::ElementType;

/// Indices into a unit's tokens.
pub(crate) type Span = Range<usize>;

/// One program, preprocessed and parsed.
#[derive(Default)]
pub(crate) struct Unit {
    pub dialect: Dialect,
    pub(super) guesses: BTreeSet<Guess>,
    pub tokens: Vec<Token>,
    pub(super) locations: Locations,
    /// For each token that declares or uses one of the program's names, which.
    pub meanings: Vec<Option<SymbolId>>,
    pub items: Vec<Item>,
    pub(super) symbols: Vec<Symbol>,
    pub(super) expressions: Vec<Expression>,
    /// The fields of each struct and union. An array has one, with no name, for its elements.
    pub(super) aggregates: Vec<Vec<Field>>,
}

pub(super) struct Field {
    pub name: Token,
    pub ty: Type,
}

/// A top-level declaration, definition or pragma.
pub(crate) struct Item {
    pub span: Span,
    pub function: Option<Function>,
    /// The first thing in it that a copy might not keep the meaning of.
    pub problem: Option<Reason>,
    /// The first thing in it that hides what it does with memory. There is then a `problem` too.
    pub obscurity: Option<Reason>,
    pub(super) expressions: Range<usize>,
    /// The symbols that were made while it was read.
    pub(super) symbols: Range<usize>,
}

/// A function's prototype or definition.
pub(crate) struct Function {
    pub symbol: SymbolId,
    /// The token of its name, which its parameter list follows.
    pub name: usize,
    /// `kernel` and the attributes that only a kernel may have.
    pub kernel_marks: Vec<Span>,
    pub parameters: Vec<Declared>,
    pub body: Option<Body>,
}

pub(crate) struct Body {
    /// With its braces.
    pub span: Span,
    pub(super) statements: Vec<Statement>,
}

/// A parameter.
pub(crate) struct Declared {
    pub span: Span,
    /// A prototype need not name it.
    pub symbol: Option<SymbolId>,
}

/// A name that the program declares. Fields and labels are not among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SymbolId(pub(super) usize);

pub(crate) struct Symbol {
    /// The token that first declares it.
    pub token: usize,
    pub kind: SymbolKind,
    pub ty: Type,
    /// The items that declare it. Empty unless it is visible to the whole program.
    pub items: Vec<usize>,
    /// What it holds, if it is a constant integer that an `int` has room for.
    pub(super) value: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SymbolKind {
    Variable,
    Function,
    Typedef,
    /// The name of a struct, union or enum.
    Tag,
    EnumConstant,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Type {
    pub shape: Shape,
    pub space: AddressSpace,
    pub is_const: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    /// A scalar or vector of a type that buffers can hold.
    Number {
        element: ElementType,
        lanes: usize,
    },
    /// `size_t`, whose width depends on the device.
    Size,
    /// `void`, `bool`, an enum and the like.
    OtherScalar,
    /// An image or a sampler.
    Handle,
    Pointer(Box<Type>),
    /// A struct, union or array. Its size is an estimate, and the largest number if it is not known.
    Aggregate {
        bytes: u64,
        is_array: bool,
        /// An index into the unit's aggregates, if its fields are known.
        fields: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressSpace {
    Private,
    Global,
    Constant,
    Local,
}

pub(super) struct Statement {
    pub span: Span,
    pub kind: StatementKind,
    /// Whether control can jump to it.
    pub is_labelled: bool,
}

pub(super) enum StatementKind {
    /// An empty statement, a label or a pragma.
    Nothing,
    Expression(ExpressionId),
    /// Each variable, and its initialiser.
    Declaration(Vec<(SymbolId, Option<ExpressionId>)>),
    Block(Vec<Statement>),
    If {
        condition: ExpressionId,
        arms: Vec<Statement>,
    },
    Switch {
        subject: ExpressionId,
        body: Box<Statement>,
    },
    /// The start of a `for` comes before it, in a block with it.
    Loop {
        condition: Option<ExpressionId>,
        step: Option<ExpressionId>,
        body: Box<Statement>,
        /// Unless it is a `do`.
        tests_first: bool,
    },
    Break,
    Continue,
    Return(Option<ExpressionId>),
    Goto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExpressionId(pub(super) usize);

pub(crate) struct Expression {
    pub kind: ExpressionKind,
    /// Its last token.
    pub(super) token: usize,
    /// Where its operands, and theirs, start in the unit's expressions.
    pub(super) first: usize,
    /// What it gives, if it is a constant that an `int` has room for. A negative one may be unsigned.
    pub(super) value: Option<i64>,
}

pub(crate) enum ExpressionKind {
    Name(SymbolId),
    /// A literal, by its token.
    Literal(usize),
    /// `name` is the token before the argument list.
    Call {
        callee: Callee,
        name: usize,
        arguments: Vec<ExpressionId>,
    },
    /// `brackets` includes both.
    Index {
        base: ExpressionId,
        index: ExpressionId,
        brackets: Span,
    },
    /// A field or a part of a vector. `a->b` is read as `(*a).b`.
    Member {
        whole: ExpressionId,
        name: usize,
    },
    Dereference(ExpressionId),
    AddressOf(ExpressionId),
    /// `operator` is that of a compound assignment, such as `+`.
    Assignment {
        target: ExpressionId,
        operator: Option<Operator>,
        value: ExpressionId,
    },
    /// `++` or `--`.
    Increment {
        target: ExpressionId,
        by: i64,
        is_postfix: bool,
    },
    Unary(Operator, ExpressionId),
    /// Any binary operator, and the comma.
    Binary(Operator, ExpressionId, ExpressionId),
    Conditional {
        condition: ExpressionId,
        yes: ExpressionId,
        no: ExpressionId,
    },
    /// A cast, a vector literal or a compound literal.
    Cast(Type, ExpressionId),
    /// Initialisers in braces.
    List(Vec<ExpressionId>),
    /// `sizeof` and its like, or a name that is not the program's.
    Other,
}

impl ExpressionKind {
    /// What it changes, if it is an assignment, `++` or `--`.
    pub(super) fn target(&self) -> Option<ExpressionId> {
        match *self {
            Self::Assignment { target, .. } | Self::Increment { target, .. } => Some(target),
            _ => None,
        }
    }

    pub(super) fn may_skip_an_operand(&self) -> bool {
        matches!(self, Self::Conditional { .. } | Self::Binary("&&" | "||", ..))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    Builtin(Builtin),
    Helper(SymbolId),
}

impl Type {
    pub(super) fn private(shape: Shape) -> Self {
        Self { shape, space: AddressSpace::Private, is_const: false }
    }

    /// Whether it is an integer type that certainly has room for a value, which an `int` has.
    pub(super) fn holds(&self, value: i64) -> bool {
        match self.shape {
            Shape::Number { element, lanes: 1 } if !element.is_float() => {
                (0..1 << (8 * element.size().min(4) - 1)).contains(&value)
            }
            Shape::Size => value >= 0,
            _ => false,
        }
    }

    /// Roughly how many bytes it takes.
    pub(super) fn bytes(&self) -> u64 {
        match self.shape {
            Shape::Number { element, lanes } => (element.size() * lanes.next_power_of_two()) as u64,
            Shape::Aggregate { bytes, .. } => bytes,
            Shape::Size | Shape::OtherScalar | Shape::Handle | Shape::Pointer(_) => 8,
        }
    }
}

impl Statement {
    /// Whether control can jump to a statement inside it.
    pub fn has_label_inside(&self) -> bool {
        let mut found = false;
        self.walk(&mut |each| found |= each.is_labelled && !std::ptr::eq(each, self));
        found
    }

    /// Its own expressions, and not those of the statements inside it.
    fn expressions(&self) -> Vec<ExpressionId> {
        match self.kind {
            StatementKind::Expression(id)
            | StatementKind::If { condition: id, .. }
            | StatementKind::Switch { subject: id, .. }
            | StatementKind::Return(Some(id)) => vec![id],
            StatementKind::Declaration(ref variables) => {
                variables.iter().filter_map(|variable| variable.1).collect()
            }
            StatementKind::Loop { condition, step, .. } => condition.into_iter().chain(step).collect(),
            _ => Vec::new(),
        }
    }

    /// Calls `visit` for it and for each statement inside it.
    pub fn walk<'s>(&'s self, visit: &mut impl FnMut(&'s Self)) {
        visit(self);
        match &self.kind {
            StatementKind::Block(inner) | StatementKind::If { arms: inner, .. } => {
                inner.iter().for_each(|statement| statement.walk(visit));
            }
            StatementKind::Switch { body, .. } | StatementKind::Loop { body, .. } => body.walk(visit),
            _ => {}
        }
    }
}

impl Index<SymbolId> for Unit {
    type Output = Symbol;

    fn index(&self, id: SymbolId) -> &Symbol {
        &self.symbols[id.0]
    }
}

impl Index<ExpressionId> for Unit {
    type Output = Expression;

    fn index(&self, id: ExpressionId) -> &Expression {
        &self.expressions[id.0]
    }
}

/// What an expression such as `a.b[i]` names.
struct Named<'u> {
    /// The variable that it is part of, unless a pointer leads to it.
    variable: Option<SymbolId>,
    ty: Option<&'u Type>,
}

impl Unit {
    pub fn name(&self, symbol: SymbolId) -> &str {
        &self.tokens[self[symbol].token]
    }

    pub(super) fn location(&self, token: usize) -> &Location {
        self.locations.of(token)
    }

    /// Every expression in an item.
    pub fn expressions_in(&self, item: usize) -> &[Expression] {
        &self.expressions[self.items[item].expressions.clone()]
    }

    /// An expression's operands, theirs, and last itself.
    pub(super) fn parts(&self, id: ExpressionId) -> &[Expression] {
        &self.expressions[self[id].first..=id.0]
    }

    /// The variable that an expression names, or names a field, lane or element of.
    pub(super) fn variable(&self, id: ExpressionId) -> Option<SymbolId> {
        self.named(id)?.variable
    }

    /// The type of a name, or of a field or element that is reached from one. That of a lane is not given.
    pub(super) fn type_of(&self, id: ExpressionId) -> Option<&Type> {
        self.named(id)?.ty
    }

    fn named(&self, mut id: ExpressionId) -> Option<Named<'_>> {
        // The field that each step selects, the outermost first. An element is a field with no name.
        let mut steps = Vec::new();
        let root = loop {
            let (operand, field) = match self[id].kind {
                ExpressionKind::Name(symbol) => break symbol,
                ExpressionKind::Member { whole, name } => (whole, &*self.tokens[name]),
                ExpressionKind::Index { base, .. } | ExpressionKind::Dereference(base) => (base, ""),
                _ => return None,
            };
            steps.push(field);
            id = operand;
        };
        let mut named = Named { variable: Some(root), ty: Some(&self[root].ty) };
        for field in steps.into_iter().rev() {
            match named.ty.map(|ty| &ty.shape) {
                Some(Shape::Pointer(target)) => named = Named { variable: None, ty: Some(target) },
                _ => named.ty = named.ty.and_then(|ty| self.field(ty, field)),
            }
        }
        Some(named)
    }

    /// Every expression in a statement, or in one inside it.
    pub(super) fn expressions_under(
        &self,
        statement: &Statement,
    ) -> impl Iterator<Item = &Expression> + use<'_> {
        let mut roots = Vec::new();
        statement.walk(&mut |each| roots.extend(each.expressions()));
        roots.into_iter().flat_map(|id| self.parts(id))
    }

    /// The variables that those assign to.
    pub(super) fn assigned_in(&self, statement: &Statement) -> impl Iterator<Item = SymbolId> {
        self.expressions_under(statement).filter_map(|part| self.variable(part.kind.target()?))
    }

    /// The variables whose addresses an item takes.
    pub(super) fn addressed_in(&self, item: usize) -> impl Iterator<Item = SymbolId> {
        self.expressions_in(item).iter().filter_map(|expression| match expression.kind {
            ExpressionKind::AddressOf(operand) => self.variable(operand),
            _ => None,
        })
    }

    /// The type of a field, or with no name of an array's elements.
    pub(super) fn field(&self, of: &Type, name: &str) -> Option<&Type> {
        let Shape::Aggregate { fields, .. } = of.shape else { return None };
        self.aggregates[fields?].iter().find(|field| &*field.name == name).map(|field| &field.ty)
    }

    pub fn defines(&self, function: &str) -> bool {
        self.find(function).is_some()
    }

    /// The definition of the kernel or helper with this name, and its item.
    pub(super) fn find(&self, name: &str) -> Option<(usize, &Function)> {
        self.items.iter().enumerate().find_map(|(index, item)| {
            let function = item.function.as_ref()?;
            (function.body.is_some() && &*self.tokens[function.name] == name).then_some((index, function))
        })
    }

    /// The item that defines a function.
    pub fn definition(&self, function: SymbolId) -> Option<usize> {
        let has_body = |item: &Item| item.function.as_ref().is_some_and(|function| function.body.is_some());
        self[function].items.iter().copied().find(|&item| has_body(&self.items[item]))
    }

    /// The items that those in `from` use, directly or not.
    pub fn used_by(&self, from: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut used = BTreeSet::new();
        let mut unread = Vec::from_iter(from);
        while let Some(index) = unread.pop() {
            let item = &self.items[index];
            let own_name = item.function.as_ref().map(|function| function.name);
            let tokens = item.span.clone().filter(|&token| Some(token) != own_name);
            for symbol in tokens.filter_map(|token| self.meanings[token]) {
                unread.extend(self[symbol].items.iter().filter(|&&item| used.insert(item)));
            }
        }
        used
    }
}
