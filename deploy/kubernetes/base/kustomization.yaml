# The gateways and their Redis. An overlay adds the workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - availability.yaml
  - redis.yaml
  - workers.yaml
# The name carries a hash, so a changed file is rolled out, and a bad one stops at the first new pod.
configMapGenerator:
  - name: tidegate
    files: [tidegate.yaml]
