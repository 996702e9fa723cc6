wrong-type:
  /v1/chat/completions:
    status: 400
    error_type: validation
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: <string>, code: invalid_request}
  /v1/messages:
    status: 400
    error_type: validation
    headers: {}
    body:
      type: error
      error: {message: <string>, type: invalid_request_error, param: <string>, code: invalid_request}
refused-by-worker:
  /v1/chat/completions:
    status: 400
    error_type: validation
    headers: {}
    body:
      error: {message: <string>, type: BadRequestError, param: null, code: too_long}
  /v1/messages:
    status: 400
    error_type: validation
    headers: {}
    body:
      type: error
      error: {message: <string>, type: invalid_request_error, param: null, code: too_long}
wrong-key:
  /v1/chat/completions:
    status: 401
    error_type: auth
    headers: {www-authenticate: Bearer}
    body:
      error: {message: <string>, type: invalid_request_error, param: null, code: invalid_api_key}
  /v1/messages:
    status: 401
    error_type: auth
    headers: {www-authenticate: Bearer}
    body:
      type: error
      error: {message: <string>, type: authentication_error, param: null, code: invalid_api_key}
unknown-model:
  /v1/chat/completions:
    status: 404
    error_type: not_found
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: <string>, code: model_not_found}
  /v1/messages:
    status: 404
    error_type: not_found
    headers: {}
    body:
      type: error
      error: {message: <string>, type: not_found_error, param: <string>, code: model_not_found}
unknown-response:
  /v1/responses:
    status: 404
    error_type: not_found
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: null, code: response_not_found}
too-large:
  /v1/chat/completions:
    status: 413
    error_type: validation
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: null, code: request_too_large}
  /v1/messages:
    status: 413
    error_type: validation
    headers: {}
    body:
      type: error
      error: {message: <string>, type: request_too_large, param: null, code: request_too_large}
over-its-limit:
  /v1/chat/completions:
    status: 429
    error_type: rate_limited
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      error: {message: <string>, type: rate_limit_error, param: null, code: rate_limit_exceeded}
  /v1/messages:
    status: 429
    error_type: rate_limited
    headers: {retry-after: <digits>, retry-after-ms: <digits>}
    body:
      type: error
      error: {message: <string>, type: rate_limit_error, param: null, code: rate_limit_exceeded}
route-not-served:
  /v1/rerank:
    status: 404
    error_type: not_found
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: null, code: endpoint_not_supported}
  /v1/messages:
    status: 404
    error_type: not_found
    headers: {}
    body:
      type: error
      error: {message: <string>, type: not_found_error, param: null, code: endpoint_not_supported}
