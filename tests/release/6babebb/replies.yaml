HEAD /live: {status: 200, content-type: application/json}
HEAD /ready: {status: 200, content-type: application/json}
HEAD /health: {status: 200, content-type: application/json}
HEAD /console: {status: 200, content-type: text/html}
GET /live:
  status: 200
  content-type: application/json
  body: {status: live}
GET /ready:
  status: 200
  content-type: application/json
  body: {status: ready}
GET /health:
  status: 200
  content-type: application/json
  body: {status: healthy, workers: <number>, workers_up: <number>}
GET /load:
  status: 200
  content-type: application/json
  body:
    instance: <string>
    time: <number>
    models:
      m:
        capacity: {workers: <number>, slots: <number>}
        pending: {running: <number>, queued: <number>, tokens: <number>}
        totals:
          served: {requests: <number>, tokens: <number>}
          errored: {requests: <number>, tokens: <number>}
          cancelled: {requests: <number>, tokens: <number>}
          rejected: {requests: <number>, tokens: <number>}
        throughput: {requests_per_second: <number>, tokens_per_second: <number>}
        estimated_wait_seconds: <number>
GET /metrics: {status: 200, content-type: text/plain}
GET /docs: {status: 200, content-type: text/html}
GET /console: {status: 200, content-type: text/html}
GET /v1/models:
  status: 401
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: invalid_api_key}
GET /no:
  status: 404
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: not_found}
GET /v1/models with a key:
  status: 200
  content-type: application/json
  body:
    object: list
    data:
    - {id: m, object: model, created: <number>, owned_by: tidegate}
    - {id: org/alias, object: model, created: <number>, owned_by: tidegate}
GET /v1/models/m with a key:
  status: 200
  content-type: application/json
  body: {id: m, object: model, created: <number>, owned_by: tidegate}
GET /v1/models/org/alias with a key:
  status: 200
  content-type: application/json
  body: {id: org/alias, object: model, created: <number>, owned_by: tidegate}
GET /v1/models/other with a key:
  status: 404
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: <string>, code: model_not_found}
