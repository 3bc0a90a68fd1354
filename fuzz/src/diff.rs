//! How two objects differ. The input is a bundle's object and the live one, as JSON.

use serde_json::{Deserializer, Value};
use towline_diff::{Differ, Subject};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let mut objects = Deserializer::from_slice(input)
        .into_iter::<Value>()
        .map(|object| object.ok().filter(Value::is_object));
    let (desired, live) = (objects.next()??, objects.next()??);
    let diff = |live: &Value| {
        let mut differ = Differ::new(Subject::Plan);
        differ.add(&desired, Some(live), &Value::Null);
        differ.finish()
    };
    for field in diff(&live)
        .objects
        .iter()
        .flat_map(|object| &object.fields)
        .filter(|_| desired["kind"] == "Secret")
    {
        assert!(
            [&field.live, &field.bundle]
                .iter()
                .all(|shown| ["", "(hidden)"].contains(&shown.as_str())),
            "{field:?}"
        );
    }
    let same = diff(&desired);
    assert!(
        same.permissions.is_empty() && same.images.is_empty() && same.webhooks.is_empty(),
        "it differs from itself: {same:?}"
    );
    Some(())
}
