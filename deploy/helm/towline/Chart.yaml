apiVersion: v2
name: towline
description: Delivers operators and node configuration to one cluster or a fleet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [olm, operators, hypershift]
