tidegate_requests_started_total:
  type: counter
  labels: endpoint, model, request_type
  values:
    endpoint: [chat_completions, completions, embeddings, responses, messages, count_tokens, rerank, images, responses_retrieve,
      responses_cancel, responses_delete]
    model: [m, unknown_model]
    request_type: [stream, unary]
tidegate_requests_total:
  type: counter
  labels: endpoint, error_type, model, request_type, status
  values:
    endpoint: [chat_completions, completions, embeddings, responses, messages, count_tokens, rerank, images, responses_retrieve,
      responses_cancel, responses_delete]
    error_type: ['', overload, unavailable, upstream, response_timeout, internal, not_found, rate_limited, cancelled]
    model: [m, unknown_model]
    request_type: [stream, unary]
    status: [success, error]
tidegate_model_rejection_total:
  type: counter
  labels: endpoint, model
  values:
    endpoint: [chat_completions, completions, embeddings, responses, messages, count_tokens, rerank, images]
    model: [m, unknown_model]
tidegate_model_cancellation_total:
  type: counter
  labels: endpoint, model, request_type
  values:
    endpoint: [chat_completions, completions, embeddings, responses, messages, count_tokens, rerank, images]
    model: [m, unknown_model]
    request_type: [stream, unary]
tidegate_model_migration_total:
  type: counter
  labels: migration_type, model
  values:
    migration_type: [new_request, ongoing_request]
    model: [m]
tidegate_streams_not_continued_total:
  type: counter
  labels: model, reason
  values:
    model: [m]
    reason: [disabled, several_choices, grammar, prompt_shape, tool_call, reasoning, not_text, transcript_too_long,
      limit_reached, no_worker, unsupported, no_slot, refused, timeout, endpoint]
tidegate_input_tokens_total:
  type: counter
  labels: model
  values:
    model: [m]
tidegate_output_tokens_total:
  type: counter
  labels: model
  values:
    model: [m]
tidegate_upstream_errors_total:
  type: counter
  labels: kind, worker
  values:
    kind: [connect, timeout, stall, disconnect, status, malformed, busy]
tidegate_tenant_requests_total:
  type: counter
  labels: outcome, tenant
  values:
    outcome: [served, errored, rejected, cancelled]
    tenant: [web, rare]
tidegate_tenant_tokens_total:
  type: counter
  labels: direction, tenant
  values:
    direction: [input, output]
    tenant: [web, rare]
tidegate_tenant_rejections_total:
  type: counter
  labels: error_type, tenant
  values:
    error_type: [overload, rate_limited]
    tenant: [web, rare]
tidegate_request_duration_seconds:
  type: histogram
  labels: model
  values:
    le: ['0.005', '0.01', '0.025', '0.05', '0.1', '0.25', '0.5', '1.0', '2.0', '4.0', '8.0', '15.0', '30.0', '60.0',
      '120.0', '300.0', '600.0', +Inf]
    model: [m, unknown_model]
tidegate_queue_wait_seconds:
  type: histogram
  labels: model
  values:
    le: ['0.005', '0.01', '0.025', '0.05', '0.1', '0.25', '0.5', '1.0', '2.0', '4.0', '8.0', '15.0', '30.0', '60.0',
      '120.0', '300.0', '600.0', +Inf]
    model: [m]
tidegate_time_to_first_token_seconds:
  type: histogram
  labels: model
  values:
    le: ['0.005', '0.01', '0.025', '0.05', '0.1', '0.25', '0.5', '1.0', '2.0', '4.0', '8.0', '15.0', '30.0', '60.0',
      '120.0', '300.0', '600.0', +Inf]
    model: [m]
tidegate_time_per_output_token_seconds:
  type: histogram
  labels: model
  values:
    le: ['0.001', '0.0025', '0.005', '0.01', '0.015', '0.025', '0.04', '0.06', '0.1', '0.25', '0.5', '1.0', '2.5',
      +Inf]
    model: [m]
http_requests_total:
  type: counter
  labels: handler, method, status
  values:
    handler: [/metrics, /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses, /v1/messages, /v1/messages/count_tokens,
      /v1/rerank, /v1/images/generations, '/v1/responses/{response_id}', '/v1/responses/{response_id}/cancel', /admin/limits]
    method: [GET, POST, DELETE, PATCH]
    status: ['200', '404', '429', '503', '499']
http_request_size_bytes:
  type: summary
  labels: handler
  values:
    handler: [/metrics, /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses, /v1/messages, /v1/messages/count_tokens,
      /v1/rerank, /v1/images/generations, '/v1/responses/{response_id}', '/v1/responses/{response_id}/cancel', /admin/limits]
http_response_size_bytes:
  type: summary
  labels: handler
  values:
    handler: [/metrics, /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses, /v1/messages, /v1/messages/count_tokens,
      /v1/rerank, /v1/images/generations, '/v1/responses/{response_id}', '/v1/responses/{response_id}/cancel', /admin/limits]
http_request_duration_highr_seconds:
  type: histogram
  labels: ''
  values:
    le: ['0.01', '0.025', '0.05', '0.075', '0.1', '0.25', '0.5', '0.75', '1.0', '1.5', '2.0', '2.5', '3.0', '3.5',
      '4.0', '4.5', '5.0', '7.5', '10.0', '30.0', '60.0', +Inf]
http_request_duration_seconds:
  type: histogram
  labels: handler, method
  values:
    handler: [/metrics, /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses, /v1/messages, /v1/messages/count_tokens,
      /v1/rerank, /v1/images/generations, '/v1/responses/{response_id}', '/v1/responses/{response_id}/cancel', /admin/limits]
    le: ['0.1', '0.5', '1.0', +Inf]
    method: [GET, POST, DELETE, PATCH]
tidegate_active_requests:
  type: gauge
  labels: model
  values:
    model: [unknown_model, m]
tidegate_queue_depth:
  type: gauge
  labels: model
  values:
    model: [m]
tidegate_workload_pending_tokens:
  type: gauge
  labels: model
  values:
    model: [unknown_model, m]
tidegate_workload_tokens_total:
  type: counter
  labels: model, outcome
  values:
    model: [unknown_model, m]
    outcome: [served, errored, cancelled, rejected]
tidegate_worker_up:
  type: gauge
  labels: worker
  values: {}
tidegate_worker_slots:
  type: gauge
  labels: worker
  values: {}
tidegate_worker_active_requests:
  type: gauge
  labels: worker
  values: {}
tidegate_worker_breaker_open:
  type: gauge
  labels: worker
  values: {}
tidegate_worker_busy:
  type: gauge
  labels: worker
  values: {}
tidegate_worker_connections:
  type: gauge
  labels: state, worker
  values:
    state: [active, idle]
tidegate_buffered_bytes:
  type: gauge
  labels: ''
  values: {}
tidegate_event_loop_lag_seconds:
  type: histogram
  labels: ''
  values:
    le: ['0.002', '0.005', '0.01', '0.025', '0.05', '0.1', '0.25', '0.5', '1.0', '5.0', +Inf]
tidegate_draining:
  type: gauge
  labels: ''
  values: {}
tidegate_config_last_reload_successful:
  type: gauge
  labels: ''
  values: {}
tidegate_config_reloads_total:
  type: counter
  labels: status
  values:
    status: [success, error]
tidegate_dns_lookup_failing:
  type: gauge
  labels: name
  values: {}
