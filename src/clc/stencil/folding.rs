//! Refuses what a compiler might round differently in a copy of a kernel.
//!
//! In a copy, fixed arguments and the tests of a border are constants, so a compiler can work out more than
//! in the kernel as it is written. It then rounds a product that it would have fused into a sum, and it
//! computes a built-in function more exactly than the device does.

use super::trace::{Traced, Tracer, Value, refuse};
use crate::clc::operators::Operator;
use crate::clc::syntax::{Expression, ExpressionId, ExpressionKind};

/// The built-in functions whose results the specification fixes, so that a compiler's agree with a device's.
const EXACT_FUNCTIONS: &str =
    "abs ceil clamp copysign fabs floor fma fmax fmin max min rint round select sign step trunc mad24 mul24";

const FOLDS: &str = "a compiler might round its constants differently in a copy";

/// An expression that has been evaluated.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub id: ExpressionId,
    pub value: Value,
}

impl Tracer<'_> {
    /// The result of a binary operator, with what a compiler might make of its operands.
    pub(super) fn operate(&self, operator: Operator, left: Operand, right: Operand) -> Traced<Value> {
        let is_folded_product = |term: Operand| self.folds_anew(term) && self.is_float_product(term.id);
        if matches!(operator, "+" | "-") && (is_folded_product(left) || is_folded_product(right)) {
            return refuse(FOLDS);
        }
        let result = self.apply(operator, left.value, right.value)?;
        let drops_data = self.may_decide(operator, left) || self.may_decide(operator, right);
        Ok(if result == Value::Data && drops_data { Value::Foldable } else { result })
    }

    /// The result of a built-in function that is not followed.
    pub(super) fn call_unfollowed(&self, name: &str, arguments: &[Operand]) -> Traced<Value> {
        let is_exact = name.starts_with("convert_")
            || name.starts_with("as_")
            || EXACT_FUNCTIONS.split(' ').any(|exact| exact == name);
        let mut result = Value::Foldable;
        let mut drops_data = false;
        for &argument in arguments {
            let value = self.forget(argument.value)?;
            let folds_anew = self.folds_anew(Operand { value, ..argument });
            if folds_anew && !is_exact {
                return refuse(FOLDS);
            }
            if value == Value::Data {
                result = Value::Data;
            }
            // A known integer may settle a `min` or a `mul24`, and anything known a `select`.
            drops_data |= folds_anew && (name == "select" || matches!(argument.value, Value::Integer(_)));
        }
        Ok(if drops_data { Value::Foldable } else { result })
    }

    /// Whether an operand is an integer that, in a copy, may settle the result whatever the other is.
    fn may_decide(&self, operator: Operator, operand: Operand) -> bool {
        let Value::Integer(integer) = operand.value else { return false };
        match operator {
            "+" | "-" | "^" => false,
            "*" | "/" => integer.form.value_in(&self.cuboid) == Some(0),
            _ => self.has_names(operand.id),
        }
    }

    /// Whether a compiler might work an expression out in a copy, but not in the kernel as it is written.
    fn folds_anew(&self, operand: Operand) -> bool {
        operand.value == Value::Foldable && self.has_names(operand.id)
    }

    fn has_names(&self, id: ExpressionId) -> bool {
        let is_name =
            |part: &Expression| matches!(part.kind, ExpressionKind::Name(_) | ExpressionKind::Call { .. });
        self.launched.unit.parts(id).iter().any(is_name)
    }

    /// Whether an expression may be a product of floats, within whatever may leave no instruction behind.
    fn is_float_product(&self, mut id: ExpressionId) -> bool {
        let unit = self.launched.unit;
        loop {
            id = match unit[id].kind {
                ExpressionKind::Binary("*", ..) => return self.integer_type(id).is_none(),
                ExpressionKind::Unary(_, inner)
                | ExpressionKind::Cast(_, inner)
                | ExpressionKind::Binary(",", _, inner) => inner,
                ExpressionKind::Call { name, ref arguments, .. } => match arguments[..] {
                    [inner] if unit.tokens[name].starts_with("as_") => inner,
                    _ => return false,
                },
                _ => return false,
            };
        }
    }
}
