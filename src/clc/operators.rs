//! C's binary operators and integer literals, for the preprocessor and the parser alike.

/// An operator as it is spelt.
pub(crate) type Operator = &'static str;

const OPERATORS: [Operator; 20] = [
    "||", "&&", "|", "^", "&", "==", "!=", "<", ">", "<=", ">=", "<<", ">>", "+", "-", "*", "/", "%", "~",
    "!",
];

/// The unary or binary operator that a token spells.
pub(super) fn operator(token: &str) -> Option<Operator> {
    OPERATORS.into_iter().find(|&operator| operator == token)
}

/// How tightly a binary operator binds, from 0 for `||`.
pub(super) fn precedence(operator: &str) -> Option<usize> {
    Some(match operator {
        "||" => 0,
        "&&" => 1,
        "|" => 2,
        "^" => 3,
        "&" => 4,
        "==" | "!=" => 5,
        "<" | ">" | "<=" | ">=" => 6,
        "<<" | ">>" => 7,
        "+" | "-" => 8,
        "*" | "/" | "%" => 9,
        _ => return None,
    })
}

/// Applies a binary operator to signed 64-bit integers. `None` for a division by zero.
pub(super) fn apply(operator: &str, a: i64, b: i64) -> Option<i64> {
    Some(match operator {
        "||" => (a != 0 || b != 0).into(),
        "&&" => (a != 0 && b != 0).into(),
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "==" => (a == b).into(),
        "!=" => (a != b).into(),
        "<" => (a < b).into(),
        ">" => (a > b).into(),
        "<=" => (a <= b).into(),
        ">=" => (a >= b).into(),
        "<<" => a.wrapping_shl(b as u32),
        ">>" => a.wrapping_shr(b as u32),
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        _ => return None,
    })
}

/// The value of a decimal, octal or hexadecimal literal.
pub(super) fn integer(literal: &str) -> Option<i64> {
    let digits = literal.trim_end_matches(['u', 'U', 'l', 'L']).to_lowercase();
    let parsed = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None if digits.starts_with('0') => u64::from_str_radix(&digits, 8),
        None => digits.parse(),
    };
    parsed.ok().map(|value| value as i64)
}
