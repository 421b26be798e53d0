//! URL parameters as a request message. A parameter is a field's name, also of a field within `scope` or `filter`,
//! and is repeated for a list.

use std::sync::LazyLock;

use prost::Message;
use prost_types::{
    FieldDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tonic::Status;

static API: LazyLock<FileDescriptorSet> = LazyLock::new(|| {
    FileDescriptorSet::decode(spulse_proto::v1::DESCRIPTORS).expect("the build wrote these")
});

pub(super) fn decode<T: prost::Name + DeserializeOwned>(
    params: &[(String, String)],
) -> Result<T, Status> {
    let known = parameters(T::NAME);
    let mut request = Value::Object(Map::new());
    for (name, text) in params {
        let Some((parent, field)) = known.iter().find(|(_, field)| field.name() == name) else {
            let known = known
                .iter()
                .map(|(_, field)| field.name())
                .collect::<Vec<_>>()
                .join(", ");
            return Err(Status::invalid_argument(format!(
                "there is no parameter {name:?}; use: {known}"
            )));
        };
        let value = match field.r#type() {
            Type::String => Value::from(text.as_str()),
            _ => text.parse().map_err(|_| {
                Status::invalid_argument(format!("{name}: {text:?} is no number or boolean"))
            })?,
        };
        let slot = match parent {
            Some(parent) => &mut request[parent][name],
            None => &mut request[name],
        };
        match slot {
            Value::Array(values) => values.push(value),
            _ if field.label() == Label::Repeated => *slot = Value::Array(vec![value]),
            _ => *slot = value,
        }
    }
    serde_json::from_value(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// A message's plain fields, and those of the messages within it, each with the name of its parent.
fn parameters(message: &str) -> Vec<(Option<&'static str>, &'static FieldDescriptorProto)> {
    let mut known = Vec::new();
    for field in fields(message) {
        match field.r#type() {
            Type::Message => known.extend(
                fields(field.type_name())
                    .iter()
                    .map(|inner| (Some(field.name()), inner)),
            ),
            _ => known.push((None, field)),
        }
    }
    known
}

fn fields(message: &str) -> &'static [FieldDescriptorProto] {
    let name = message.rsplit('.').next();
    let mut messages = API.file.iter().flat_map(|file| &file.message_type);
    messages
        .find(|message| Some(message.name()) == name)
        .map_or(&[], |message| &message.field)
}

#[cfg(test)]
mod tests {
    use spulse_proto::v1::ListJobsRequest;

    fn decode(params: &[(&str, &str)]) -> Result<ListJobsRequest, String> {
        let params: Vec<_> = params
            .iter()
            .map(|(name, text)| (name.to_string(), text.to_string()))
            .collect();
        super::decode(&params).map_err(|status| status.message().to_owned())
    }

    #[test]
    fn fills_nested_and_repeated_fields() {
        let request = decode(&[
            ("users", "ann"),
            ("users", "7"),
            ("at_time", "9"),
            ("brief", "true"),
        ])
        .unwrap();
        assert_eq!(request.filter.unwrap().users, ["ann", "7"]);
        assert_eq!((request.scope.unwrap().at_time, request.brief), (9, true));
    }

    #[test]
    fn names_what_is_wrong() {
        assert!(decode(&[("user", "ann")]).unwrap_err().contains("users"));
        assert!(
            decode(&[("page_size", "many")])
                .unwrap_err()
                .contains("page_size")
        );
    }
}
