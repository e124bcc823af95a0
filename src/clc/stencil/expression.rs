//! Traces an expression: its accesses, its assignments and its value.

use super::arithmetic::int;
use super::folding::Operand;
use super::geometry::Affine;
use super::trace::{Action, Coordinate, Integer, Launched, Pointer, Tap, Traced, Tracer, Value, refuse};
use crate::clc::builtins::{Builtin, Query};
use crate::clc::footprint::{IntegerType, typed_literal};
use crate::clc::operators::Operator;
use crate::clc::syntax::{Callee, ExpressionId, ExpressionKind, SymbolId, SymbolKind};

/// Something that can be read or assigned.
#[derive(Clone, Copy)]
enum Place {
    /// An index into the tracer's variables.
    Variable(usize),
    /// Part of such a variable, which is a vector.
    Lanes(usize),
    /// An element of a buffer or some of its lanes, and the expression that names the element.
    Element(Pointer, ExpressionId),
    /// Private or constant memory whose contents are not followed.
    Elsewhere,
}

impl Tracer<'_> {
    pub(super) fn evaluate(&mut self, id: ExpressionId) -> Traced<Value> {
        self.nested(|tracer| tracer.value_of(id))
    }

    /// Whether a condition holds. `None` if that depends on data.
    pub(super) fn test(&mut self, id: ExpressionId) -> Traced<Option<bool>> {
        let value = self.evaluate(id)?;
        let is_set = self.apply("!=", value, int(0))?;
        let is_decided = matches!(is_set, Value::Integer(_));
        self.is_certain &= is_decided;
        Ok(is_decided.then_some(is_set == int(1)))
    }

    fn value_of(&mut self, id: ExpressionId) -> Traced<Value> {
        let unit = self.launched.unit;
        match unit[id].kind {
            ExpressionKind::Literal(token) => {
                let integer = typed_literal(&unit.tokens[token]).map(|(value, ty)| Integer::new(value, ty));
                Ok(integer.map_or(Value::Foldable, Value::Integer))
            }
            ExpressionKind::Name(symbol) => match self.slot(symbol) {
                Some(slot) => Ok(self.read_variable(id, slot)),
                None => self.constant(symbol),
            },
            ExpressionKind::Index { .. } | ExpressionKind::Member { .. } | ExpressionKind::Dereference(_) => {
                self.place(id).map(|place| self.load(place))
            }
            ExpressionKind::AddressOf(operand) => match self.place(operand)? {
                Place::Element(pointer, site) if site == operand => Ok(Value::Pointer(pointer)),
                Place::Elsewhere => Ok(Value::Foldable),
                _ => refuse("it takes the address of part of an element"),
            },
            ExpressionKind::Assignment { target, operator, value } => {
                let right = self.operand(value)?;
                let place = self.place(target)?;
                let Some(operator) = operator else { return self.store(place, right.value) };
                let left = Operand { id: target, value: self.load(place) };
                let value = self.operate(operator, left, right)?;
                self.store(place, value)
            }
            ExpressionKind::Increment { target, by, is_postfix } => {
                let place = self.place(target)?;
                let old = self.load(place);
                let new = self.store(place, self.apply("+", old, int(by))?)?;
                Ok(if is_postfix { old } else { new })
            }
            ExpressionKind::Unary(operator, operand) => {
                let operand = self.evaluate(operand)?;
                match operator {
                    "!" => self.apply("==", operand, int(0)),
                    "~" => self.apply("-", int(-1), operand),
                    sign => self.apply(sign, int(0), operand),
                }
            }
            ExpressionKind::Binary(operator @ ("&&" | "||"), left, right) => {
                self.logical(operator, left, right)
            }
            ExpressionKind::Binary(operator, left, right) => {
                let left = self.operand(left)?;
                let right = self.operand(right)?;
                if operator == "," { Ok(right.value) } else { self.operate(operator, left, right) }
            }
            ExpressionKind::Conditional { condition, yes, no } => self.conditional(condition, yes, no),
            ExpressionKind::Cast(ref ty, operand) => {
                let operand = self.evaluate(operand)?;
                self.convert(operand, ty)
            }
            ExpressionKind::List(ref values) => {
                let lanes = self.operands(values)?;
                lanes.into_iter().try_fold(Value::Data, |vector, lane| self.either(vector, lane.value))
            }
            ExpressionKind::Call { callee, name, ref arguments } => {
                let arguments = self.operands(arguments)?;
                self.call(id, callee, &unit.tokens[name], &arguments)
            }
            ExpressionKind::Other => Ok(Value::Foldable),
        }
    }

    fn operand(&mut self, id: ExpressionId) -> Traced<Operand> {
        Ok(Operand { id, value: self.evaluate(id)? })
    }

    fn operands(&mut self, ids: &[ExpressionId]) -> Traced<Vec<Operand>> {
        ids.iter().map(|&id| self.operand(id)).collect()
    }

    fn logical(&mut self, operator: Operator, left: ExpressionId, right: ExpressionId) -> Traced<Value> {
        let first = self.test(left)?;
        if first == Some(operator == "||") {
            return Ok(int(operator == "||"));
        }
        let before = self.variables.clone();
        let second = self.test(right)?;
        match first {
            Some(_) => Ok(second.map_or(Value::Foldable, int)),
            None => self.merge(&before).map(|()| Value::Foldable),
        }
    }

    fn conditional(&mut self, condition: ExpressionId, yes: ExpressionId, no: ExpressionId) -> Traced<Value> {
        let Some(holds) = self.test(condition)? else {
            let before = self.variables.clone();
            let first = self.evaluate(yes)?;
            let after_first = std::mem::replace(&mut self.variables, before);
            let second = self.evaluate(no)?;
            self.merge(&after_first)?;
            return self.either(first, second);
        };
        let [taken, skipped] = if holds { [yes, no] } else { [no, yes] };
        // The arm that is skipped still has a say in the type.
        match (self.evaluate(taken)?, self.integer_type(skipped)) {
            (Value::Integer(integer), Some(ty)) => {
                self.convert_integer(integer, integer.ty.common(ty)).map(Value::Integer)
            }
            (value @ Value::Pointer(_), _) => Ok(value),
            (value, _) => self.forget(value),
        }
    }

    /// The type that the operators around it would give an expression, if that is plainly an integer's.
    pub(super) fn integer_type(&self, id: ExpressionId) -> Option<IntegerType> {
        let unit = self.launched.unit;
        let mut ty = IntegerType::Int;
        let mut unread = vec![id];
        while let Some(id) = unread.pop() {
            match unit[id].kind {
                ExpressionKind::Literal(token) => ty = ty.common(typed_literal(&unit.tokens[token])?.1),
                ExpressionKind::Name(symbol)
                | ExpressionKind::Call { callee: Callee::Helper(symbol), .. } => {
                    ty = ty.common(IntegerType::of(&unit[symbol].ty.shape)?);
                }
                ExpressionKind::Call { callee: Callee::Builtin(_), name, ref arguments }
                    if matches!(&*unit.tokens[name], "min" | "max" | "clamp") =>
                {
                    unread.extend(arguments);
                }
                ExpressionKind::Cast(ref to, _) => ty = ty.common(IntegerType::of(&to.shape)?),
                ExpressionKind::Unary("-" | "+" | "~", operand) => unread.push(operand),
                ExpressionKind::Binary("+" | "-" | "*" | "/" | "%" | "&", left, right)
                | ExpressionKind::Conditional { yes: left, no: right, .. } => unread.extend([left, right]),
                _ => return None,
            }
        }
        Some(ty)
    }

    fn call(&mut self, id: ExpressionId, callee: Callee, name: &str, arguments: &[Operand]) -> Traced<Value> {
        let unit = self.launched.unit;
        let values: Vec<_> = arguments.iter().map(|argument| argument.value).collect();
        match (callee, &values[..]) {
            (Callee::Helper(helper), _) => {
                let definition = unit.definition(helper).and_then(|item| unit.items[item].function.as_ref());
                match definition.filter(|function| function.parameters.len() == values.len()) {
                    Some(function) => self.run_function(function, values),
                    None => refuse("it calls a function that is only declared"),
                }
            }
            (Callee::Builtin(Builtin::Query(query)), &[Value::Integer(axis)]) => self.query(query, axis),
            (Callee::Builtin(Builtin::Atomic), &[Value::Pointer(place), ref operands @ ..]) => {
                self.taps.push(Tap { place, action: Action::Atomic, site: id });
                self.forget_all(operands)
            }
            (Callee::Builtin(Builtin::Plain), _) => self
                .integer_function(name, &values)?
                .map_or_else(|| self.call_unfollowed(name, arguments), Ok),
            _ => refuse("its kernel calls a function that a stencil may not"),
        }
    }

    fn query(&self, query: Query, axis: Integer) -> Traced<Value> {
        let Launched { geometry, ids, .. } = self.launched;
        let axis = axis.form.value_in(&self.cuboid).and_then(|axis| usize::try_from(axis).ok());
        let size =
            |sizes: &[usize], axis: usize, beyond| (*sizes.get(axis).unwrap_or(&beyond) as i128).into();
        let form: Affine = match (query, axis) {
            (Query::GlobalId, Some(axis @ 0..3)) => ids[axis],
            (Query::GlobalSize, Some(axis)) => size(geometry.global, axis, 1),
            (Query::GlobalOffset, Some(axis)) => size(geometry.offset, axis, 0),
            _ => return refuse("it asks about its work-group"),
        };
        Ok(Value::Integer(Integer::new(form, IntegerType::Size)))
    }

    /// The result of the built-in functions that borders are made with.
    fn integer_function(&self, name: &str, values: &[Value]) -> Traced<Option<Value>> {
        let result = match (name, values) {
            ("min", &[Value::Integer(left), Value::Integer(right)]) if left.ty == right.ty => {
                self.sorted(left, right)?[0]
            }
            ("max", &[Value::Integer(left), Value::Integer(right)]) if left.ty == right.ty => {
                self.sorted(left, right)?[1]
            }
            ("clamp", &[Value::Integer(value), Value::Integer(low), Value::Integer(high)])
                if value.ty == low.ty && value.ty == high.ty =>
            {
                self.sorted(self.sorted(value, low)?[1], high)?[0]
            }
            ("abs", &[Value::Integer(value)]) if value.ty == IntegerType::Int => {
                let negated = Integer { form: value.form.negated(), ..value };
                Integer { ty: IntegerType::UnsignedInt, ..self.sorted(value, negated)?[1] }
            }
            _ => return Ok(None),
        };
        Ok(Some(Value::Integer(result)))
    }

    /// `name` is the expression that reads it.
    fn read_variable(&mut self, name: ExpressionId, slot: usize) -> Value {
        let value = self.variables[slot].1;
        let varying = match value {
            Value::Integer(integer) if self.varies(integer) => Some(integer),
            _ => None,
        };
        if !self.launched.released.contains(&name) {
            return varying.map_or(value, |integer| Value::Integer(Integer { name: Some(name), ..integer }));
        }
        let slopes = varying.map_or([0; 3], |integer| integer.form.slopes);
        self.coordinates.push(Coordinate { name, slopes });
        varying.map_or(value, |_| Value::AnyInteger)
    }

    /// Where a variable is among the tracer's, if it is followed.
    fn slot(&self, symbol: SymbolId) -> Option<usize> {
        self.variables.iter().rposition(|variable| variable.0 == symbol)
    }

    /// The value of a constant, or of a variable that is not followed.
    fn constant(&self, symbol: SymbolId) -> Traced<Value> {
        let declared = &self.launched.unit[symbol];
        match declared.value.filter(|&value| value >= 0) {
            Some(value) if declared.kind == SymbolKind::EnumConstant => Ok(int(value)),
            Some(value) => self.convert(int(value), &declared.ty),
            None => Ok(Value::Foldable),
        }
    }

    fn place(&mut self, id: ExpressionId) -> Traced<Place> {
        let address = match self.launched.unit[id].kind {
            ExpressionKind::Name(symbol) => {
                return Ok(self.slot(symbol).map_or(Place::Elsewhere, Place::Variable));
            }
            ExpressionKind::Member { whole, .. } => {
                return Ok(match self.nested(|tracer| tracer.place(whole))? {
                    Place::Variable(slot) => Place::Lanes(slot),
                    place => place,
                });
            }
            ExpressionKind::Dereference(operand) => self.evaluate(operand)?,
            ExpressionKind::Index { base, index, .. } => {
                let taps = self.taps.len();
                let base = self.evaluate(base)?;
                if self.taps.len() > taps && !matches!(base, Value::Pointer(_)) {
                    return refuse("it indexes a vector in a buffer");
                }
                let index = self.evaluate(index)?;
                self.apply("+", base, index)?
            }
            _ => self.evaluate(id).and_then(|value| self.forget(value))?,
        };
        Ok(if let Value::Pointer(pointer) = address { Place::Element(pointer, id) } else { Place::Elsewhere })
    }

    fn load(&mut self, place: Place) -> Value {
        match place {
            Place::Variable(slot) | Place::Lanes(slot) => self.variables[slot].1,
            Place::Element(place, site) => {
                self.taps.push(Tap { place, action: Action::Read, site });
                if self.holding_constants.contains(&place.parameter) { Value::Foldable } else { Value::Data }
            }
            Place::Elsewhere => Value::Foldable,
        }
    }

    /// Returns the value that the place then has.
    fn store(&mut self, place: Place, value: Value) -> Traced<Value> {
        match place {
            Place::Variable(slot) => {
                let value = self.convert(value, &self.launched.unit[self.variables[slot].0].ty)?;
                self.variables[slot].1 = value;
                return Ok(value);
            }
            Place::Lanes(slot) => self.variables[slot].1 = self.either(self.variables[slot].1, value)?,
            Place::Element(place, site) => {
                self.taps.push(Tap { place, action: Action::Write, site });
                if value != Value::Data {
                    self.holding_constants.insert(place.parameter);
                }
            }
            Place::Elsewhere => {}
        }
        self.forget(value)
    }
}
