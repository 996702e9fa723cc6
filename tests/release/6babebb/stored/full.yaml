# Every setting, with the secrets in files.
host: 0.0.0.0
port: 9000

workers:
  - gpu-1.example.com:8000
  - &big
    url: https://gpu-2.example.com/v1
    name: big
    key_file: secrets/gpu-2
    models: [llama-70b, 1.10]
    engine: vllm
    slots: 128
    continuation: on
    ca_file: ca.pem
  - <<: *big
    url: https://gpu-3.example.com/team/v1
    name: big-too
  - {url: "[fd00::1]:8000", key: 007, engine: llama.cpp}
  - {url: gpu-4.example.com:11434, basic_auth: "user:example-password", engine: ollama}
  - {url: pool.example.com:8000, dns: true, continuation: off}
  - dns+http://other-pool.example.com:8000

aliases:
  gpt-4o: llama-70b
  best: gpt-4o

worker_concurrency: 32
max_concurrency: 200
queue_size: 100
queue_timeout: 10s
queue_target: 500ms

routing: least_load
kv_cache_threshold: 90%
engine_queue_threshold: 8
migration_limit: 3
continuation: off

connect_timeout: 1.5
response_timeout: 1h30m
stall_timeout: 2m
heartbeat_interval: 0
health_interval: 5
keep_alive: 75
drain_delay: 20s
drain_timeout: 5m

api_keys_file: secrets/clients
admin_key_file: secrets/admin
tenants:
  - name: web
    keys_file: secrets/web
    weight: 3
    priority: high
    max_concurrency: 40
  - name: batch
    key: sk-batch
    models: [llama-70b]
    priority: low
    requests_per_minute: 600
    tokens_per_minute: 200k
  - name: research
    keys: [sk-research-1, sk-research-2]
    weight: 0.5

worker_api_key_file: secrets/worker
worker_ca_file: ca.pem
transport: httpx

max_body_bytes: 8MiB
max_buffered_bytes: 1GB
cors_origins: [https://app.example.com, http://localhost:3000]

redis_url_file: secrets/redis
load_report_url: https://scaler.example.com/load?token=example
load_report_interval: 30s
metrics_prefix: dynamo_frontend
log_level: warning
