//! One rule for how the structs of an API are read and written.

/// Marks a field of [`api_structs`] that is written even when it is empty, for example because its CRD requires it.
pub(crate) type Always<T> = T;

/// Declares structs whose missing fields take their defaults. An empty string, list, map or option is left out when
/// it is written, unless its type is marked [`Always`].
macro_rules! api_structs {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        #[serde_with::apply(
            String => #[serde(skip_serializing_if = "String::is_empty")],
            Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Unread => #[serde(skip_serializing)],
        )]
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($fields)* }
    )*};
}
