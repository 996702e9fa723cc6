# The secrets themselves, tenants by name, and other spellings of the keys.
Workers: gpu-1.example.com:8000, gpu-2.example.com:8000
api-keys: [sk-one, 007]
ADMIN_KEY: sk-admin
worker_api_key: "sk-worker" # For all of them.
redis_url: valkey://redis.example.com:6379/1
queueSize: 0
tenants:
  café: {key: sk-cafe, Max-Concurrency: 2}
  web:
    keys: sk-web-1, sk-web-2
