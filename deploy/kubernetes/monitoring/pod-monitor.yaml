apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tidegate
spec:
  jobLabel: app.kubernetes.io/name # The rules expect job="tidegate".
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      # The gateway's own `endpoint` label must win over the one that the operator adds to each target.
      honorLabels: true
