queue_timeout: {'30': 30.0, '0': 0.0, '1.5': 1.5, '.5': 0.5, '1,5': 1.5, 1e2: 100.0, '1_000': 1000.0, '+5': 5.0,
  500ms: 0.5, 500 msec: 0.5, 1 millisecond: 0.001, 250 milliseconds: 0.25, 30s: 30.0, 30 S: 30.0, 1sec: 1.0, 2 secs: 2.0,
  1 second: 1.0, 2 seconds: 2.0, 2m: 120.0, 1.5m: 90.0, 1min: 60.0, 2 mins: 120.0, 1 minute: 60.0, 2 minutes: 120.0,
  1h: 3600.0, 1hr: 3600.0, 2hrs: 7200.0, 1 hour: 3600.0, 2 hours: 7200.0, 1h30m: 5400.0, 1h 30m 15s: 5415.0, '''30s''': 30.0,
  '"30s"': 30.0, "\u201C30s\u201D": 30.0, ' 30s ': 30.0, ? '' : 30.0}
heartbeat_interval: {'0': 0.0, 'off': 0.0, none: 0.0, 'false': 0.0, 5s: 5.0}
max_body_bytes: {'1048576': 1048576, '1,048,576': 1048576, 100b: 100, 1 byte: 1, 100 bytes: 100, 512KiB: 524288,
  32MiB: 33554432, 1GiB: 1073741824, 32 mib: 33554432, 1.5MiB: 1572864, 1K: 1024, 1M: 1048576, 1G: 1073741824, 1Ki: 1024,
  1Mi: 1048576, 1Gi: 1073741824, 1kB: 1000, 1MB: 1000000, 1GB: 1000000000}
kv_cache_threshold: {'0.95': 0.95, 95%: 0.95, 95 %: 0.95, '0,9': 0.9, '.5': 0.5, '0': 0.0, '1': 1.0, 100%: 1.0}
max_concurrency: {'64': 64, '200_000': 200000, '200,000': 200000, 200 000: 200000, 200'000: 200000, 200k: 200000,
  1.5K: 1500, 1e3: 1000, '64.0': 64, none: null, None: null, 'null': null}
queue_size: {'0': 0, none: null}
port: {'0': 0, '65535': 65535, ':8800': 8800}
host: {0.0.0.0: 0.0.0.0, '::': '::', '[::1]': '::1', LocalHost: localhost}
routing: {prefix: prefix, least_load: least_load, least-load: least_load, LEAST_LOAD: least_load, least loaded: least_load,
  round_robin: round_robin, Round-Robin: round_robin, roundrobin: round_robin}
continuation: {auto: auto, 'on': 'on', 'off': 'off', 'ON': 'on', 'true': 'on', 'false': 'off', 'yes': 'on', 'no': 'off'}
transport: {native: native, httpx: httpx, HTTPX: httpx}
log_level: {debug: debug, info: info, warning: warning, error: error, WARN: warning, INFO: info}
metrics_prefix: {dynamo_frontend: dynamo_frontend, edge_: edge}
api_keys:
  a,b: [a, b]
  a, b,: [a, b]
  '["a", "b"]': [a, b]
  '[a, b]': [a, b]
  '"a","b"': [a, b]
  ? 'a

    b'
  : [a, b]
  '[]': []
  '007': ['007']
admin_key: {none: null, '''sk-admin''': sk-admin}
worker_api_key: {none: null}
worker_ca_file: {none: null}
aliases:
  a=m,b=n: {a: m, b: n}
  a = m: {a: m}
  a=b,b=m: {a: m, b: m}
  '{"a": "m"}': {a: m}
  '["a=m"]': {a: m}
cors_origins:
  '*': ['*']
  https://App.Example.com/: ['https://app.example.com']
  https://a.example.com:443,http://localhost:3000: ['https://a.example.com', 'http://localhost:3000']
  https://a.example.com https://b.example.com: ['https://a.example.com', 'https://b.example.com']
  none: []
redis_url: {'redis://redis:6379/0': 'redis://redis:6379/0', 'rediss://:password@redis/1': 'rediss://:password@redis/1',
  'unix:///run/redis.sock': 'unix:///run/redis.sock', 'valkey://redis': 'redis://redis', 'valkeys://redis': 'rediss://redis',
  'REDIS://redis': 'redis://redis', none: null}
load_report_url: {'http://scaler/load': 'http://scaler/load', 'https://user:password@scaler:8443/load?a=1': 'https://user:password@scaler:8443/load?a=1',
  none: null}
workers:
  localhost:8000/v1/:
  - url: http://localhost:8000
    dns: false
    basic_auth: null
    name: localhost:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  :8000:
  - url: http://127.0.0.1:8000
    dns: false
    basic_auth: null
    name: 127.0.0.1:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '8000':
  - url: http://127.0.0.1:8000
    dns: false
    basic_auth: null
    name: 127.0.0.1:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  0.0.0.0:8000:
  - url: http://127.0.0.1:8000
    dns: false
    basic_auth: null
    name: 127.0.0.1:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '[::]:8000':
  - url: http://[::1]:8000
    dns: false
    basic_auth: null
    name: '[::1]:8000'
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '[fd00::1]:8000':
  - url: http://[fd00::1]:8000
    dns: false
    basic_auth: null
    name: '[fd00::1]:8000'
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  fd00::1:
  - url: http://[fd00::1]
    dns: false
    basic_auth: null
    name: '[fd00::1]:80'
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu:
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  //gpu:8000:
  - url: http://gpu:8000
    dns: false
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  <http://gpu:8000>:
  - url: http://gpu:8000
    dns: false
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu.example.com:443:
  - url: https://gpu.example.com
    dns: false
    basic_auth: null
    name: gpu.example.com:443
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  http://gpu:80:
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  HTTPS://GPU/team/v1/chat/completions:
  - url: https://gpu/team
    dns: false
    basic_auth: null
    name: gpu:443/team
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu:8000/v1/models:
  - url: http://gpu:8000
    dns: false
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu:8000/v1/completions:
  - url: http://gpu:8000
    dns: false
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu:8000/v1/embeddings:
  - url: http://gpu:8000
    dns: false
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  gpu:11434/api/chat:
  - url: http://gpu:11434
    dns: false
    basic_auth: null
    name: gpu:11434
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  http://user:password@gpu:8000:
  - url: http://gpu:8000
    dns: false
    basic_auth: user:password
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  http://user:p%40ss@gpu:8000:
  - url: http://gpu:8000
    dns: false
    basic_auth: user:p@ss
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  dns+http://gpu:8000:
  - url: http://gpu:8000
    dns: true
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  dns+https://gpu:
  - url: https://gpu
    dns: true
    basic_auth: null
    name: gpu:443
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  DNS+gpu:8000:
  - url: http://gpu:8000
    dns: true
    basic_auth: null
    name: gpu:8000
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  a:1,b:2:
  - url: http://a:1
    dns: false
    basic_auth: null
    name: a:1
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://b:2
    dns: false
    basic_auth: null
    name: b:2
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  a:1 b:2:
  - url: http://a:1
    dns: false
    basic_auth: null
    name: a:1
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://b:2
    dns: false
    basic_auth: null
    name: b:2
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  a:1,http://a:1/v1:
  - url: http://a:1
    dns: false
    basic_auth: null
    name: a:1
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '[]': []
  a:1;b:2:
  - url: http://a:1
    dns: false
    basic_auth: null
    name: a:1
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://b:2
    dns: false
    basic_auth: null
    name: b:2
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '["a:1", {"url": "b:2", "slots": 4}]':
  - url: http://a:1
    dns: false
    basic_auth: null
    name: a:1
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  - url: http://b:2
    dns: false
    basic_auth: null
    name: b:2
    key: null
    models: []
    engine: null
    slots: 4
    continuation: null
    ca_file: null
  '{url: gpu, engine: vllm}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: vllm
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: sglang}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: sglang
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: llamacpp}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: llamacpp
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: ollama}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: ollama
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: tgi}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: tgi
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: generic}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: generic
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: vLLM}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: vllm
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: llama.cpp}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: llamacpp
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: llama-server}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: llamacpp
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: text-generation-inference}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: tgi
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: openai}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: generic
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: auto}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, engine: none}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: true}':
  - url: http://gpu
    dns: true
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: false}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: yes}':
  - url: http://gpu
    dns: true
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: no}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: on}':
  - url: http://gpu
    dns: true
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: off}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: 1}':
  - url: http://gpu
    dns: true
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, dns: 0}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: null
    ca_file: null
  '{url: gpu, continuation: auto}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: auto
    ca_file: null
  '{url: gpu, continuation: true}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: 'on'
    ca_file: null
  '{url: gpu, continuation: no}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: []
    engine: null
    slots: null
    continuation: 'off'
    ca_file: null
  '{url: gpu, models: ''a,b'', slots: none}':
  - url: http://gpu
    dns: false
    basic_auth: null
    name: gpu:80
    key: null
    models: [a, b]
    engine: null
    slots: null
    continuation: null
    ca_file: null
tenants:
  '[{"name": "web", "keys": ["KEY"], "weight": 2}]':
  - name: web
    keys: [KEY]
    models: null
    weight: 2.0
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  '{name: web, key: KEY}':
  - name: web
    keys: [KEY]
    models: null
    weight: 1.0
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  '{web: {keys: ''A,B'', models: ''*'', weight: 0.5}}':
  - name: web
    keys: [A, B]
    models: null
    weight: 0.5
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  '{web: {key: KEY, priority: high}}':
  - name: web
    keys: [KEY]
    models: null
    weight: 1.0
    priority: high
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  '{web: {key: KEY, priority: normal}}':
  - name: web
    keys: [KEY]
    models: null
    weight: 1.0
    priority: normal
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
  '{web: {key: KEY, priority: LOW}}':
  - name: web
    keys: [KEY]
    models: null
    weight: 1.0
    priority: low
    max_concurrency: null
    requests_per_minute: null
    tokens_per_minute: null
