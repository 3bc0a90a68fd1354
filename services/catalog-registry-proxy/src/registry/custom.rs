//! `api.ExperimentalRegistry`: the blobs of schemas that OLM does not define.

use prost_types::value::Kind;
use prost_types::{ListValue, NullValue, Struct};
use serde_json::{Map, Value};
use tonic::{Request, Response, Status};
use towline_contracts::api::ExperimentalListPackageCustomSchemasRequest as ListRequest;
use towline_contracts::api::experimental_registry_server::ExperimentalRegistry;

use super::{Api, Content, Replies, answer, each};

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
            return Ok(Response::new(each(Vec::new())));
        }
        answer(request, |snapshot, ListRequest { schema, package_name }| {
            if !is_name(&schema) || !(package_name.is_empty() || is_name(&package_name)) {
                return Err(Status::invalid_argument(
                    "schema and packageName must match [a-zA-Z0-9][a-zA-Z0-9._-]*",
                ));
            }
            let blobs = snapshot
                .custom_blobs(&schema, &package_name)
                .map_err(|error| Status::internal(error.to_string()))?;
            let objects: serde_json::Result<_> =
                blobs.iter().map(|blob| serde_json::from_slice(blob).map(to_struct)).collect();
            objects.map(each).map_err(|error| Status::internal(error.to_string()))
        })
        .await
    }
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
