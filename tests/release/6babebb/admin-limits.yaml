GET /admin/limits:
  status: 200
  content-type: application/json
  body:
    limits: {worker_concurrency: null, max_concurrency: 1, queue_size: null, queue_timeout: 30.0, queue_target: 2.0,
      kv_cache_threshold: 0.95, engine_queue_threshold: 16, migration_limit: 2, response_timeout: 600.0, stall_timeout: 60.0}
    overridden: []
PATCH /admin/limits:
  status: 200
  content-type: application/json
  body:
    limits: {worker_concurrency: 4, max_concurrency: 2000, queue_size: null, queue_timeout: 10.0, queue_target: 0.5,
      kv_cache_threshold: 0.9, engine_queue_threshold: 8, migration_limit: 1, response_timeout: 120.0, stall_timeout: 30.0}
    overridden: [worker_concurrency, max_concurrency, queue_size, queue_timeout, queue_target, kv_cache_threshold,
      engine_queue_threshold, migration_limit, response_timeout, stall_timeout]
PATCH /admin/limits wrongly:
  status: 400
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: <string>, code: invalid_request}
DELETE /admin/limits:
  status: 200
  content-type: application/json
  body:
    limits: {worker_concurrency: null, max_concurrency: 1, queue_size: null, queue_timeout: 30.0, queue_target: 2.0,
      kv_cache_threshold: 0.95, engine_queue_threshold: 16, migration_limit: 2, response_timeout: 600.0, stall_timeout: 60.0}
    overridden: []
