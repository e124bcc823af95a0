//! Parses declarators, and the declarations of variables, types and functions.

use super::Parser;
use super::specifiers::Specifiers;
use crate::clc::lex::is_word;
use crate::clc::syntax::{
    AddressSpace, Body, Declared, ExpressionId, Field, Function, Shape, Span, SymbolId, SymbolKind, Type,
};
use crate::clc::{Reason, builtins};

/// Nothing real has more, and a type is dropped by recursion through its pointers.
const MAX_POINTERS: usize = 8;

/// A name with the stars and brackets around it.
pub(super) struct Declarator {
    /// The token of the name, if it has one.
    pub name: Option<usize>,
    pub ty: Type,
    kernel_marks: Vec<Span>,
    /// Whether it is an array whose length its initialiser gives. `ty` then has one element.
    is_unsized: bool,
}

/// Each variable of a declaration, and its initialiser.
type Variables = Vec<(SymbolId, Option<ExpressionId>)>;

fn pointers(ty: &Type) -> usize {
    match &ty.shape {
        Shape::Pointer(target) => 1 + pointers(target),
        _ => 0,
    }
}

impl Parser {
    /// Returns the function, if it declares one.
    pub(super) fn top_level_declaration(&mut self) -> Result<Option<Function>, Reason> {
        let specifiers = self.specifiers()?;
        let first = self.declarator(&specifiers.ty)?;
        if self.peek() == "(" && !specifiers.is_typedef {
            return self.function(specifiers, first).map(Some);
        }
        for (variable, _) in self.variables(&specifiers, first)? {
            let ty = &self.unit[variable].ty;
            // A copy of the program would have a variable of its own.
            if !ty.is_const && ty.space != AddressSpace::Constant {
                let name = self.unit.name(variable).to_owned();
                self.refuse_copy(format_args!("the `global` variable `{name}`"));
            }
        }
        Ok(None)
    }

    /// A declaration inside a function.
    pub(super) fn block_declaration(&mut self) -> Result<Variables, Reason> {
        let specifiers = self.specifiers()?;
        if specifiers.has_linkage {
            self.refuse(format_args!("a `static` or `extern` variable"));
        }
        let first = self.declarator(&specifiers.ty)?;
        self.variables(&specifiers, first)
    }

    /// Parses the rest of a declaration, past its semicolon. Typedefs are declared but not returned.
    fn variables(&mut self, specifiers: &Specifiers, first: Declarator) -> Result<Variables, Reason> {
        let mut variables = Vec::new();
        let mut declarator = first;
        while let Some(name) = declarator.name {
            if specifiers.is_typedef {
                if declarator.ty.space != AddressSpace::Private {
                    self.refuse(format_args!("a typedef with an address space"));
                }
                self.declare(name, SymbolKind::Typedef, declarator.ty);
            } else {
                let variable = self.declare(name, SymbolKind::Variable, declarator.ty);
                let initialiser = self.initialise(variable, declarator.is_unsized)?;
                variables.push((variable, initialiser));
            }
            if !self.eat(",") {
                break;
            }
            declarator = self.declarator(&specifiers.ty)?;
        }
        self.expect(";")?;
        Ok(variables)
    }

    fn initialise(&mut self, variable: SymbolId, is_unsized: bool) -> Result<Option<ExpressionId>, Reason> {
        if !self.eat("=") {
            return Ok(None);
        }
        let initialiser = self.initialiser()?;
        let value = self.unit[initialiser].value;
        let most_elements = self.unit.parts(initialiser).len() as u64;
        let symbol = &mut self.unit.symbols[variable.0];
        match &mut symbol.ty.shape {
            Shape::Aggregate { bytes, .. } if is_unsized => *bytes = bytes.saturating_mul(most_elements),
            _ if symbol.ty.is_const || symbol.ty.space == AddressSpace::Constant => {
                symbol.value = value.filter(|&value| symbol.ty.holds(value));
            }
            _ => {}
        }
        Ok(Some(initialiser))
    }

    /// Parses up to a function's parameters, if any follow.
    pub(super) fn declarator(&mut self, base: &Type) -> Result<Declarator, Reason> {
        let mut found =
            Declarator { name: None, ty: base.clone(), kernel_marks: Vec::new(), is_unsized: false };
        while self.eat("*") {
            if pointers(&found.ty) == MAX_POINTERS {
                return Err(self.unexpected());
            }
            found.ty = Type::private(Shape::Pointer(Box::new(found.ty)));
            self.qualifiers(&mut found.ty, &mut found.kernel_marks)?;
        }
        // In `int (*rows)[4]`, what is in the parentheses applies last. Their lengths do not matter.
        if [self.peek(), self.peek_at(1)] == ["(", "*"] {
            self.next += 1;
            let array = Type {
                shape: Shape::Aggregate { bytes: u64::MAX, is_array: true, fields: None },
                ..found.ty.clone()
            };
            let inner = self.nested(|parser| parser.declarator(&array))?;
            self.expect(")")?;
            self.lengths(&mut found)?;
            return Ok(inner);
        }
        if is_word(self.peek()) {
            found.name = Some(self.word()?);
        }
        self.lengths(&mut found)?;
        found.kernel_marks.extend(self.attributes()?);
        Ok(found)
    }

    /// Passes any `[length]`, making the declarator an array.
    fn lengths(&mut self, declarator: &mut Declarator) -> Result<(), Reason> {
        while self.eat("[") {
            let length = if self.peek() == "]" {
                declarator.is_unsized = true;
                1
            } else {
                let length = self.assignment()?;
                self.unit[length].value.map_or(u64::MAX, |length| length as u64)
            };
            self.expect("]")?;
            let bytes = declarator.ty.bytes().saturating_mul(length);
            // This nests the axes in the wrong order, which only their sizes could show.
            let element = Field { name: "".into(), ty: declarator.ty.clone() };
            declarator.ty.shape = self.aggregate(bytes, true, vec![element]);
        }
        Ok(())
    }

    /// A type as a cast or `sizeof` spells it.
    pub(super) fn type_name(&mut self) -> Result<Type, Reason> {
        let base = self.specifiers()?.ty;
        let declarator = self.declarator(&base)?;
        if declarator.name.is_some() { Err(self.unexpected()) } else { Ok(declarator.ty) }
    }

    fn function(&mut self, specifiers: Specifiers, declarator: Declarator) -> Result<Function, Reason> {
        let name = declarator.name.filter(|name| name + 1 == self.next).ok_or_else(|| self.unexpected())?;
        let symbol = self.declare(name, SymbolKind::Function, declarator.ty);
        let mut kernel_marks = [specifiers.kernel_marks, declarator.kernel_marks].concat();
        self.scoped(|parser| {
            let parameters = parser.parameters()?;
            kernel_marks.extend(parser.attributes()?);
            let body = if parser.eat(";") { None } else { Some(parser.body()?) };
            Ok(Function { symbol, name, kernel_marks, parameters, body })
        })
    }

    fn parameters(&mut self) -> Result<Vec<Declared>, Reason> {
        self.expect("(")?;
        if [self.peek(), self.peek_at(1)] == ["void", ")"] {
            self.next += 1;
        }
        let mut parameters = Vec::new();
        while !self.eat(")") {
            if !parameters.is_empty() {
                self.expect(",")?;
            }
            let start = self.next;
            let base = self.specifiers()?.ty;
            let Declarator { name, mut ty, .. } = self.declarator(&base)?;
            if let Shape::Aggregate { is_array: true, .. } = ty.shape {
                let element = self.unit.field(&ty, "").map_or(ty.shape.clone(), |it| it.shape.clone());
                ty = Type::private(Shape::Pointer(Box::new(Type { shape: element, ..ty })));
            }
            let symbol = name.map(|name| self.declare(name, SymbolKind::Variable, ty));
            parameters.push(Declared { span: start..self.next, symbol });
        }
        Ok(parameters)
    }

    /// If it cannot be parsed, it is passed over and the item is refused.
    fn body(&mut self) -> Result<Body, Reason> {
        let start = self.next;
        self.expect("{")?;
        let statements = match self.statements() {
            Ok(statements) => statements,
            Err(problem) => {
                self.obscurity.get_or_insert(problem.clone());
                self.problem.get_or_insert(problem);
                self.next = start;
                self.skip_brackets()?;
                Vec::new()
            }
        };
        Ok(Body { span: start..self.next, statements })
    }

    /// Refuses a call of a helper that has a built-in's name. Some compilers take it for an overload, and
    /// choose between the two by types.
    pub(super) fn check_not_overloaded(&mut self, helper: SymbolId) {
        let name = self.unit.name(helper).to_owned();
        if builtins::function(&name).is_some() {
            self.refuse(format_args!("a function of its own with the built-in name `{name}`"));
        }
    }
}
