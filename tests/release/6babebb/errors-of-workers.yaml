stream-broken:
  /v1/chat/completions:
    status: 200
    error_type: upstream
    headers: {}
    body:
      error: {message: <string>, type: server_error, param: null, code: upstream_error}
  /v1/messages:
    status: 200
    error_type: upstream
    headers: {}
    body:
      type: error
      error: {message: <string>, type: api_error, param: null, code: upstream_error}
  /v1/responses:
    status: 200
    error_type: upstream
    headers: {}
    body:
      type: error
      code: upstream_error
      message: <string>
      param: null
      error: {message: <string>, type: server_error, param: null, code: upstream_error}
worker-failed:
  /v1/chat/completions:
    status: 502
    error_type: upstream
    headers: {}
    body:
      error: {message: <string>, type: server_error, param: null, code: upstream_error}
  /v1/messages:
    status: 502
    error_type: upstream
    headers: {}
    body:
      type: error
      error: {message: <string>, type: api_error, param: null, code: upstream_error}
worker-busy:
  /v1/chat/completions:
    status: 503
    error_type: overload
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      error: {message: <string>, type: service_unavailable, param: null, code: resource_exhausted}
  /v1/messages:
    status: 503
    error_type: overload
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      type: error
      error: {message: <string>, type: overloaded_error, param: null, code: resource_exhausted}
no-worker-up:
  /v1/chat/completions:
    status: 503
    error_type: unavailable
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      error: {message: <string>, type: service_unavailable, param: null, code: no_worker_available}
  /v1/messages:
    status: 503
    error_type: unavailable
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      type: error
      error: {message: <string>, type: overloaded_error, param: null, code: no_worker_available}
  /health: {status: no_worker_up, workers: 1, workers_up: 0}
