# Redis holds only expiring leases, and the gateways serve without it, so one pod with no disk is enough.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-redis
spec:
  replicas: 1
  # Two Redis pods at once would each give the gateways every slot.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidegate-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7.4.12-alpine
          args: [redis-server, --save, "", --appendonly, "no"]
          ports:
            - name: redis
              containerPort: 6379
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-redis
spec:
  selector:
    app.kubernetes.io/name: tidegate-redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# This Redis has no password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidegate-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tidegate-redis
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tidegate
      ports:
        - port: 6379
