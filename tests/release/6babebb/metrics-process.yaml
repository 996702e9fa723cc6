process_virtual_memory_bytes:
  type: gauge
  labels: ''
  values: {}
process_resident_memory_bytes:
  type: gauge
  labels: ''
  values: {}
process_start_time_seconds:
  type: gauge
  labels: ''
  values: {}
process_cpu_seconds_total:
  type: counter
  labels: ''
  values: {}
process_open_fds:
  type: gauge
  labels: ''
  values: {}
process_max_fds:
  type: gauge
  labels: ''
  values: {}
