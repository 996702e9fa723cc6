# Headless, so that its name has one address for each ready worker and the gateway chooses among them.
apiVersion: v1
kind: Service
metadata:
  name: tidegate-workers
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: tidegate-worker
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate-workers
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate-worker
