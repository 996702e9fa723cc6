tidegate_cluster_connected:
  type: gauge
  labels: ''
  values: {}
tidegate_cluster_replicas:
  type: gauge
  labels: ''
  values: {}
tidegate_worker_share:
  type: gauge
  labels: worker
  values: {}
