# What every fencepost container shares. Each gets its NATS user from a secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fencepost-connection
data:
  NATS_URL: nats://nats:4222
  FENCEPOST_NAMESPACE: default
  FENCEPOST_LOG_FORMAT: json
