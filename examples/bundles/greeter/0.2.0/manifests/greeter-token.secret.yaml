# Kubernetes deletes a token Secret whose ServiceAccount is missing, so the account must come first.
apiVersion: v1
kind: Secret
metadata:
  name: greeter-token
  annotations:
    kubernetes.io/service-account.name: greeter
type: kubernetes.io/service-account-token
