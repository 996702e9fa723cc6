example.env:
  config: null
  workers: []
  aliases: {}
  host: 127.0.0.1
  port: 8800
  worker_concurrency: null
  max_concurrency: null
  queue_size: null
  queue_timeout: 30.0
  queue_target: 2.0
  routing: prefix
  kv_cache_threshold: 0.95
  engine_queue_threshold: 16
  migration_limit: 2
  continuation: auto
  connect_timeout: 3.0
  response_timeout: 600.0
  stall_timeout: 60.0
  heartbeat_interval: 15.0
  health_interval: 2.0
  keep_alive: 620.0
  drain_delay: 15.0
  drain_timeout: 600.0
  api_keys: []
  tenants: []
  admin_key: null
  worker_api_key: null
  worker_ca_file: null
  transport: native
  max_body_bytes: 33554432
  max_buffered_bytes: 536870912
  cors_origins: []
  redis_url: null
  load_report_url: null
  load_report_interval: 10.0
  metrics_prefix: tidegate
  log_level: info
full.env:
  config: null
  workers:
  - url: http://gpu-1.example.com:8000
    dns: false
    basic_auth: null
    name: gpu-1.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: https://gpu-2.example.com
    dns: false
    basic_auth: null
    name: gpu-2.example.com:443
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://pool.example.com:8000
    dns: true
    basic_auth: null
    name: pool.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  aliases: {gpt-4o: llama-70b, small: llama-8b}
  host: 0.0.0.0
  port: 9001
  worker_concurrency: 16
  max_concurrency: 1000
  queue_size: 0
  queue_timeout: 45.0
  queue_target: 1.5
  routing: round_robin
  kv_cache_threshold: 1.0
  engine_queue_threshold: 4
  migration_limit: 0
  continuation: 'on'
  connect_timeout: 0.5
  response_timeout: 900.0
  stall_timeout: 90.0
  heartbeat_interval: 5.0
  health_interval: 1.0
  keep_alive: 120.0
  drain_delay: 0.0
  drain_timeout: 3600.0
  api_keys: [sk-file-1, sk-file-2, sk-file-3]
  tenants:
  - name: web
    keys: [sk-web-1, sk-web-2]
    models: null
    weight: 2.0
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  - name: batch
    keys: [sk-batch]
    models: null
    weight: 1.0
    priority: low
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  admin_key: sk-admin-file
  worker_api_key: sk-worker-file
  worker_ca_file: etc/ca.pem
  transport: httpx
  max_body_bytes: 524288
  max_buffered_bytes: 67108864
  cors_origins: ['*']
  redis_url: rediss://:example-password@redis.example.com:6380/2
  load_report_url: http://scaler.example.com:8080/load
  load_report_interval: 60.0
  metrics_prefix: edge
  log_level: debug
full.yaml:
  config: etc/full.yaml
  workers:
  - url: http://gpu-1.example.com:8000
    dns: false
    basic_auth: null
    name: gpu-1.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: https://gpu-2.example.com
    dns: false
    basic_auth: null
    name: big
    key: sk-gpu-2
    models: [llama-70b, '1.10']
    engine: vllm
    slots: 128
    continuation: 'on'
    ca_file: etc/ca.pem
  - url: https://gpu-3.example.com/team
    dns: false
    basic_auth: null
    name: big-too
    key: sk-gpu-2
    models: [llama-70b, '1.10']
    engine: vllm
    slots: 128
    continuation: 'on'
    ca_file: etc/ca.pem
  - url: http://[fd00::1]:8000
    dns: false
    basic_auth: null
    name: '[fd00::1]:8000'
    key: '007'
    models: []
    engine: llamacpp
    slots: null
    continuation: null
    ca_file: null
  - url: http://gpu-4.example.com:11434
    dns: false
    basic_auth: user:example-password
    name: gpu-4.example.com:11434
    key: null
    models: []
    engine: ollama
    slots: null
    continuation: null
    ca_file: null
  - url: http://pool.example.com:8000
    dns: true
    basic_auth: null
    name: pool.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: 'off'
    ca_file: null
  - url: http://other-pool.example.com:8000
    dns: true
    basic_auth: null
    name: other-pool.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  aliases: {gpt-4o: llama-70b, best: llama-70b}
  host: 0.0.0.0
  port: 9000
  worker_concurrency: 32
  max_concurrency: 200
  queue_size: 100
  queue_timeout: 10.0
  queue_target: 0.5
  routing: least_load
  kv_cache_threshold: 0.9
  engine_queue_threshold: 8
  migration_limit: 3
  continuation: 'off'
  connect_timeout: 1.5
  response_timeout: 5400.0
  stall_timeout: 120.0
  heartbeat_interval: 0.0
  health_interval: 5.0
  keep_alive: 75.0
  drain_delay: 20.0
  drain_timeout: 300.0
  api_keys: [sk-file-1, sk-file-2, sk-file-3]
  tenants:
  - name: web
    keys: [sk-web-1, sk-web-2]
    models: null
    weight: 3.0
    priority: high
    max_concurrency: 40
    requests_per_minute: null
    tokens_per_minute: null
  - name: batch
    keys: [sk-batch]
    models: [llama-70b]
    weight: 1.0
    priority: low
    max_concurrency: null
    requests_per_minute: 600
    tokens_per_minute: 200000
  - name: research
    keys: [sk-research-1, sk-research-2]
    models: null
    weight: 0.5
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  admin_key: sk-admin-file
  worker_api_key: sk-worker-file
  worker_ca_file: etc/ca.pem
  transport: httpx
  max_body_bytes: 8388608
  max_buffered_bytes: 1000000000
  cors_origins: ['https://app.example.com', 'http://localhost:3000']
  redis_url: rediss://:example-password@redis.example.com:6380/2
  load_report_url: https://scaler.example.com/load?token=example
  load_report_interval: 30.0
  metrics_prefix: dynamo_frontend
  log_level: warning
inline.env:
  config: etc/full.yaml
  workers:
  - url: https://gpu-2.example.com
    dns: false
    basic_auth: null
    name: big
    key: sk-gpu-2
    models: [llama-70b, '1.10']
    engine: vllm
    slots: 128
    continuation: 'on'
    ca_file: etc/ca.pem
  aliases: {"caf\xE9": llama-8b}
  host: 0.0.0.0
  port: 9002
  worker_concurrency: 32
  max_concurrency: null
  queue_size: 100
  queue_timeout: 10.0
  queue_target: 0.5
  routing: least_load
  kv_cache_threshold: 0.9
  engine_queue_threshold: 8
  migration_limit: 3
  continuation: 'off'
  connect_timeout: 1.5
  response_timeout: 5400.0
  stall_timeout: 120.0
  heartbeat_interval: 0.0
  health_interval: 5.0
  keep_alive: 75.0
  drain_delay: 20.0
  drain_timeout: 300.0
  api_keys: [sk-one, sk-two]
  tenants: []
  admin_key: sk-${admin}-1
  worker_api_key: sk-worker
  worker_ca_file: etc/ca.pem
  transport: httpx
  max_body_bytes: 8388608
  max_buffered_bytes: 1000000000
  cors_origins: ['https://app.example.com', 'http://localhost:3000']
  redis_url: redis://redis.example.com:6379/0
  load_report_url: https://scaler.example.com/load?token=example
  load_report_interval: 30.0
  metrics_prefix: dynamo_frontend
  log_level: warning
inline.yaml:
  config: etc/inline.yaml
  workers:
  - url: http://gpu-1.example.com:8000
    dns: false
    basic_auth: null
    name: gpu-1.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://gpu-2.example.com:8000
    dns: false
    basic_auth: null
    name: gpu-2.example.com:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  aliases: {}
  host: 127.0.0.1
  port: 8800
  worker_concurrency: null
  max_concurrency: null
  queue_size: 0
  queue_timeout: 30.0
  queue_target: 2.0
  routing: prefix
  kv_cache_threshold: 0.95
  engine_queue_threshold: 16
  migration_limit: 2
  continuation: auto
  connect_timeout: 3.0
  response_timeout: 600.0
  stall_timeout: 60.0
  heartbeat_interval: 15.0
  health_interval: 2.0
  keep_alive: 620.0
  drain_delay: 15.0
  drain_timeout: 600.0
  api_keys: [sk-one, '007']
  tenants:
  - name: "caf\xE9"
    keys: [sk-cafe]
    models: null
    weight: 1.0
    priority: normal
    max_concurrency: 2
    requests_per_minute: null
    tokens_per_minute: null
  - name: web
    keys: [sk-web-1, sk-web-2]
    models: null
    weight: 1.0
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  admin_key: sk-admin
  worker_api_key: sk-worker
  worker_ca_file: null
  transport: native
  max_body_bytes: 33554432
  max_buffered_bytes: 536870912
  cors_origins: []
  redis_url: redis://redis.example.com:6379/1
  load_report_url: null
  load_report_interval: 10.0
  metrics_prefix: tidegate
  log_level: info
