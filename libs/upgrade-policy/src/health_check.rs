//! The expression of a policy's health check.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use towline_resolver::{Rule, RuleError};

const TRIAL_LIMIT: Duration = Duration::from_mins(1);

/// A compiled expression.
pub struct HealthRule(Rule);

impl HealthRule {
    /// Parses an expression, and tries it on an empty object, which finds most misspelt variables.
    pub fn compile(expression: &str) -> Result<Self, RuleError> {
        let rule = Self(Rule::compile(expression)?);
        rule.holds(&json!({}), "0.0.0", Instant::now() + TRIAL_LIMIT)?;
        Ok(rule)
    }

    /// Whether it is true of an object while this version of the operator runs. It is not if a field is missing.
    pub fn holds(
        &self,
        object: &Value,
        version: &str,
        deadline: Instant,
    ) -> Result<bool, RuleError> {
        self.0.holds(&[("self", object), ("version", &version.into())], deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_true_only_of_what_it_has_seen() {
        let object = json!({
            "spec": {"size": 3},
            "status": {"ready": 2, "version": "2.0.0", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        for (expression, expected) in [
            ("self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", Ok(true)),
            ("self.status.version == version", Ok(true)),
            ("self.status.ready + 1 == self.spec.size", Ok(true)),
            ("self.status.ready >= self.spec.size", Ok(false)),
            ("self.status.phase != 'Failed'", Ok(false)),
            ("!has(self.status.phase)", Ok(true)),
            ("self.status.ready", Err("does not yield true or false")),
            ("object.status.ready == 2", Err("object is not defined")),
            ("self.status ==", Err("does not compile")),
        ] {
            let holds =
                |rule: HealthRule| rule.holds(&object, "2.0.0", Instant::now() + TRIAL_LIMIT);
            match (HealthRule::compile(expression).and_then(holds), expected) {
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (outcome, expected) => assert_eq!(outcome.ok(), expected.ok(), "{expression}"),
            }
        }
    }
}
