//! The operators of expressions, and what each does to numbers.

use std::cmp::Ordering;

use super::Mistake;
use crate::types::Number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    Negate,
    Abs,
    Floor,
    Ceil,
    Sqrt,
    Log2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    RoundUp,
    Power,
    /// These three give 1 or 0.
    Compare(Comparison),
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    GreaterOrEqual,
    Greater,
}

/// Whether a condition with this value holds.
pub(crate) fn is_true(value: Number) -> bool {
    value.to_f64() != 0.0
}

fn truth(holds: bool) -> Number {
    Number::Int(holds.into())
}

impl Comparison {
    pub const ALL: [Self; 6] =
        [Self::Less, Self::LessOrEqual, Self::Equal, Self::NotEqual, Self::GreaterOrEqual, Self::Greater];

    /// How a graph file and OpenCL C write it.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::GreaterOrEqual => ">=",
            Self::Greater => ">",
        }
    }

    /// A NaN is unequal to everything, and neither less nor greater.
    fn holds(self, left: Number, right: Number) -> bool {
        let order = match (left.to_int(), right.to_int()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => left.to_f64().partial_cmp(&right.to_f64()),
        };
        match self {
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
            Self::Greater => order.is_some_and(Ordering::is_gt),
        }
    }
}

impl Unary {
    pub fn apply(self, value: Number) -> Result<Number, Mistake> {
        let whole = |value: f64| Number::Float(value).to_int().map_or(Number::Float(value), Number::Int);
        let x = value.to_f64();
        Ok(match (self, value) {
            (Self::Sqrt, _) if x < 0.0 => {
                return Err(Mistake::Invalid(format!("{value} has no square root")));
            }
            (Self::Log2, _) if x <= 0.0 => return Err(Mistake::Invalid(format!("{value} has no logarithm"))),
            (Self::Sqrt, Number::Int(_)) => whole(x.sqrt()),
            (Self::Log2, Number::Int(_)) => whole(x.log2()),
            (Self::Sqrt, _) => Number::Float(x.sqrt()),
            (Self::Log2, _) => Number::Float(x.log2()),
            (Self::Abs, Number::Int(value)) => Number::Int(value.saturating_abs()),
            (Self::Abs, _) => Number::Float(x.abs()),
            (Self::Negate, Number::Int(value)) => Number::Int(value.saturating_neg()),
            (Self::Negate, Number::Float(value)) => Number::Float(-value),
            (_, Number::Int(_)) => value,
            (Self::Floor, Number::Float(value)) => whole(value.floor()),
            (Self::Ceil, Number::Float(value)) => whole(value.ceil()),
        })
    }
}

impl Binary {
    /// The result, if the left operand alone decides it. A mistake in the right one then does not count.
    pub fn decided_by(self, left: Number) -> Option<Number> {
        match (self, is_true(left)) {
            (Self::And, false) => Some(truth(false)),
            (Self::Or, true) => Some(truth(true)),
            _ => None,
        }
    }

    pub fn apply(self, left: Number, right: Number) -> Result<Number, Mistake> {
        match self {
            Self::Compare(comparison) => Ok(truth(comparison.holds(left, right))),
            Self::And | Self::Or => Ok(self.decided_by(left).unwrap_or(truth(is_true(right)))),
            _ => self.calculate(left, right),
        }
    }

    fn calculate(self, left: Number, right: Number) -> Result<Number, Mistake> {
        let (x, y) = (left.to_f64(), right.to_f64());
        if y == 0.0 && matches!(self, Self::Divide | Self::Remainder | Self::RoundUp) {
            return Err(Mistake::DivisionByZero(left));
        }
        let overflow = || Mistake::Overflow(left, right);
        if let (Number::Int(a), Number::Int(b)) = (left, right) {
            let modulo =
                |a: i128| a.checked_rem(b).map(|r| if r != 0 && (r < 0) != (b < 0) { r + b } else { r });
            let exact = match self {
                Self::Add => a.checked_add(b),
                Self::Subtract => a.checked_sub(b),
                Self::Multiply => a.checked_mul(b),
                Self::Divide if modulo(a) != Some(0) => return Ok(Number::Float(x / y)),
                Self::Divide => a.checked_div(b),
                Self::Remainder => modulo(a),
                Self::Min => Some(a.min(b)),
                Self::Max => Some(a.max(b)),
                Self::RoundUp => a.checked_neg().and_then(modulo).and_then(|gap| a.checked_add(gap)),
                Self::Power if b < 0 => return self.apply(left, Number::Float(y)),
                Self::Power => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
                Self::Compare(_) | Self::And | Self::Or => return self.apply(left, right),
            };
            return exact.map(Number::Int).ok_or_else(overflow);
        }
        let value = match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Remainder => x - y * (x / y).floor(),
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::RoundUp => (x / y).ceil() * y,
            Self::Power if x < 0.0 && y.fract() != 0.0 => {
                return Err(Mistake::Invalid(format!("{left} to the power {right} is not a real number")));
            }
            Self::Power => x.powf(y),
            Self::Compare(_) | Self::And | Self::Or => return self.apply(left, right),
        };
        let overflowed = !value.is_finite() && x.is_finite() && y.is_finite();
        if overflowed { Err(overflow()) } else { Ok(Number::Float(value)) }
    }
}
