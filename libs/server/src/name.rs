use std::fmt;

/// One of the four services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ServiceName {
    /// catalog-registry-proxy.
    Catalog,
    /// install-plan-executor.
    Executor,
    /// nodepool-config-generator.
    NodePool,
    /// reconcile-gate.
    Gate,
}

impl ServiceName {
    /// Every service.
    pub const ALL: [Self; 4] = [Self::Catalog, Self::Executor, Self::NodePool, Self::Gate];

    /// The name of its binary, which is also the DNS name that its certificate must carry.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Catalog => "catalog-registry-proxy",
            Self::Executor => "install-plan-executor",
            Self::NodePool => "nodepool-config-generator",
            Self::Gate => "reconcile-gate",
        }
    }

    /// The table that holds its own settings.
    pub fn section(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Executor => "executor",
            Self::NodePool => "nodepool",
            Self::Gate => "gate",
        }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
