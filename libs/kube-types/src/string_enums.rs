//! Macros for enums that the API spells as the names of their variants.

/// Declares an enum over a string field that OLM's CRDs leave open: a value we do not know still decodes.
macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema, strum::Display, strum::EnumString)]
        #[serde(from = "String", into = "String")]
        pub enum $name {
            /// Absent or empty.
            #[default]
            #[strum(serialize = "")]
            Unset,
            $($(#[$variant_doc])* $variant,)+
            /// Any other text, kept as it is.
            #[strum(default)]
            Other(String),
        }

        impl $name {
            /// The value as the API spells it.
            pub fn as_str(&self) -> &str {
                match self {
                    Self::Unset => "",
                    $(Self::$variant => stringify!($variant),)+
                    Self::Other(text) => text,
                }
            }

            /// Whether the field is absent or empty.
            pub fn is_unset(&self) -> bool {
                *self == Self::Unset
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }
    };
}

/// Declares an enum of the values that Towline itself writes, so its names can be metric labels. A last variant, after
/// a semicolon, may wrap another such enum.
macro_rules! closed_enum {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident),+ $(,)?
        $(; $(#[$wrapper_doc:meta])* $wrapper:ident($inner:ident))?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
            $($(#[$wrapper_doc])* $wrapper($inner),)?
        }

        impl $name {
            /// The value as the API spells it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)+
                    $(Self::$wrapper(inner) => inner.as_str(),)?
                }
            }

            /// The value with this spelling, if there is one.
            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $(stringify!($variant) => Some(Self::$variant),)+
                    _ => None$(.or($inner::parse(text).map(Self::$wrapper)))?,
                }
            }
        }
    };
}
