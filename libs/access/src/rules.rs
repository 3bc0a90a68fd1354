//! Who may call each route. A route that is not listed here is denied to everyone.

use std::fmt;

use towline_server::ServiceName::{self, Catalog, Executor};

/// What RBAC must grant: a verb on a resource of the group `towline.dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Right {
    pub(crate) verb: &'static str,
    /// The resource, and after a slash any subresource.
    pub(crate) resource: &'static str,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}

/// Where a user needs a right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// On the Guest that the request names.
    Guest,
    /// The same. If the request names none, the handler leaves out the Guests on which the user lacks the right.
    GuestOrVisible,
    /// In the whole cluster.
    Cluster,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    /// Anyone may call it, with no credential.
    Open,
    /// These services may call it, and so may the users who have the right, if one is given.
    Closed { services: &'static [ServiceName], users: Option<(Right, Scope)> },
}

pub(crate) fn rule(path: &str) -> Option<Rule> {
    let rule = |services, verb, resource, scope| Rule::Closed {
        services,
        users: Some((Right { verb, resource }, scope)),
    };
    let only = |services| Rule::Closed { services, users: None };
    Some(match path.strip_prefix('/')? {
        "grpc.health.v1.Health/Check"
        | "grpc.health.v1.Health/Watch"
        | "grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Rule::Open,

        "towline.v1.Catalogs/Watch" | "towline.v1.Catalogs/GetGraph" => {
            rule(&[Executor], "get", "guests/catalogs", Scope::Guest)
        }
        "towline.v1.Catalogs/DescribePackages" => rule(&[], "get", "guests/catalogs", Scope::Guest),
        // Bundles can hold Secrets, and any image is pulled with the guest's credentials.
        "towline.v1.Catalogs/GetManifests" => {
            rule(&[Executor], "get", "guests/manifests", Scope::Guest)
        }
        "towline.v1.Checks/CheckCatalogs" => rule(&[], "create", "guests/checks", Scope::Guest),
        "towline.v1.Installs/Preview" => rule(&[], "create", "guests/previews", Scope::Guest),
        "towline.v1.Installs/Explain" => rule(&[], "get", "guests/operators", Scope::Guest),
        "towline.v1.Installs/Inventory" => {
            rule(&[], "get", "guests/operators", Scope::GuestOrVisible)
        }
        "towline.v1.Approvals/Approve" => rule(&[], "create", "guests/approvals", Scope::Guest),
        "towline.v1.Handovers/HoldSubscriptions" => {
            rule(&[], "create", "guests/handovers", Scope::Guest)
        }
        "towline.v1.Lifecycle/Diff" => rule(&[], "get", "guests/diffs", Scope::Guest),
        "towline.v1.Lifecycle/Repair" => rule(&[], "create", "guests/repairs", Scope::Guest),
        "towline.v1.Lifecycle/Rollback" => rule(&[], "create", "guests/rollbacks", Scope::Guest),
        "towline.v1.Lifecycle/Uninstall" => rule(&[], "create", "guests/uninstalls", Scope::Guest),
        // Its caller could otherwise guess the values of a Subscription's config, one by one.
        "towline.v1.Lifecycle/PreviewFleetSubscription" => {
            rule(&[], "create", "fleetsubscriptions", Scope::Cluster)
        }
        "towline.v1.Gate/Explain" => rule(&[], "get", "guests/reconciles", Scope::GuestOrVisible),
        "towline.v1.Gate/ListGuests" => rule(&[], "get", "guests", Scope::GuestOrVisible),
        // These read every pool, and pull any image that their caller names from the management network.
        "towline.v1.NodePools/Render" => {
            rule(&[], "create", "nodeconfigs/renderings", Scope::Cluster)
        }
        "towline.v1.NodePools/Preview" => {
            rule(&[], "create", "nodeconfigs/previews", Scope::Cluster)
        }

        "towline.internal.v1.Gate/Admit" | "towline.internal.v1.Gate/Report" => {
            only(&ServiceName::ALL)
        }
        "towline.internal.v1.Gate/ReportGuests" => only(&[Catalog, Executor]),
        // Its caller vouches for the certificates in the request.
        "towline.internal.v1.Packages/Forward" => only(&[Catalog]),
        // A false report of what is installed could start the next wave of an upgrade.
        "towline.internal.v1.Rollouts/FollowRollouts"
        | "towline.internal.v1.FleetSubscriptions/FollowFleetSubscriptions" => only(&[Executor]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;
    use prost_types::field_descriptor_proto::Type;

    use super::*;

    #[test]
    fn every_route_of_the_protos_has_a_rule_and_names_its_guest_first() {
        let files = FileDescriptorSet::decode(towline_proto::DESCRIPTORS).unwrap().file;
        let mut routes = 0;
        for file in files.iter().filter(|file| file.package().starts_with("towline.")) {
            for (service, method) in file
                .service
                .iter()
                .flat_map(|service| service.method.iter().map(move |m| (service, m)))
            {
                routes += 1;
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                let Some(Rule::Closed { users, .. }) = rule(&path) else {
                    panic!("{path} needs a rule");
                };
                if matches!(users, Some((_, Scope::Guest | Scope::GuestOrVisible))) {
                    let name = method.input_type().rsplit('.').next();
                    let request =
                        file.message_type.iter().find(|message| Some(message.name()) == name);
                    let first =
                        request.unwrap().field.iter().find(|field| field.number() == 1).unwrap();
                    assert_eq!((first.name(), first.r#type()), ("guest", Type::String), "{path}");
                    assert!(
                        !method.client_streaming(),
                        "{path}: only its first message is checked"
                    );
                }
            }
        }
        assert!(routes > 10);
        for path in ["/towline.v1.Gate/Other", "/api.Registry/ListPackages", "/", ""] {
            assert!(rule(path).is_none(), "{path}");
        }
    }
}
