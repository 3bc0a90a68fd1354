//! `api.ExperimentalRegistry`: the blobs of schemas that OLM does not define.

use std::sync::Arc;

use futures::{StreamExt, stream};
use prost_types::value::Kind;
use prost_types::{ListValue, NullValue, Struct};
use serde_json::{Map, Value};
use tonic::{Request, Response, Status};
use towline_catalog::Snapshot;
use towline_documents::{Budget, Limits};
use towline_proto::api::ExperimentalListPackageCustomSchemasRequest as ListRequest;
use towline_proto::api::experimental_registry_server::ExperimentalRegistry;
use towline_server::blocking;

use super::request::{Api, Content, Replies, snapshot_of, stream_of};

/// The limits on one blob.
const LIMITS: Limits = Limits::small(32);

#[tonic::async_trait]
impl ExperimentalRegistry for Api {
    type ExperimentalListPackageCustomSchemasStream = Replies<Struct>;

    async fn experimental_list_package_custom_schemas(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<Replies<Struct>>, Status> {
        let acknowledged = request.metadata().get("x-acknowledge-experimental");
        if acknowledged.is_none_or(|value| value != "true")
            || Content::of(&request) != Content::Whole
        {
            return Ok(Response::new(stream_of(Vec::new())));
        }
        let snapshot = snapshot_of(&request)?;
        let ListRequest { schema, package_name } = request.get_ref();
        if !is_name(schema) || !(package_name.is_empty() || is_name(package_name)) {
            return Err(Status::invalid_argument(
                "schema and packageName must match [a-zA-Z0-9][a-zA-Z0-9._-]*",
            ));
        }
        Ok(Response::new(blobs(snapshot, request.into_inner())))
    }
}

/// A blob is parsed only as the stream is polled, so no parsed one waits for a slow client.
fn blobs(snapshot: Arc<Snapshot>, request: ListRequest) -> Replies<Struct> {
    let texts = stream::try_unfold(0, move |position| {
        let (snapshot, ListRequest { schema, package_name }) =
            (Arc::clone(&snapshot), request.clone());
        blocking(move || {
            let blob = snapshot
                .custom_blob(&schema, &package_name, position)
                .map_err(|error| Status::internal(error.to_string()))?;
            Ok(blob.map(|blob| ((position + 1, blob), position + 1)))
        })
    });
    texts.map(|text| text.and_then(|(number, json)| parse(number, &json))).boxed()
}

fn parse(number: usize, json: &[u8]) -> Result<Struct, Status> {
    Budget::new(LIMITS)
        .admit(&String::from_utf8_lossy(json))
        .map_err(|error| Status::resource_exhausted(format!("blob {number}: {error}")))?;
    serde_json::from_slice(json).map(to_struct).map_err(|error| Status::internal(error.to_string()))
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn to_struct(object: Map<String, Value>) -> Struct {
    Struct { fields: object.into_iter().map(|(key, value)| (key, to_value(value))).collect() }
}

fn to_value(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(NullValue::NullValue.into()),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => {
            Kind::ListValue(ListValue { values: items.into_iter().map(to_value).collect() })
        }
        Value::Object(object) => Kind::StructValue(to_struct(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn blobs_are_parsed_one_at_a_time_and_each_within_a_limit() {
        let note = |items| json!({"schema": "note", "v": vec![json!({"a": 1}); items]});
        let catalog = [
            json!({"schema": "olm.package", "name": "a", "defaultChannel": "s"}),
            json!({"schema": "olm.channel", "package": "a", "name": "s", "entries": [{"name": "a.v1"}]}),
            json!({"schema": "olm.bundle", "package": "a", "name": "a.v1", "image": "a.test/a:1", "properties": [
                {"type": "olm.package", "value": {"packageName": "a", "version": "1.0.0"}},
            ]}),
            note(20_000),
            note(20_000),
            note(40_000),
        ];
        let text = catalog.map(|blob| blob.to_string()).concat();
        let snapshot = Arc::new(Snapshot::load_bytes("catalog", text.as_bytes()).unwrap());
        let request = ListRequest { schema: "note".into(), package_name: String::new() };
        let mut replies = blobs(snapshot, request);
        for _ in 0..2 {
            let Struct { fields } = replies.next().await.unwrap().unwrap();
            assert_eq!(fields["schema"].kind, Some(Kind::StringValue("note".into())));
        }
        let refusal = replies.next().await.unwrap().map(drop).unwrap_err();
        let message = refusal.message();
        assert!(message.starts_with("blob 3") && message.contains("limit of 32 MiB"), "{message}");
    }
}
