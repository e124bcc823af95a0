//! The host functions and the callback that every graph file can name.

use std::io::{self, Write};
use std::sync::Arc;

use super::Outputs;
use super::printable::printable_name;
use super::settings::Registered;
use crate::graph::{Completion, HostArg, HostCall, HostResult};
use crate::types::{ElementType, Number};

pub(super) fn hosts() -> impl Iterator<Item = (String, Registered)> {
    let print = Registered { function: Arc::new(print), only_reads: true, uses: Some("stdout") };
    let assert_equal = Registered { function: Arc::new(assert_equal), only_reads: true, uses: None };
    [("print".into(), print), ("assert_equal".into(), assert_equal)].into_iter()
}

/// Prints the node's name and status to standard error.
pub(super) fn log(done: &Completion<'_>) {
    let line = format!("{}: {}\n", printable_name(done.node), done.status);
    // One write keeps the line whole, and a closed stream is no reason to fail the run.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints each argument on a line: `name = [1, 2, 3]` for a buffer, the value for a scalar.
fn print(call: &mut HostCall<'_>) -> HostResult {
    let arguments = call.arguments()?;
    let line = |out: &mut dyn Write, argument: &HostArg<'_>| {
        let HostArg::Buffer(buffer, _) = argument else {
            return argument.numbers().try_for_each(|value| writeln!(out, "{value}"));
        };
        write!(out, "{} = [", printable_name(&buffer.name()))?;
        let types = number_types(argument);
        let (open, close) = if buffer.element_type().is_number() { ("", "") } else { ("(", ")") };
        for (index, value) in argument.numbers().enumerate() {
            let slot = index % types.len();
            let separator = if index == 0 { "" } else { ", " };
            let open = if slot == 0 { open } else { "" };
            let close = if slot + 1 == types.len() { close } else { "" };
            write!(out, "{separator}{open}{}{close}", Shown(types[slot], value))?;
        }
        writeln!(out, "]")
    };
    Ok(Outputs::print(|out| arguments.iter().try_for_each(|argument| line(out, argument)))?)
}

/// A value, with no more digits than its type has.
struct Shown(ElementType, Number);

impl std::fmt::Display for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.0, self.1) {
            (ElementType::F16 | ElementType::F32, Number::Float(value)) => {
                write!(f, "{:?}", value as f32)
            }
            (_, value) => value.fmt(f),
        }
    }
}

fn element_type(argument: &HostArg<'_>) -> Option<ElementType> {
    match argument {
        HostArg::Buffer(buffer, _) => Some(buffer.element_type()),
        HostArg::Scalar(_) => None,
    }
}

/// The type of each number in one of an argument's elements.
fn number_types(argument: &HostArg<'_>) -> Vec<ElementType> {
    let slots = element_type(argument).unwrap_or(ElementType::F64).slots();
    slots.into_iter().map(|(_, ty)| ty).collect()
}

/// Fails unless two arguments hold equal values. A scalar is compared with every element.
fn assert_equal(call: &mut HostCall<'_>) -> HostResult {
    let (a, b) = match call.arguments()?[..] {
        [a @ HostArg::Scalar(_), b] => (b, a),
        [a, b] => (a, b),
        ref all => {
            return Err(format!("`assert_equal` takes 2 arguments, but {} were given", all.len()).into());
        }
    };
    let name = |argument: &HostArg<'_>| match argument {
        HostArg::Buffer(buffer, _) => format!("`{}`", buffer.name()),
        HostArg::Scalar(value) => value.to_string(),
    };
    let (left, right) = (a.numbers(), b.numbers());
    let right: Box<dyn Iterator<Item = Number>> = match b {
        HostArg::Scalar(value) => {
            // As a kernel would get it, so that 0.1 equals an `f32` that was filled with 0.1.
            let mut bytes = Vec::new();
            let rounded = element_type(&a)
                .and_then(|ty| ty.encode(value, &mut bytes).map(|()| ty.numbers(&bytes).collect()));
            Box::new(rounded.unwrap_or_else(|| vec![value]).into_iter().cycle())
        }
        _ if left.len() == right.len() => right,
        _ => {
            return Err(format!(
                "{} has {} elements, but {} has {}",
                name(&a),
                left.len(),
                name(&b),
                right.len()
            )
            .into());
        }
    };
    let equal = |x: Number, y: Number| match (x, y) {
        (Number::Float(x), Number::Float(y)) => x == y || (x.is_nan() && y.is_nan()),
        _ => x.to_int() == y.to_int(),
    };
    match left.zip(right).enumerate().find(|&(_, (x, y))| !equal(x, y)) {
        None => Ok(()),
        Some((index, (x, y))) => {
            let (left_types, right_types) = (number_types(&a), number_types(&b));
            let x = Shown(left_types[index % left_types.len()], x);
            let y = Shown(right_types[index % right_types.len()], y);
            let index = index / left_types.len();
            Err(format!("{} and {} differ at element {index}: {x} is not {y}", name(&a), name(&b)).into())
        }
    }
}
