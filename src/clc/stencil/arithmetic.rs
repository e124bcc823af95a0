//! C's arithmetic and conversions on traced values. Whatever differs within a box cuts it.

use super::geometry::Affine;
use super::trace::{Integer, Pointer, Stop, Traced, Tracer, Value, refuse};
use crate::clc::footprint::IntegerType;
use crate::clc::operators::Operator;
use crate::clc::syntax::{ExpressionId, Shape, Type};

/// A quotient that takes more values than this within a box is no test of a border.
const MAX_QUOTIENTS: i128 = 3;

pub(super) fn int(value: impl Into<i128>) -> Value {
    Value::Integer(Integer::new(value.into(), IntegerType::Int))
}

impl Tracer<'_> {
    /// Whether a form is at least zero.
    pub(super) fn is_not_negative(&self, form: Affine) -> Traced<bool> {
        match form.bounds(&self.cuboid).into_inner() {
            (0.., _) => Ok(true),
            (_, ..0) => Ok(false),
            _ => {
                Err(form.cut_at_zero(&self.cuboid).map_or(Stop::UsesPlace(None), |cut| Stop::Cut(cut, None)))
            }
        }
    }

    /// Whether it differs between the work items of the box.
    pub(super) fn varies(&self, integer: Integer) -> bool {
        integer.form.value_in(&self.cuboid).is_none()
    }

    /// A name through which one of these depends on the work item's place.
    fn name_behind(&self, integers: &[Integer]) -> Option<ExpressionId> {
        integers.iter().filter(|&&integer| self.varies(integer)).find_map(|integer| integer.name)
    }

    /// Gives a stop the name behind the operands that caused it.
    fn blame<T>(&self, operands: &[Integer], mut outcome: Traced<T>) -> Traced<T> {
        if let Err(Stop::Cut(_, name @ None) | Stop::UsesPlace(name @ None)) = &mut outcome {
            *name = self.name_behind(operands);
        }
        outcome
    }

    /// Stops following a value, which must not depend on the work item's place.
    pub(super) fn forget(&self, value: Value) -> Traced<Value> {
        match value {
            Value::Integer(integer) if self.varies(integer) => Err(Stop::UsesPlace(integer.name)),
            Value::Pointer(_) => refuse("it uses a pointer for more than indexing"),
            Value::Integer(_) | Value::AnyInteger | Value::Foldable => Ok(Value::Foldable),
            Value::Data => Ok(Value::Data),
        }
    }

    /// The result of an operation on these values that is not followed.
    pub(super) fn forget_all(&self, values: &[Value]) -> Traced<Value> {
        let mut result = Value::Foldable;
        for &value in values {
            if self.forget(value)? == Value::Data {
                result = Value::Data;
            }
        }
        Ok(result)
    }

    /// A value that stands for two, between which data chooses.
    pub(super) fn either(&self, one: Value, other: Value) -> Traced<Value> {
        if one == other {
            return Ok(one);
        }
        let are_data = [self.forget(one)?, self.forget(other)?] == [Value::Data; 2];
        Ok(if are_data { Value::Data } else { Value::Foldable })
    }

    /// The floor of a quotient by a positive number.
    fn floor_quotient(&self, dividend: Affine, divisor: i128) -> Traced<Affine> {
        let whole = Affine { slopes: dividend.slopes.map(|slope| slope / divisor), constant: 0 };
        let rest = Affine { slopes: dividend.slopes.map(|slope| slope % divisor), ..dividend };
        let (low, high) = rest.bounds(&self.cuboid).into_inner();
        let least = low.div_euclid(divisor);
        if high.div_euclid(divisor) - least >= MAX_QUOTIENTS {
            return Err(Stop::UsesPlace(None));
        }
        // This cuts the box unless all of it lies before the next multiple.
        self.is_not_negative(rest.minus(((least + 1) * divisor).into()))?;
        Ok(whole.plus(least.into()))
    }

    /// The integer's value, as a form that does not wrap.
    pub(super) fn exact(&self, Integer { form, ty, .. }: Integer) -> Traced<Affine> {
        let limits = ty.exact();
        let below = !self.is_not_negative(form.minus(limits.low.into()))?;
        let above = !self.is_not_negative(Affine::from(limits.high).minus(form))?;
        let period = limits.high - limits.low + 1;
        match (below, above) {
            (false, false) => Ok(form),
            // Devices differ in the width of `size_t`, and a compiler may assume that no signed sum wraps.
            _ if ty == IntegerType::Size || limits.low < 0 => refuse("one of its integers may overflow"),
            _ => {
                let wraps = self.floor_quotient(form, period)?.times(period);
                wraps.map(|wraps| form.minus(wraps)).ok_or(Stop::UsesPlace(None))
            }
        }
    }

    /// A cast, or the conversion in an assignment or a call.
    pub(super) fn convert(&self, value: Value, to: &Type) -> Traced<Value> {
        match (value, &to.shape, IntegerType::of(&to.shape)) {
            (Value::Integer(integer), _, Some(ty)) => self.convert_integer(integer, ty).map(Value::Integer),
            (Value::Pointer(_), Shape::Pointer(_), _) | (Value::AnyInteger, _, Some(_)) => Ok(value),
            // A `bool`, or another type that holds these two.
            (_, Shape::OtherScalar, _) if value == int(0) || value == int(1) => Ok(value),
            _ => self.forget(value),
        }
    }

    pub(super) fn convert_integer(&self, integer: Integer, ty: IntegerType) -> Traced<Integer> {
        let period = |ty: IntegerType| ty.exact().high - ty.exact().low;
        let keeps_low_bits = ty == integer.ty || ty != IntegerType::Size && period(ty) <= period(integer.ty);
        let form = if keeps_low_bits { integer.form } else { self.blame(&[integer], self.exact(integer))? };
        Ok(Integer { form, ty, ..integer })
    }

    /// Any binary operator but the comma, `&&` and `||`.
    pub(super) fn apply(&self, operator: Operator, left: Value, right: Value) -> Traced<Value> {
        match (operator, left, right) {
            (_, Value::Integer(left), Value::Integer(right)) => {
                self.blame(&[left, right], self.arithmetic(operator, left, right))
            }
            (_, Value::Integer(_) | Value::AnyInteger, Value::Integer(_) | Value::AnyInteger) => {
                self.forget_all(&[left, right]).map(|_| Value::AnyInteger)
            }
            ("+", Value::Pointer(pointer), steps) | ("+", steps, Value::Pointer(pointer)) => {
                self.advance(pointer, steps, Affine::plus)
            }
            ("-", Value::Pointer(pointer), steps) => self.advance(pointer, steps, Affine::minus),
            _ => self.forget_all(&[left, right]),
        }
    }

    fn advance(&self, pointer: Pointer, steps: Value, go: fn(Affine, Affine) -> Affine) -> Traced<Value> {
        Ok(Value::Pointer(match steps {
            Value::Integer(steps) => Pointer { offset: go(pointer.offset, self.exact(steps)?), ..pointer },
            _ => self.forget(steps).map(|_| Pointer { is_indirect: true, ..pointer })?,
        }))
    }

    fn arithmetic(&self, operator: Operator, left: Integer, right: Integer) -> Traced<Value> {
        let is_shift = matches!(operator, "<<" | ">>");
        let ty = left.ty.common(if is_shift { IntegerType::Int } else { right.ty });
        let left = self.convert_integer(left, ty)?;
        let right = self.convert_integer(right, ty)?;
        let form = match operator {
            "+" => Some(left.form.plus(right.form)),
            "-" => Some(left.form.minus(right.form)),
            "*" => match [left, right].map(|integer| integer.form.value_in(&self.cuboid)) {
                [_, Some(factor)] => left.form.times(factor),
                [Some(factor), _] => right.form.times(factor),
                _ => None,
            },
            "<" | ">" | "<=" | ">=" | "==" | "!=" => return self.compare(operator, left, right).map(int),
            _ => self.apply_to_constant(operator, self.exact(left)?, self.exact(right)?)?,
        };
        match form.filter(Affine::is_small) {
            Some(form) => Ok(Value::Integer(Integer { form, ty, name: self.name_behind(&[left, right]) })),
            None => self.forget_all(&[left, right].map(Value::Integer)),
        }
    }

    /// The lesser and the greater of two integers of one type. The work items for which they are equal stay
    /// with the larger part of a box.
    pub(super) fn sorted(&self, one: Integer, other: Integer) -> Traced<[Integer; 2]> {
        let differences = self.exact(other)?.minus(self.exact(one)?).bounds(&self.cuboid);
        let comparison = if differences.start() + differences.end() >= 0 { "<=" } else { "<" };
        let is_ascending = self.blame(&[one, other], self.compare(comparison, one, other))?;
        Ok(if is_ascending { [one, other] } else { [other, one] })
    }

    /// Takes integers of one type.
    fn compare(&self, comparison: Operator, left: Integer, right: Integer) -> Traced<bool> {
        let difference = self.exact(left)?.minus(self.exact(right)?);
        let at_least = || self.is_not_negative(difference);
        let at_most = || self.is_not_negative(difference.negated());
        Ok(match comparison {
            ">=" => at_least()?,
            "<" => !at_least()?,
            "<=" => at_most()?,
            ">" => !at_most()?,
            _ => (at_least()? && at_most()?) == (comparison == "=="),
        })
    }

    /// The result of a division, a shift or a mask, if it is affine.
    fn apply_to_constant(&self, operator: Operator, left: Affine, right: Affine) -> Traced<Option<Affine>> {
        let remainder = |quotient: Affine, divisor| quotient.times(divisor).map(|whole| left.minus(whole));
        Ok(match (operator, right.value_in(&self.cuboid)) {
            ("/", Some(divisor @ 1..)) => Some(self.quotient(left, divisor)?),
            ("%", Some(divisor @ 1..)) => remainder(self.quotient(left, divisor)?, divisor),
            ("<<", Some(count @ 0..32)) => left.times(1 << count),
            (">>", Some(count @ 0..32)) => Some(self.floor_quotient(left, 1 << count)?),
            ("&", Some(mask @ 0..)) if (mask + 1).count_ones() == 1 => {
                remainder(self.floor_quotient(left, mask + 1)?, mask + 1)
            }
            ("&", Some(right)) => left.value_in(&self.cuboid).map(|left| (left & right).into()),
            ("|", Some(right)) => left.value_in(&self.cuboid).map(|left| (left | right).into()),
            _ => None,
        })
    }

    /// C's quotient, which is rounded towards zero.
    fn quotient(&self, dividend: Affine, divisor: i128) -> Traced<Affine> {
        match self.is_not_negative(dividend)? {
            true => self.floor_quotient(dividend, divisor),
            false => self.floor_quotient(dividend.negated(), divisor).map(Affine::negated),
        }
    }
}
