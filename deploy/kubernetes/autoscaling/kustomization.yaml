# Scales the workers on demand. It needs KEDA, and the recording rules of ../monitoring.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaled-object.yaml
