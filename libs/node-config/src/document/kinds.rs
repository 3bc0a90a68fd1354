//! The kinds that a node's configuration may hold, and the fields that count in each.

use crate::shape::Field::{Always, NonEmpty, Optional};
use crate::shape::Shape::{self, Flag, Integer, List, Quantity, Raw, Struct, Text, Time};
use crate::shape::{LABELS, SELECTOR, TEXTS, TLS_PROFILE};

pub(super) const METADATA: Shape = Struct(&[
    NonEmpty("name", Text),
    NonEmpty("generateName", Text),
    NonEmpty("namespace", Text),
    NonEmpty("selfLink", Text),
    NonEmpty("uid", Text),
    NonEmpty("resourceVersion", Text),
    NonEmpty("generation", Integer),
    Optional("creationTimestamp", Time),
    Optional("deletionTimestamp", Time),
    Optional("deletionGracePeriodSeconds", Integer),
    NonEmpty("labels", LABELS),
    NonEmpty("annotations", LABELS),
    NonEmpty("ownerReferences", List(&Raw)),
    NonEmpty("finalizers", TEXTS),
    NonEmpty("managedFields", List(&Raw)),
]);

// An absent list and an empty one encode differently, so they are `Optional` and not `NonEmpty`.
pub(super) const MACHINE_CONFIG: Shape = Struct(&[
    NonEmpty("baseOSExtensionsContainerImage", Text),
    Optional("config", Raw),
    Optional("extensions", TEXTS),
    NonEmpty("fips", Flag),
    Optional("kernelArguments", TEXTS),
    NonEmpty("kernelType", Text),
    NonEmpty("osImageURL", Text),
]);

pub(super) const KUBELET_CONFIG: Shape = Struct(&[
    Optional("autoSizingReserved", Flag),
    Optional("logLevel", Integer),
    Optional("machineConfigPoolSelector", SELECTOR),
    Optional("kubeletConfig", Raw),
    Optional("tlsSecurityProfile", TLS_PROFILE),
]);

pub(super) const CONTAINER_RUNTIME_CONFIG: Shape = Struct(&[
    Optional("machineConfigPoolSelector", SELECTOR),
    Optional(
        "containerRuntimeConfig",
        Struct(&[
            Optional("pidsLimit", Integer),
            NonEmpty("logLevel", Text),
            Optional("logSizeMax", Quantity),
            Optional("overlaySize", Quantity),
            NonEmpty("defaultRuntime", Text),
            NonEmpty("additionalLayerStores", List(&Raw)),
            NonEmpty("additionalImageStores", List(&Raw)),
            NonEmpty("additionalArtifactStores", List(&Raw)),
        ]),
    ),
]);

pub(super) const STATUS: Shape = Struct(&[
    NonEmpty("observedGeneration", Integer),
    Optional(
        "conditions",
        List(&Struct(&[
            Always("type", Text),
            Always("status", Text),
            Optional("lastTransitionTime", Time),
            NonEmpty("reason", Text),
            NonEmpty("message", Text),
        ])),
    ),
]);

const MIRRORS: Shape = List(&Struct(&[
    Always("source", Text),
    Optional("mirrors", TEXTS),
    Optional("mirrorSourcePolicy", Text),
]));

pub(super) const CONTENT_SOURCE_POLICY: Shape =
    Struct(&[Optional("repositoryDigestMirrors", MIRRORS)]);

pub(super) const DIGEST_MIRROR_SET: Shape = Struct(&[Optional("imageDigestMirrors", MIRRORS)]);

const POLICY_TYPE: Shape = Struct(&[Optional("policyType", Text), Optional("matchPolicy", Text)]);

pub(super) const CLUSTER_IMAGE_POLICY: Shape = Struct(&[
    Optional("scopes", TEXTS),
    Optional(
        "policy",
        Struct(&[Optional("rootOfTrust", POLICY_TYPE), Optional("signedIdentity", POLICY_TYPE)]),
    ),
]);
