//! The CEL rules of `olm.constraint` and of health checks, evaluated under a cost limit.
//!
//! The interpreter has no limit of its own, and a short rule can loop or double a value without
//! end. So each variable read and each loop's range is routed through a function that charges for
//! the size of the value, and fails once the budget is spent.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr};
use cel::{Context, Env, ExecutionError, Value};
use parking_lot::Mutex;
use towline_catalog::{Property, Version};

const MAX_RULE_BYTES: usize = 4096;
const MAX_NESTING: u16 = 32;
const MAX_TREE_DEPTH: usize = 64;
/// What one rule may read of one bundle or object, in bytes, counting [`VALUE_COST`] for each value.
const MAX_COST: usize = 16 << 20;
const VALUE_COST: usize = 64;
/// The parser recurses once for each operator of a chain, which its nesting limit does not count.
const PARSER_STACK_BYTES: usize = 64 << 20;
/// The name of the function that charges. It is not an identifier, so no rule can call it.
const CHARGE: &str = "@charge";

/// Why a rule gives no answer.
#[derive(Debug, Clone, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum RuleError {
    #[error("its CEL rule is longer than {MAX_RULE_BYTES} bytes; split it into several")]
    TooLong,
    #[error(
        "its CEL rule nests deeper than the limit of {MAX_NESTING} levels of brackets or of operators, or {MAX_TREE_DEPTH} in all; split it into several"
    )]
    TooDeep,
    #[error("its CEL rule does not compile: {0}")]
    Syntax(String),
    #[error("its CEL rule does not yield true or false")]
    NotBoolean,
    #[error("its CEL rule reads more than {} MiB in one test; nest fewer loops", MAX_COST >> 20)]
    TooCostly,
    #[error("its CEL rule ran out of time")]
    OutOfTime,
}

/// A compiled rule.
pub struct Rule {
    expression: IdedExpr,
    context: Context<'static, 'static>,
    spent: Arc<AtomicUsize>,
    /// The deadline of the evaluation under way.
    deadline: Arc<Mutex<Instant>>,
}

impl Rule {
    /// Parses a rule.
    pub fn compile(source: &str) -> Result<Self, RuleError> {
        if source.len() > MAX_RULE_BYTES {
            return Err(RuleError::TooLong);
        }
        let env = Arc::new(Env::stdlib());
        let expression = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parsing = parser.spawn_scoped(scope, || parse(&env, source)).map_err(syntax)?;
            parsing.join().unwrap_or_else(|_| Err(syntax("the parser gave up")))
        })?;

        let spent = Arc::new(AtomicUsize::new(0));
        let deadline = Arc::new(Mutex::new(Instant::now()));
        let (meter, end) = (Arc::clone(&spent), Arc::clone(&deadline));
        let charge = move |value: Value| {
            let cost = cost(&value);
            if meter.fetch_add(cost, Ordering::Relaxed) + cost > MAX_COST
                || Instant::now() > *end.lock()
            {
                return Err(ExecutionError::function_error(CHARGE, "over budget"));
            }
            Ok(value)
        };
        let mut context = Context::with_env(env);
        context.add_function(CHARGE, charge).map_err(syntax)?;
        context.add_function("semver_compare", semver_compare).map_err(syntax)?;
        Ok(Self { expression, context, spent, deadline })
    }

    /// As in OLM, a rule that fails on a bundle's data, say on a missing key, does not match it.
    pub(crate) fn matches(
        &self,
        properties: &[Property],
        deadline: Instant,
    ) -> Result<bool, RuleError> {
        let properties: Vec<Value> = properties.iter().filter_map(to_value).collect();
        self.evaluate(vec![("properties", properties.into())], deadline)
    }

    /// Whether the rule is true of these variables. It is not if it fails on them, say on a missing key.
    pub fn holds(
        &self,
        variables: &[(&str, &serde_json::Value)],
        deadline: Instant,
    ) -> Result<bool, RuleError> {
        let variables = variables.iter().map(|&(name, value)| (name, from_json(value)));
        self.evaluate(variables.collect(), deadline)
    }

    fn evaluate(
        &self,
        variables: Vec<(&str, Value)>,
        deadline: Instant,
    ) -> Result<bool, RuleError> {
        let mut scope = self.context.new_inner_scope();
        for (name, value) in variables {
            scope.add_variable_from_value(name, value);
        }
        self.spent.store(0, Ordering::Relaxed);
        *self.deadline.lock() = deadline;
        let outcome = scope.resolve(&self.expression);
        if self.spent.load(Ordering::Relaxed) > MAX_COST {
            return Err(RuleError::TooCostly);
        }
        if Instant::now() > deadline {
            return Err(RuleError::OutOfTime);
        }
        match outcome {
            Ok(Value::Bool(matched)) => Ok(matched),
            Ok(_) => Err(RuleError::NotBoolean),
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(syntax(format_args!("{name} is not defined")))
            }
            Err(_) => Ok(false),
        }
    }
}

fn syntax(cause: impl std::fmt::Display) -> RuleError {
    RuleError::Syntax(cause.to_string())
}

fn parse(env: &Env, source: &str) -> Result<IdedExpr, RuleError> {
    let parser = env.parser().max_recursion_depth(MAX_NESTING);
    let mut expression = parser.parse(source).map_err(|failed| {
        // The parser has no type for this error.
        if failed.errors.iter().any(|error| error.msg.contains("Recursion limit of")) {
            return RuleError::TooDeep;
        }
        syntax(failed.errors.first().map_or("syntax error", |error| error.msg.as_str()))
    })?;
    meter(&mut expression, 0)?;
    Ok(expression)
}

fn meter(node: &mut IdedExpr, depth: usize) -> Result<(), RuleError> {
    if depth > MAX_TREE_DEPTH {
        return Err(RuleError::TooDeep);
    }
    let descend = |child: &mut IdedExpr| meter(child, depth + 1);
    match &mut node.expr {
        // Reading a macro's accumulator is free, because its content has been charged already.
        Expr::Ident(name) if name.starts_with('@') => {}
        Expr::Ident(_) => charge_for(node),
        Expr::Call(call) => {
            call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(descend)?;
        }
        Expr::Comprehension(comprehension) => {
            [&mut comprehension.iter_range, &mut comprehension.loop_step]
                .into_iter()
                .try_for_each(descend)?;
            charge_for(&mut comprehension.iter_range);
        }
        Expr::List(list) => list.elements.iter_mut().try_for_each(descend)?,
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    [&mut entry.key, &mut entry.value].into_iter().try_for_each(descend)?;
                }
            }
        }
        Expr::Select(select) => descend(&mut select.operand)?,
        Expr::Struct(_) => return Err(syntax("there are no message types")),
        Expr::Literal(_) | Expr::Unspecified => {}
    }
    Ok(())
}

fn charge_for(node: &mut IdedExpr) {
    let args = vec![IdedExpr { id: node.id, expr: std::mem::take(&mut node.expr) }];
    node.expr = Expr::Call(CallExpr { func_name: CHARGE.to_owned(), target: None, args });
}

fn cost(value: &Value) -> usize {
    VALUE_COST
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(items) => items.iter().map(cost).sum(),
            Value::Map(map) => map.map.values().map(cost).sum(),
            _ => 0,
        }
}

/// Reads whole numbers as `int`, as Kubernetes does. The interpreter's own conversion makes them `uint`.
fn from_json(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int)
        }
        Json::String(text) => text.clone().into(),
        Json::Array(members) => members.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), from_json(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_value(property: &Property) -> Option<Value> {
    let value: serde_json::Value = serde_json::from_str(&property.value).ok()?;
    cel::to_value(serde_json::json!({"type": &*property.kind, "value": value})).ok()
}

#[expect(clippy::needless_pass_by_value, reason = "the interpreter passes arguments by value")]
fn semver_compare(left: Value, right: Value) -> Result<i64, ExecutionError> {
    match (lenient_version(&left), lenient_version(&right)) {
        (Some(left), Some(right)) => Ok(left.cmp(&right) as i64),
        _ => Err(ExecutionError::function_error("semver_compare", "not a version")),
    }
}

/// Reads `v4.8`, `4.08` and the number 4.8 as 4.8.0.
fn lenient_version(value: &Value) -> Option<Version> {
    let text = match value {
        Value::String(text) => text.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        _ => return None,
    };
    Version::parse_lenient(&text).ok()
}
