apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-workers
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidegate-worker
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: tidegate
          args: [simulate, --host, 0.0.0.0, --port, "8000", --slots, "64"]
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
