//! Label selectors and field selectors, in the syntax of a query.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::refusal::Refusal;

/// Each package is tested against every requirement.
const MAX_SELECTOR_BYTES: usize = 4096;
const NAME: &str = "metadata.name";

/// Which packages a list shows.
#[derive(Debug)]
pub(super) struct Selection {
    labels: Vec<Requirement>,
    names: Vec<Requirement>,
}

#[derive(Debug)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Debug)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Greater(i64),
    Less(i64),
}

impl Selection {
    pub(super) fn parse(labels: &str, fields: &str) -> Result<Self, Refusal> {
        if labels.len().max(fields.len()) > MAX_SELECTOR_BYTES {
            return Err(Refusal::bad_request(format!(
                "a selector may have {MAX_SELECTOR_BYTES} bytes"
            )));
        }
        let malformed = |text: &str| Refusal::bad_request(unparsed(text));
        let label = |text| Requirement::of_label(text).ok_or_else(|| malformed(text));
        let field = |text| {
            let requirement = Requirement::of_field(text).ok_or_else(|| malformed(text))?;
            match requirement.key.as_str() {
                NAME => Ok(requirement),
                // This is packageserver's answer, although the next message lists the field.
                key @ "metadata.namespace" => {
                    Err(Refusal::internal(format!("field label not supported: {key}")))
                }
                key => Err(Refusal::bad_request(format!(
                    "{key:?} is not a known field selector: only \"{NAME}\", \"metadata.namespace\""
                ))),
            }
        };
        Ok(Self {
            labels: split(labels).map(label).collect::<Result<_, _>>()?,
            names: split(fields).map(field).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.names.iter().all(|requirement| requirement.test.passes(Some(name)))
    }

    pub(super) fn has_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.labels.iter().all(|requirement| requirement.test.passes(label(&requirement.key)))
    }
}

/// A label selector as kubectl's `-l` takes it, in the form that an object holds.
pub fn label_selector(text: &str) -> Result<LabelSelector, String> {
    if text.len() > MAX_SELECTOR_BYTES {
        return Err(format!("a selector may have {MAX_SELECTOR_BYTES} bytes"));
    }
    let mut selector = LabelSelector::default();
    for part in split(text) {
        let Requirement { key, test } =
            Requirement::of_label(part).ok_or_else(|| unparsed(part))?;
        let is_new = selector.match_labels.as_ref().is_none_or(|all| !all.contains_key(&key));
        let (operator, values) = match test {
            Test::In(mut values) if values.len() == 1 && is_new => {
                selector.match_labels.get_or_insert_default().insert(key, values.remove(0));
                continue;
            }
            Test::In(values) => ("In", Some(values)),
            Test::NotIn(values) => ("NotIn", Some(values)),
            Test::Exists => ("Exists", None),
            Test::Absent => ("DoesNotExist", None),
            Test::Greater(_) | Test::Less(_) => return Err(unparsed(part)),
        };
        let requirement = LabelSelectorRequirement { key, operator: operator.to_owned(), values };
        selector.match_expressions.get_or_insert_default().push(requirement);
    }
    Ok(selector)
}

fn unparsed(text: &str) -> String {
    format!(
        "unable to parse requirement {text:?}; write KEY=VALUE, KEY!=VALUE, KEY, !KEY or KEY in (A,B)"
    )
}

/// The one name that a field selector asks for, if it does.
pub(super) fn exact_name(fields: &str) -> Option<String> {
    split(fields).filter_map(Requirement::of_field).find_map(|requirement| match requirement.test {
        Test::In(mut names) if requirement.key == NAME => names.pop(),
        _ => None,
    })
}

/// Splits at the commas that are outside parentheses.
fn split(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let is_separator = move |c: char| {
        is_inside = c == '(' || is_inside && c != ')';
        c == ',' && !is_inside
    };
    selector.split(is_separator).map(str::trim).filter(move |_| !selector.trim().is_empty())
}

fn is_word(text: &str) -> bool {
    !text.contains(|c: char| c.is_whitespace() || "=!(),<>".contains(c))
}

impl Requirement {
    fn of_field(text: &str) -> Option<Self> {
        let (key, value) = text.split_once('=')?;
        let values = vec![value.strip_prefix('=').unwrap_or(value).trim().to_owned()];
        let (key, wanted) = match key.strip_suffix('!') {
            Some(key) => (key, Test::NotIn(values)),
            None => (key, Test::In(values)),
        };
        Some(Self { key: key.trim().to_owned(), test: wanted })
    }

    fn of_label(text: &str) -> Option<Self> {
        let new = |key: &str, test| Self { key: key.trim().to_owned(), test };
        let requirement = if let Some((start, values)) = text.split_once('(') {
            let values = values.strip_suffix(')')?.split(',');
            let values = values.map(|value| value.trim().to_owned()).collect();
            match start.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => new(key, Test::In(values)),
                [key, "notin"] => new(key, Test::NotIn(values)),
                _ => return None,
            }
        } else if text.contains('=') {
            Self::of_field(text)?
        } else if let Some((key, bound)) = text.split_once('>') {
            new(key, Test::Greater(bound.trim().parse().ok()?))
        } else if let Some((key, bound)) = text.split_once('<') {
            new(key, Test::Less(bound.trim().parse().ok()?))
        } else if let Some(key) = text.strip_prefix('!') {
            new(key, Test::Absent)
        } else {
            new(text, Test::Exists)
        };
        let values = match &requirement.test {
            Test::In(values) | Test::NotIn(values) => &values[..],
            _ => &[],
        };
        let has_words = values.iter().chain([&requirement.key]).all(|word| is_word(word));
        (has_words && !requirement.key.is_empty()).then_some(requirement)
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let is_among = |values: &[String]| values.iter().any(|other| Some(other.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Greater(bound) => number().is_some_and(|number| number > *bound),
            Self::Less(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_becomes_that_of_an_object() {
        let parsed = |text| label_selector(text).map(|selector| serde_json::json!(selector));
        let expected = serde_json::json!({"matchLabels": {"a": "1"}, "matchExpressions": [
            {"key": "a", "operator": "In", "values": ["2"]},
            {"key": "b", "operator": "NotIn", "values": ["x", "y"]},
            {"key": "c", "operator": "Exists"},
            {"key": "d", "operator": "DoesNotExist"},
        ]});
        assert_eq!(parsed(" a = 1,a==2, b notin (x, y),c,!d"), Ok(expected));
        for text in ["a>1", "a=1,", "a b"] {
            assert!(parsed(text).unwrap_err().starts_with("unable to parse requirement"), "{text}");
        }
    }

    #[test]
    fn label_selectors_have_kubernetes_meaning() {
        let label = |key: &str| match key {
            "a" => Some("x"),
            "n" => Some("5"),
            "blank" => Some(""),
            _ => None,
        };
        let selects = |text| Selection::parse(text, "").ok().map(|found| found.has_labels(label));
        for text in [
            "",
            " ",
            "a",
            "!b",
            "a=x",
            "a == x",
            "a!=y",
            "b!=x",
            "blank=",
            "n>4,n<6",
            "a in (y, x),b notin (x,y), !c",
        ] {
            assert_eq!(selects(text), Some(true), "{text}");
        }
        for text in ["b", "!a", "a=y", "b=", "a!=x", "a>1", "n>5", "a notin (x)", "b in (x)", "a,b"]
        {
            assert_eq!(selects(text), Some(false), "{text}");
        }
        for text in
            [",", "a,", "=x", "!a=x", "a=x y", "a in x", "a in (x", "a on (x)", "n>x", "!", "a===x"]
        {
            assert_eq!(selects(text), None, "{text}");
        }
    }

    #[test]
    fn a_list_that_is_authorised_for_one_name_shows_no_other() {
        for fields in [
            "metadata.name=a",
            "metadata.name!=c,metadata.name==a",
            "metadata.name=a,metadata.name=b",
        ] {
            assert_eq!(exact_name(fields).as_deref(), Some("a"));
            assert!(!Selection::parse("", fields).unwrap().has_name("b"));
        }
        assert_eq!(exact_name("metadata.name!=a"), None);
    }
}
