worker-silent:
  /v1/chat/completions:
    status: 504
    error_type: response_timeout
    headers: {x-should-retry: 'false'}
    body:
      error: {message: <string>, type: server_error, param: null, code: upstream_timeout}
  /v1/messages:
    status: 504
    error_type: response_timeout
    headers: {x-should-retry: 'false'}
    body:
      type: error
      error: {message: <string>, type: timeout_error, param: null, code: upstream_timeout}
upload-stalled:
  /v1/chat/completions:
    status: 408
    error_type: cancelled
    headers: {}
    body:
      error: {message: <string>, type: invalid_request_error, param: null, code: request_timeout}
  /v1/messages:
    status: 408
    error_type: cancelled
    headers: {}
    body:
      type: error
      error: {message: <string>, type: invalid_request_error, param: null, code: request_timeout}
