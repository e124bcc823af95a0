//! What the interpreter knows of a value, and C's arithmetic on that.
//!
//! Invariant: an integer's form is exactly its value. A result that might wrap becomes a new unknown.
//!
//! Invariant: a pointer into a buffer stays a [`Pointer`], or else its parameter is marked as having
//! escaped. So whatever is done through any other value reaches no buffer unseen.

use super::Interpreter;
use super::linear::{Interval, Linear};
use crate::clc::operators::{self, Operator};
use crate::clc::syntax::{Shape, Type};
use crate::types::ElementType;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value<'u> {
    Integer(Integer),
    Pointer(Pointer<'u>),
    /// A float, a vector, a struct, or a pointer to anything but a buffer.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Integer {
    pub form: Linear,
    pub ty: IntegerType,
}

/// A pointer into the buffer of one of the kernel's parameters.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pointer<'u> {
    pub parameter: usize,
    /// In bytes, if it is known.
    pub offset: Option<Linear>,
    pub target: &'u Type,
}

/// In the order in which C prefers them for the result of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::clc) enum IntegerType {
    Char,
    UnsignedChar,
    Short,
    UnsignedShort,
    Int,
    UnsignedInt,
    Long,
    Size,
    UnsignedLong,
}

impl IntegerType {
    pub fn of(shape: &Shape) -> Option<Self> {
        let element = match *shape {
            Shape::Size => return Some(Self::Size),
            Shape::Number { element, lanes: 1 } => element,
            _ => return None,
        };
        Some(match element {
            ElementType::I8 => Self::Char,
            ElementType::U8 => Self::UnsignedChar,
            ElementType::I16 => Self::Short,
            ElementType::U16 => Self::UnsignedShort,
            ElementType::I32 => Self::Int,
            ElementType::U32 => Self::UnsignedInt,
            ElementType::I64 => Self::Long,
            ElementType::U64 => Self::UnsignedLong,
            _ => return None,
        })
    }

    pub fn c_name(self) -> &'static str {
        match self {
            Self::Char => "char",
            Self::UnsignedChar => "uchar",
            Self::Short => "short",
            Self::UnsignedShort => "ushort",
            Self::Int => "int",
            Self::UnsignedInt => "uint",
            Self::Long => "long",
            Self::Size => "size_t",
            Self::UnsignedLong => "ulong",
        }
    }

    /// The values that it holds on every device.
    pub fn exact(self) -> Interval {
        let signed = |bits: u32| Interval::new(-(1 << (bits - 1)), (1 << (bits - 1)) - 1);
        let unsigned = |bits: u32| Interval::new(0, (1 << bits) - 1);
        match self {
            Self::Char => signed(8),
            Self::UnsignedChar => unsigned(8),
            Self::Short => signed(16),
            Self::UnsignedShort => unsigned(16),
            Self::Int => signed(32),
            Self::UnsignedInt | Self::Size => unsigned(32),
            Self::Long => signed(64),
            Self::UnsignedLong => unsigned(64),
        }
    }

    /// The values that it holds on some device. Where `size_t` is narrow, its sum with a `long` is signed.
    pub fn possible(self) -> Interval {
        if self == Self::Size { Self::Long.exact().hull(Self::UnsignedLong.exact()) } else { self.exact() }
    }

    /// The type that an operator converts both of its operands to.
    pub fn common(self, other: Self) -> Self {
        self.max(other).max(Self::Int)
    }
}

/// An integer literal. `None` for any other.
pub(super) fn literal(token: &str) -> Option<Integer> {
    typed_literal(token).map(|(value, ty)| Integer { form: value.into(), ty })
}

/// The value and type of an integer literal. `None` for any other.
pub(in crate::clc) fn typed_literal(token: &str) -> Option<(i128, IntegerType)> {
    let value = i128::from(operators::integer(token)? as u64);
    let is_unsigned = token.contains(['u', 'U']);
    let is_long = token.contains(['l', 'L']);
    let is_decimal = !token.starts_with('0');
    let choices = [
        (IntegerType::Int, !is_unsigned && !is_long),
        (IntegerType::UnsignedInt, (is_unsigned || !is_decimal) && !is_long),
        (IntegerType::Long, !is_unsigned),
        (IntegerType::UnsignedLong, is_unsigned || !is_decimal),
    ];
    let (ty, _) = choices.into_iter().find(|&(ty, is_allowed)| is_allowed && value <= ty.exact().high)?;
    Some((value, ty))
}

impl<'u> Interpreter<'u> {
    pub(super) fn bounds(&self, form: &Linear) -> Interval {
        self.unknowns.bounds(form, &self.path.facts)
    }

    /// The bytes of a type, if all devices agree on them.
    pub(super) fn size_of(&self, ty: &Type) -> Option<i128> {
        match ty.shape {
            Shape::Number { .. } => Some(ty.bytes().into()),
            _ => self.sized_structs.iter().find(|known| *known.shape == ty.shape).map(|known| known.bytes),
        }
    }

    /// Moves a pointer by `scale` times some of its targets.
    pub(super) fn advance(&self, pointer: Pointer<'u>, steps: &Value<'u>, scale: i128) -> Pointer<'u> {
        let moved = || {
            let Value::Integer(steps) = steps else { return None };
            let bytes = steps.form.times(scale * self.size_of(pointer.target)?)?;
            Some(pointer.offset.as_ref()?.plus(&bytes)).filter(Linear::is_small)
        };
        Pointer { offset: moved(), ..pointer }
    }

    pub(super) fn any_integer(&mut self, ty: IntegerType) -> Integer {
        Integer { form: self.unknowns.fresh(ty.possible()), ty }
    }

    /// Any value of a type.
    pub(super) fn any(&mut self, ty: &Type) -> Value<'u> {
        IntegerType::of(&ty.shape).map_or(Value::Other, |ty| Value::Integer(self.any_integer(ty)))
    }

    /// The result of an operation that gives `form` unless it wraps.
    pub(super) fn fit(&mut self, form: Option<Linear>, ty: IntegerType) -> Integer {
        match form.filter(|form| self.unknowns.stays_within(form, ty.exact(), &self.path.facts)) {
            Some(form) => Integer { form, ty },
            None => self.any_integer(ty),
        }
    }

    pub(super) fn convert_integer(&mut self, value: Integer, ty: IntegerType) -> Integer {
        if value.ty == ty { value } else { self.fit(Some(value.form), ty) }
    }

    /// A cast, or the conversion in an assignment or a call.
    pub(super) fn convert(&mut self, value: Value<'u>, ty: &'u Type) -> Value<'u> {
        match (value, &ty.shape, IntegerType::of(&ty.shape)) {
            (Value::Integer(integer), _, Some(ty)) => Value::Integer(self.convert_integer(integer, ty)),
            (Value::Pointer(pointer), Shape::Pointer(target), _) => {
                Value::Pointer(Pointer { target, ..pointer })
            }
            (value, ..) => {
                self.escape(&value);
                self.any(ty)
            }
        }
    }

    /// Any binary operator but the comma, `&&` and `||`.
    pub(super) fn apply(&mut self, operator: Operator, left: Value<'u>, right: Value<'u>) -> Value<'u> {
        match (operator, left, right) {
            (_, Value::Integer(left), Value::Integer(right)) => {
                Value::Integer(self.arithmetic(operator, left, right))
            }
            // A distance or a comparison.
            (_, Value::Pointer(_), Value::Pointer(_)) => Value::Other,
            ("+", Value::Pointer(pointer), steps) | ("+", steps, Value::Pointer(pointer)) => {
                Value::Pointer(self.advance(pointer, &steps, 1))
            }
            ("-", Value::Pointer(pointer), steps) => Value::Pointer(self.advance(pointer, &steps, -1)),
            _ => Value::Other,
        }
    }

    pub(super) fn arithmetic(&mut self, operator: Operator, left: Integer, right: Integer) -> Integer {
        if is_comparison(operator) {
            return Integer { form: self.unknowns.fresh(Interval::new(0, 1)), ty: IntegerType::Int };
        }
        let is_shift = matches!(operator, "<<" | ">>");
        let ty = left.ty.common(if is_shift { IntegerType::Int } else { right.ty });
        // These give the same bits whether or not their operands wrap when converted.
        let form = if matches!(operator, "+" | "-" | "*") {
            self.combine(operator, &left.form, &right.form)
        } else {
            let left = self.convert_integer(left, ty);
            let right = if is_shift { right } else { self.convert_integer(right, ty) };
            self.combine(operator, &left.form, &right.form)
        };
        self.fit(form, ty)
    }

    /// The mathematical result of an operator, if anything is known of it.
    fn combine(&mut self, operator: Operator, left: &Linear, right: &Linear) -> Option<Linear> {
        // A larger count is taken modulo the width of the type.
        let power = right.as_constant().filter(|count| (0..32).contains(count)).map(|count| 1 << count);
        match (operator, left.as_constant(), right.as_constant()) {
            ("+", ..) => Some(left.plus(right)),
            ("-", ..) => Some(left.minus(right)),
            ("*", _, Some(factor)) => left.times(factor),
            ("*", Some(factor), _) => right.times(factor),
            ("<<", ..) => left.times(power?),
            (">>", ..) => Some(self.unknowns.divide(left, power?)?.0),
            ("/", _, Some(divisor @ 1..)) => Some(self.divide(left, divisor)?.0),
            ("%", _, Some(divisor @ 1..)) => match self.divide(left, divisor) {
                Some((_, remainder)) => Some(remainder),
                None => Some(self.unknowns.fresh(Interval::new(1 - divisor, divisor - 1))),
            },
            ("&", Some(left), Some(right)) => Some((left & right).into()),
            ("|", Some(left), Some(right)) => Some((left | right).into()),
            ("^", Some(left), Some(right)) => Some((left ^ right).into()),
            ("&", _, Some(mask @ 0..)) if (mask + 1).count_ones() == 1 => {
                Some(self.unknowns.divide(left, mask + 1)?.1)
            }
            _ => self.estimate(operator, left, right),
        }
    }

    /// C's quotient and remainder, which are the usual ones only if the dividend is not negative.
    fn divide(&mut self, dividend: &Linear, divisor: i128) -> Option<(Linear, Linear)> {
        let Interval { low, high } = self.bounds(dividend);
        if low < 0 {
            return None;
        }
        if high < divisor {
            return Some((0.into(), dividend.clone()));
        }
        let (quotient, remainder) = self.unknowns.divide(dividend, divisor)?;
        self.assume(Linear::from(high / divisor).minus(&quotient));
        Some((quotient, remainder))
    }

    /// A range for an operation that is not linear, on operands that are not negative.
    fn estimate(&mut self, operator: Operator, left: &Linear, right: &Linear) -> Option<Linear> {
        let usual = IntegerType::UnsignedInt.exact();
        let (left, right) = (self.bounds(left), self.bounds(right));
        let high = match operator {
            "&" if usual.contains(left) && !usual.contains(right) => left.high,
            "&" if usual.contains(right) && !usual.contains(left) => right.high,
            _ if !usual.contains(left) || !usual.contains(right) => return None,
            "&" => left.high.min(right.high),
            "|" | "^" => left.high + right.high,
            "*" => left.high * right.high,
            "/" if right.low > 0 => left.high,
            "%" if right.low > 0 => right.high - 1,
            _ => return None,
        };
        Some(self.unknowns.fresh(Interval::new(0, high.max(0))))
    }
}

pub(super) fn is_comparison(operator: Operator) -> bool {
    matches!(operator, "<" | ">" | "<=" | ">=" | "==" | "!=")
}
