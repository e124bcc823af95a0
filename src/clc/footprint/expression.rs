//! Follows an expression's effects, and finds what is known of its value.

use super::Interpreter;
use super::linear::{Interval, Linear};
use super::memory::{Surely, Touch};
use super::path::{Fork, Outcome};
use super::value::{Integer, IntegerType, Pointer, Value, is_comparison, literal};
use crate::clc::Reason;
use crate::clc::syntax::{ExpressionId, ExpressionKind, Shape, SymbolId, SymbolKind, Type};

/// Something that can be read or assigned.
enum Place<'u> {
    /// An index into the path's variables.
    Variable(usize),
    /// A pointer's target, or only some lanes of it.
    Buffer { pointer: Pointer<'u>, is_whole: bool },
    /// Memory whose contents are not followed.
    Elsewhere,
}

pub(super) fn int<'u>(value: i128) -> Value<'u> {
    Value::Integer(Integer { form: value.into(), ty: IntegerType::Int })
}

/// A struct has padding and a vector of three a fourth lane, which an access need not touch.
fn coverage(pointer: &Pointer<'_>, is_whole: bool) -> Surely {
    let has_gaps = matches!(pointer.target.shape, Shape::Number { lanes: 3, .. } | Shape::Aggregate { .. });
    if is_whole && !has_gaps { Surely::All } else { Surely::Some }
}

impl<'u> Interpreter<'u> {
    pub(super) fn evaluate(&mut self, id: ExpressionId) -> Result<Value<'u>, Reason> {
        let value = self.nested(|interpreter| interpreter.value_of(id))?;
        self.token = self.unit[id].token;
        Ok(value)
    }

    fn value_of(&mut self, id: ExpressionId) -> Result<Value<'u>, Reason> {
        let unit = self.unit;
        Ok(match unit[id].kind {
            ExpressionKind::Literal(token) => {
                literal(&unit.tokens[token]).map_or(Value::Other, Value::Integer)
            }
            ExpressionKind::Name(symbol) if self.slot(symbol).is_none() => self.unfollowed(symbol),
            ExpressionKind::Name(_)
            | ExpressionKind::Index { .. }
            | ExpressionKind::Member { .. }
            | ExpressionKind::Dereference(_) => {
                let place = self.place(id)?;
                self.load(&place)
            }
            ExpressionKind::AddressOf(operand) => match self.place(operand)? {
                Place::Buffer { pointer, .. } => Value::Pointer(pointer),
                Place::Variable(_) | Place::Elsewhere => Value::Other,
            },
            ExpressionKind::Assignment { target, operator, value } => {
                let mut value = self.evaluate(value)?;
                let place = self.place(target)?;
                if let Some(operator) = operator {
                    let old = self.load(&place);
                    value = self.apply(operator, old, value);
                }
                self.store(&place, value)
            }
            ExpressionKind::Increment { target, by, is_postfix } => {
                let place = self.place(target)?;
                let old = self.load(&place);
                let new = self.apply("+", old.clone(), int(by.into()));
                let new = self.store(&place, new);
                if is_postfix { old } else { new }
            }
            ExpressionKind::Unary("!", _) | ExpressionKind::Binary("&&" | "||", ..) => {
                let Fork { yes, no } = self.test(id)?;
                self.path = self.join(yes, no);
                Value::Other
            }
            ExpressionKind::Unary(operator, operand) => {
                let operand = self.evaluate(operand)?;
                match operator {
                    "~" => self.apply("-", int(-1), operand),
                    sign => self.apply(sign, int(0), operand),
                }
            }
            ExpressionKind::Binary(operator, left, right) => {
                let left = self.evaluate(left)?;
                let right = self.evaluate(right)?;
                if operator == "," { right } else { self.apply(operator, left, right) }
            }
            ExpressionKind::Conditional { condition, yes, no } => self.conditional(condition, [yes, no])?,
            ExpressionKind::Cast(ref ty, operand) => {
                let operand = self.evaluate(operand)?;
                self.convert(operand, ty)
            }
            ExpressionKind::List(ref values) => {
                for &value in values {
                    let value = self.evaluate(value)?;
                    self.escape(&value);
                }
                Value::Other
            }
            ExpressionKind::Call { callee, name, ref arguments } => self.call(callee, name, arguments)?,
            ExpressionKind::Other => match unit[id].value {
                Some(bytes) => {
                    Value::Integer(Integer { form: i128::from(bytes).into(), ty: IntegerType::Size })
                }
                None => Value::Other,
            },
        })
    }

    fn conditional(&mut self, condition: ExpressionId, arms: [ExpressionId; 2]) -> Result<Value<'u>, Reason> {
        let Fork { yes, no } = self.test(condition)?;
        self.path = yes;
        let mut first = Outcome { value: self.evaluate(arms[0])?, path: self.leave() };
        self.path = no;
        let mut second = Outcome { value: self.evaluate(arms[1])?, path: self.leave() };
        // Both arms decide the type, even one that is never taken.
        match (first.value.clone(), second.value.clone()) {
            (Value::Integer(one), Value::Integer(other)) => {
                let ty = one.ty.common(other.ty);
                for (outcome, value) in [(&mut first, one), (&mut second, other)] {
                    std::mem::swap(&mut self.path, &mut outcome.path);
                    outcome.value = Value::Integer(self.convert_integer(value, ty));
                    std::mem::swap(&mut self.path, &mut outcome.path);
                }
            }
            (Value::Pointer(one), Value::Pointer(other)) if one.target.shape == other.target.shape => {}
            (one, other) => {
                self.escape(&one);
                self.escape(&other);
                first.value = Value::Other;
                second.value = Value::Other;
            }
        }
        let Outcome { path, value } = self.join_outcomes(first, second);
        self.path = path;
        Ok(value)
    }

    /// Divides the current path by a condition.
    pub(super) fn test(&mut self, id: ExpressionId) -> Result<Fork<'u>, Reason> {
        self.nested(|interpreter| interpreter.fork(id))
    }

    fn fork(&mut self, id: ExpressionId) -> Result<Fork<'u>, Reason> {
        Ok(match self.unit[id].kind {
            ExpressionKind::Unary("!", operand) => {
                let Fork { yes, no } = self.test(operand)?;
                Fork { yes: no, no: yes }
            }
            ExpressionKind::Binary("&&", left, right) => {
                let first = self.test(left)?;
                self.path = first.yes;
                let second = self.test(right)?;
                Fork { yes: second.yes, no: self.join(first.no, second.no) }
            }
            ExpressionKind::Binary("||", left, right) => {
                let first = self.test(left)?;
                self.path = first.no;
                let second = self.test(right)?;
                Fork { yes: self.join(first.yes, second.yes), no: second.no }
            }
            ExpressionKind::Binary(comparison, left, right) if is_comparison(comparison) => {
                let left = self.evaluate(left)?;
                let right = self.evaluate(right)?;
                self.compare(comparison, left, right)
            }
            _ => {
                let value = self.evaluate(id)?;
                self.compare("!=", value, int(0))
            }
        })
    }

    /// Where a variable is among the path's, if it is followed.
    pub(super) fn slot(&self, symbol: SymbolId) -> Option<usize> {
        self.path.variables.iter().rposition(|variable| variable.0 == symbol)
    }

    /// The value of a constant, or of a variable that is not followed.
    fn unfollowed(&mut self, symbol: SymbolId) -> Value<'u> {
        let declared = &self.unit[symbol];
        match declared.value.filter(|&value| value >= 0) {
            Some(value) if declared.kind == SymbolKind::EnumConstant => int(value.into()),
            Some(value) => self.convert(int(value.into()), &declared.ty),
            None => self.any(&declared.ty),
        }
    }

    fn place(&mut self, id: ExpressionId) -> Result<Place<'u>, Reason> {
        let address = match self.unit[id].kind {
            ExpressionKind::Name(symbol) => {
                return Ok(self.slot(symbol).map_or(Place::Elsewhere, Place::Variable));
            }
            ExpressionKind::Member { whole, name } => {
                let whole = self.nested(|interpreter| interpreter.place(whole))?;
                return Ok(self.member(whole, &self.unit.tokens[name]));
            }
            ExpressionKind::Dereference(operand) => self.evaluate(operand)?,
            ExpressionKind::Index { base, index, .. } => {
                let base = if self.is_in_memory(base) {
                    let whole = self.nested(|interpreter| interpreter.place(base))?;
                    if let Place::Buffer { pointer, .. } = &whole
                        && matches!(pointer.target.shape, Shape::Number { lanes: 2.., .. })
                    {
                        self.evaluate(index)?;
                        return Ok(Place::Buffer { pointer: pointer.clone(), is_whole: false });
                    }
                    self.load(&whole)
                } else {
                    self.evaluate(base)?
                };
                let index = self.evaluate(index)?;
                self.apply("+", base, index)
            }
            _ => {
                let value = self.evaluate(id)?;
                self.escape(&value);
                Value::Other
            }
        };
        self.token = self.unit[id].token;
        Ok(match address {
            Value::Pointer(pointer) => Place::Buffer { pointer, is_whole: true },
            _ => Place::Elsewhere,
        })
    }

    /// Whether an expression names an element or a field, which may be a vector whose lanes are indexed.
    fn is_in_memory(&self, id: ExpressionId) -> bool {
        use ExpressionKind::{Dereference, Index, Member};
        matches!(self.unit[id].kind, Index { .. } | Member { .. } | Dereference(_))
    }

    fn member(&mut self, whole: Place<'u>, name: &str) -> Place<'u> {
        let Place::Buffer { pointer, .. } = whole else { return Place::Elsewhere };
        if matches!(pointer.target.shape, Shape::Number { .. }) {
            return Place::Buffer { pointer, is_whole: false };
        }
        match self.unit.field(pointer.target, name) {
            Some(target) => {
                let offset = self.somewhere_in(&pointer, target);
                Place::Buffer { pointer: Pointer { offset, target, ..pointer }, is_whole: true }
            }
            None => {
                self.escape(&Value::Pointer(pointer));
                Place::Elsewhere
            }
        }
    }

    /// The offset of a field, which only has to be known to lie within its struct.
    fn somewhere_in(&mut self, whole: &Pointer<'u>, field: &Type) -> Option<Linear> {
        let spare = Some(self.size_of(whole.target)? - self.size_of(field)?).filter(|&spare| spare >= 0)?;
        let offset = whole.offset.as_ref()?.plus(&self.unknowns.fresh(Interval::new(0, spare)));
        Some(offset).filter(Linear::is_small)
    }

    fn load(&mut self, place: &Place<'u>) -> Value<'u> {
        let (pointer, is_whole) = match place {
            Place::Variable(slot) => return self.path.variables[*slot].1.clone(),
            Place::Elsewhere => return Value::Other,
            Place::Buffer { pointer, is_whole } => (pointer, *is_whole),
        };
        match pointer.target.shape {
            // An array stands for a pointer to its first element.
            Shape::Aggregate { is_array: true, .. } => match self.unit.field(pointer.target, "") {
                Some(target) => return Value::Pointer(Pointer { offset: None, target, ..*pointer }),
                None => self.escape(&Value::Pointer(pointer.clone())),
            },
            _ => self.record(pointer, Touch::load(self.size_of(pointer.target), coverage(pointer, is_whole))),
        }
        self.any(pointer.target)
    }

    /// Returns the value that the place then has.
    fn store(&mut self, place: &Place<'u>, value: Value<'u>) -> Value<'u> {
        if let Place::Variable(slot) = *place {
            let value = self.convert(value, &self.unit[self.path.variables[slot].0].ty);
            self.path.variables[slot].1 = value.clone();
            return value;
        }
        self.escape(&value);
        if let Place::Buffer { pointer, is_whole } = place {
            self.record(pointer, Touch::store(self.size_of(pointer.target), coverage(pointer, *is_whole)));
        }
        Value::Other
    }
}
