apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
  labels:
    app.kubernetes.io/name: tidegate
spec:
  # No `replicas`: the HorizontalPodAutoscaler owns it, and every apply would reset it.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidegate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8800"
    spec:
      # No preStop hook: the gateway itself goes on serving for drain_delay while endpoints catch up.
      terminationGracePeriodSeconds: 630
      # As process 1, the gateway would not notice a SIGTERM that came while Python was still starting.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tidegate
      containers:
        - name: tidegate
          image: tidegate
          args: [serve, --config, /etc/tidegate/config/tidegate.yaml]
          env:
            - name: TIDEGATE_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: tidegate, key: admin-key, optional: true}
            - name: TIDEGATE_WORKER_API_KEY
              valueFrom:
                secretKeyRef: {name: tidegate, key: worker-api-key, optional: true}
          ports:
            - name: http
              containerPort: 8800
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 1
            failureThreshold: 60
          # Not /health: when every worker is down, clients should still get the gateway's own errors.
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # Slow to fail, because a restart cuts every stream.
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # One process uses one core. A CPU limit would only make tokens stutter.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/tidegate/config, readOnly: true}
            - {name: secrets, mountPath: /etc/tidegate/secrets, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: tidegate
        # Not optional, so that no gateway starts without keys.
        - name: secrets
          secret:
            secretName: tidegate
---
# This Service exposes every route. An Ingress or HTTPRoute in front of it should pass /v1/ only.
apiVersion: v1
kind: Service
metadata:
  name: tidegate
  labels:
    app.kubernetes.io/name: tidegate
spec:
  selector:
    app.kubernetes.io/name: tidegate
  ports:
    - {name: http, port: 8800, targetPort: http}
