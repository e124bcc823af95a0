//! Follows calls of helpers and of built-in functions.

use super::Interpreter;
use super::expression::int;
use super::linear::{Interval, Linear};
use super::memory::{Surely, Touch};
use super::path::{Fork, Outcome};
use super::value::{Integer, IntegerType, Pointer, Value};
use crate::clc::Reason;
use crate::clc::builtins::{Builtin, Query, has_second_result};
use crate::clc::syntax::{Callee, ExpressionId, Function, SymbolId};

impl<'u> Interpreter<'u> {
    /// `name` is the token that names the function.
    pub(super) fn call(
        &mut self,
        callee: Callee,
        name: usize,
        arguments: &[ExpressionId],
    ) -> Result<Value<'u>, Reason> {
        let values =
            arguments.iter().map(|&argument| self.evaluate(argument)).collect::<Result<Vec<_>, _>>()?;
        self.token = name;
        let name = &*self.unit.tokens[name];
        Ok(match callee {
            Callee::Helper(helper) => self.call_helper(helper, values)?,
            Callee::Builtin(Builtin::Query(query)) => Value::Integer(self.query(query, values.first())),
            Callee::Builtin(builtin) => {
                self.touch_arguments(builtin, name, &values);
                self.integer_function(name, &values).map_or(Value::Other, Value::Integer)
            }
        })
    }

    fn call_helper(&mut self, helper: SymbolId, arguments: Vec<Value<'u>>) -> Result<Value<'u>, Reason> {
        let unit = self.unit;
        let definition = unit.definition(helper).and_then(|item| unit.items[item].function.as_ref());
        let function = definition.filter(|function| function.parameters.len() == arguments.len());
        let function = function.ok_or_else(|| {
            unit.location(self.token)
                .cite(&format!("its kernel calls `{}`, which is only declared", unit.name(helper)))
        })?;
        self.run_function(function, arguments)
    }

    /// Leaves the current path as it is where the function has returned.
    pub(super) fn run_function(
        &mut self,
        function: &'u Function,
        arguments: Vec<Value<'u>>,
    ) -> Result<Value<'u>, Reason> {
        let result_type = &self.unit[function.symbol].ty;
        let scope = self.path.variables.len();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            if let Some(symbol) = parameter.symbol {
                self.declare(symbol, argument);
            }
        }
        let outer_returns = std::mem::take(&mut self.returns);
        let outer_jumps = std::mem::take(&mut self.jumps);
        self.run_all(function.body.as_ref().map_or(&[], |body| &body.statements))?;
        self.jumps = outer_jumps;
        self.path.variables.truncate(scope);
        let mut result = Outcome { path: self.leave(), value: self.any(result_type) };
        for Outcome { mut path, value } in std::mem::replace(&mut self.returns, outer_returns) {
            path.variables.truncate(scope);
            self.path = path;
            let value = self.convert(value, result_type);
            let returned = Outcome { value, path: self.leave() };
            result = self.join_outcomes(result, returned);
        }
        self.path = result.path;
        Ok(result.value)
    }

    fn query(&mut self, query: Query, axis: Option<&Value<'u>>) -> Integer {
        let axis = match axis {
            Some(Value::Integer(axis)) => axis.form.as_constant().and_then(|axis| usize::try_from(axis).ok()),
            _ => None,
        };
        match query {
            Query::WorkDim => {
                let axes = self.geometry.map(|geometry| Linear::from(geometry.global.len() as i128));
                self.fit(axes, IntegerType::UnsignedInt)
            }
            _ => {
                let form = axis.and_then(|axis| self.along(query, axis));
                self.fit(form, IntegerType::Size)
            }
        }
    }

    /// What a work-item function gives for an axis.
    fn along(&mut self, query: Query, axis: usize) -> Option<Linear> {
        let geometry = self.geometry?;
        let global = geometry.global.get(axis).map_or(1, |&size| size as i128);
        let offset = geometry.offset.get(axis).map_or(0, |&offset| offset as i128);
        let local = if global == 1 { Some(1) } else { geometry.local.get(axis).map(|&size| size as i128) };
        let id = self.ids.get(axis).cloned().unwrap_or_default();
        let from_start = id.minus(&offset.into());
        Some(match (query, local.filter(|&size| size > 0 && global % size == 0)) {
            (Query::GlobalId, _) => id,
            (Query::GlobalSize, _) => global.into(),
            (Query::GlobalOffset, _) => offset.into(),
            (Query::LocalSize, Some(local)) => local.into(),
            (Query::NumGroups, Some(local)) => (global / local).into(),
            (Query::GroupId, Some(local)) => self.unknowns.divide(&from_start, local)?.0,
            (Query::LocalId, Some(local)) => self.unknowns.divide(&from_start, local)?.1,
            _ => self.unknowns.fresh(Interval::new(0, global)),
        })
    }

    /// Records what a built-in function does through the pointers that it is given.
    fn touch_arguments(&mut self, builtin: Builtin, name: &str, values: &[Value<'u>]) {
        let read = Touch::load(None, Surely::None);
        let write = Touch::store(None, Surely::None);
        for (position, value) in values.iter().enumerate() {
            let Value::Pointer(pointer) = value else { continue };
            let one = self.size_of(pointer.target);
            let index = values.get(position.wrapping_sub(1));
            match name {
                "prefetch" => {}
                _ if builtin == Builtin::Atomic => {
                    // The others may be used only to load, as by adding zero.
                    let changes = name.ends_with("_inc") || name.ends_with("_dec");
                    self.record(pointer, Touch::load(one, Surely::All));
                    self.record(
                        pointer,
                        Touch::store(one, if changes { Surely::Some } else { Surely::None }),
                    );
                }
                _ if name.starts_with("vload") => self.touch_vector(pointer, &name[5..], index, read),
                _ if name.starts_with("vstore") => self.touch_vector(pointer, &name[6..], index, write),
                _ if name.starts_with("async_work_group") => {
                    self.record(pointer, if position == 0 { write } else { read })
                }
                _ if has_second_result(name) => self.record(pointer, Touch::store(one, Surely::Some)),
                _ => self.escape(value),
            }
        }
    }

    /// `form` is what follows `vload` or `vstore` in the name.
    fn touch_vector(&mut self, pointer: &Pointer<'u>, form: &str, index: Option<&Value<'u>>, touch: Touch) {
        let (Ok(lanes), Some(index)) = (form.parse::<i128>(), index) else {
            return self.record(pointer, touch);
        };
        let bytes = self.size_of(pointer.target).map(|size| size * lanes);
        self.record(
            &self.advance(pointer.clone(), index, lanes),
            Touch { bytes, surely: Surely::All, ..touch },
        );
    }

    /// The result of the built-in functions that indices are made with.
    fn integer_function(&mut self, name: &str, values: &[Value<'u>]) -> Option<Integer> {
        let integers = values.iter().map(|value| match value {
            Value::Integer(integer) => Some(integer.clone()),
            _ => None,
        });
        let integers: Vec<_> = integers.collect::<Option<_>>()?;
        // With mixed types, which overload is called depends on the compiler.
        let ty = integers.first()?.ty;
        if integers.iter().any(|integer| integer.ty != ty) {
            return None;
        }
        let has_24_bits =
            |integer: &Integer| Interval::new(-(1 << 23), (1 << 23) - 1).contains(self.bounds(&integer.form));
        match (name, &integers[..]) {
            ("min", [left, right]) => self.select("<", left, right),
            ("max", [left, right]) => self.select(">", left, right),
            ("clamp", [value, low, high]) => {
                let raised = self.select(">", value, low)?;
                self.select("<", &raised, high)
            }
            ("mul24" | "mad24", [left, right, addend @ ..]) if has_24_bits(left) && has_24_bits(right) => {
                let product = self.arithmetic("*", left.clone(), right.clone());
                let sum = self.apply(
                    "+",
                    Value::Integer(product),
                    addend.first().cloned().map_or(int(0), Value::Integer),
                );
                if let Value::Integer(sum) = sum { Some(sum) } else { None }
            }
            _ => None,
        }
    }

    /// `left` if it compares with `right` in this way, and else `right`.
    fn select(&mut self, comparison: &'static str, left: &Integer, right: &Integer) -> Option<Integer> {
        let before = self.path.clone();
        let [left, right] = [left, right].map(|integer| Value::Integer(integer.clone()));
        let Fork { yes, no } = self.compare(comparison, left.clone(), right.clone());
        let chosen =
            self.join_outcomes(Outcome { path: yes, value: left }, Outcome { path: no, value: right });
        self.path = before;
        if let Value::Integer(integer) = chosen.value { Some(integer) } else { None }
    }
}
