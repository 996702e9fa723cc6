app.main:create_app:
  async: false
  parameters:
    settings: {position: 0, keyword: true}
    reload: {position: 1, keyword: true, default: null}
    demo: {keyword: true, default: false}
app.cli:main:
  async: false
  parameters: {}
app.cli.client.calls:Client:
  async: false
  parameters:
    url: {position: 0, keyword: true}
    key: {position: 1, keyword: true, default: null}
    headers: {keyword: true, default: null}
    timeout: {keyword: true, default: 600.0}
    keep_alive: {keyword: true, default: true}
    tls: {keyword: true, default: null}
    connect: {keyword: true, default: null}
app.cli.load.engine:run:
  async: true
  parameters:
    client: {position: 0, keyword: true}
    workload: {position: 1, keyword: true}
    rate: {keyword: true, default: null}
    concurrency: {keyword: true, default: null}
    duration: {keyword: true, default: null}
    requests: {keyword: true, default: null}
    seed: {keyword: true, default: 0}
    back_off: {keyword: true, default: true}
    on_record: {keyword: true, default: null}
app.cli.load.summary:summarise:
  async: false
  parameters:
    records: {position: 0, keyword: true}
app.cli.load.workloads:Shape:
  async: false
  parameters:
    model: {position: 0, keyword: true}
    prompt_tokens: {position: 1, keyword: true, default: 128}
    max_tokens: {position: 2, keyword: true, default: 128}
    stream: {position: 3, keyword: true, default: true}
    endpoint: {position: 4, keyword: true, default: chat}
    extra: {position: 5, keyword: true, default: <factory>}
app.cli.load.workloads:distinct:
  async: false
  parameters:
    shape: {position: 0, keyword: true}
    seed: {keyword: true, default: 0}
app.errors:GatewayError:
  bases: [Exception]
  attributes: {client_should_retry: true, code: internal_error, detached: <method>, detail: More., error_type: internal,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 500, summary: Why.,
    type: server_error}
  parameters:
    message: {position: 0, keyword: true}
    param: {keyword: true, default: null}
    detail: {keyword: true, default: ''}
    retry_after: {keyword: true, default: null}
app.errors:ResourceExhausted:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: resource_exhausted, detached: <method>, detail: More., error_type: overload,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 503, summary: Why.,
    type: service_unavailable}
app.errors:NoWorkerAvailable:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: no_worker_available, detached: <method>, detail: More., error_type: unavailable,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 503, summary: Why.,
    type: service_unavailable}
app.errors:RateLimited:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: rate_limit_exceeded, detached: <method>, detail: More., error_type: rate_limited,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 429, summary: Why.,
    type: rate_limit_error}
app.errors:InvalidRequest:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: invalid_request, detached: <method>, detail: More., error_type: validation,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 400, summary: Why.,
    type: invalid_request_error}
app.errors:RequestTooLarge:
  bases: [InvalidRequest, GatewayError, Exception]
  attributes: {client_should_retry: true, code: request_too_large, detached: <method>, detail: More., error_type: validation,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 413, summary: Why.,
    type: invalid_request_error}
app.errors:RefusedByWorker:
  bases: [InvalidRequest, GatewayError, Exception]
  attributes: {client_should_retry: true, code: invalid_request, detached: <method>, detail: More., error_type: validation,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 400, summary: The worker
      refused the request., type: invalid_request_error}
app.errors:InvalidApiKey:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: invalid_api_key, detached: <method>, detail: More., error_type: auth,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 401, summary: Why.,
    type: invalid_request_error}
app.errors:NotFound:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: not_found, detached: <method>, detail: More., error_type: not_found,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 404, summary: Why.,
    type: invalid_request_error}
app.errors:ModelNotFound:
  bases: [NotFound, GatewayError, Exception]
  attributes: {client_should_retry: true, code: model_not_found, detached: <method>, detail: More., error_type: not_found,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 404, summary: Why.,
    type: invalid_request_error}
app.errors:ResponseNotFound:
  bases: [NotFound, GatewayError, Exception]
  attributes: {client_should_retry: true, code: response_not_found, detached: <method>, detail: More., error_type: not_found,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 404, summary: Why.,
    type: invalid_request_error}
app.errors:ModelGone:
  bases: [ModelNotFound, NotFound, GatewayError, Exception]
  attributes: {client_should_retry: true, code: model_not_found, detached: <method>, detail: More., error_type: not_found,
    may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 404, summary: Why., type: invalid_request_error}
app.errors:EndpointNotSupported:
  bases: [NotFound, GatewayError, Exception]
  attributes: {client_should_retry: true, code: endpoint_not_supported, detached: <method>, detail: More., error_type: not_found,
    may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 404, summary: Why., type: invalid_request_error}
app.errors:ClientGone:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: client_closed_request, detached: <method>, detail: More., error_type: cancelled,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 499, summary: Why.,
    type: invalid_request_error}
app.errors:UploadStalled:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: request_timeout, detached: <method>, detail: More., error_type: cancelled,
    may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 408, summary: Why.,
    type: invalid_request_error}
app.errors:WorkerFault:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why., type: server_error}
app.errors:ConnectFailed:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: connect, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why.,
    type: server_error}
app.errors:ConnectRefused:
  bases: [ConnectFailed, WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: connect, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why.,
    type: server_error}
app.errors:Disconnected:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: disconnect, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502,
    summary: Why., type: server_error}
app.errors:BadStatus:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: status, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why.,
    type: server_error}
app.errors:MalformedReply:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: malformed, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502,
    summary: Why., type: server_error}
app.errors:WorkerBusy:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: busy, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why.,
    type: server_error}
app.errors:Stalled:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_timeout, detached: <method>, detail: More., error_type: response_timeout,
    kind: stall, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 504, summary: Why.,
    type: server_error}
app.errors:ResponseTimeout:
  bases: [WorkerFault, GatewayError, Exception]
  attributes: {client_should_retry: false, code: upstream_timeout, detached: <method>, detail: More., error_type: response_timeout,
    kind: timeout, may_move: false, message: Why., migratable: false, param: model, retry_after: 2, status: 504,
    summary: Why., type: server_error}
app.errors:Evicted:
  bases: [GatewayError, Exception]
  attributes: {client_should_retry: true, code: upstream_error, detached: <method>, detail: More., error_type: upstream,
    kind: evicted, may_move: true, message: Why., migratable: true, param: model, retry_after: 2, status: 502, summary: Why.,
    type: server_error}
app.errors:FAULT_KINDS:
  items: [connect, timeout, stall, disconnect, status, malformed, busy]
app.errors:kind_of:
  async: false
  parameters:
    error: {position: 0, keyword: true}
app.errors:exhaustion_behind:
  async: false
  parameters:
    error: {position: 0, keyword: true}
app.errors:verdict:
  async: false
  parameters:
    error: {position: 0, keyword: true}
app.settings:Settings:
  async: false
  parameters:
    config: {optional: true}
    workers: {optional: true}
    aliases: {optional: true}
    host: {optional: true}
    port: {optional: true}
    worker_concurrency: {optional: true}
    max_concurrency: {optional: true}
    queue_size: {optional: true}
    queue_timeout: {optional: true}
    queue_target: {optional: true}
    routing: {optional: true}
    kv_cache_threshold: {optional: true}
    engine_queue_threshold: {optional: true}
    migration_limit: {optional: true}
    continuation: {optional: true}
    connect_timeout: {optional: true}
    response_timeout: {optional: true}
    stall_timeout: {optional: true}
    heartbeat_interval: {optional: true}
    health_interval: {optional: true}
    keep_alive: {optional: true}
    drain_delay: {optional: true}
    drain_timeout: {optional: true}
    api_keys: {optional: true}
    tenants: {optional: true}
    admin_key: {optional: true}
    worker_api_key: {optional: true}
    worker_ca_file: {optional: true}
    transport: {optional: true}
    max_body_bytes: {optional: true}
    max_buffered_bytes: {optional: true}
    cors_origins: {optional: true}
    redis_url: {optional: true}
    load_report_url: {optional: true}
    load_report_interval: {optional: true}
    metrics_prefix: {optional: true}
    log_level: {optional: true}
app.settings:SettingsError:
  bases: [ValueError, Exception]
app.settings:TenantConfig:
  async: false
  parameters:
    name: {}
    keys: {}
    models: {optional: true}
    weight: {optional: true}
    priority: {optional: true}
    max_concurrency: {optional: true}
    requests_per_minute: {optional: true}
    tokens_per_minute: {optional: true}
app.settings:WorkerConfig:
  async: false
  parameters:
    url: {}
    dns: {optional: true}
    basic_auth: {optional: true}
    name: {optional: true}
    key: {optional: true}
    models: {optional: true}
    engine: {optional: true}
    slots: {optional: true}
    continuation: {optional: true}
    ca_file: {optional: true}
app.settings:load_settings:
  async: false
  parameters:
    config: {position: 0, keyword: true, default: null}
    flags: {optional: true}
app.simulator:Fault:
  async: false
  parameters:
    kind: {position: 0, keyword: true}
    after_tokens: {position: 1, keyword: true, default: 0}
    count: {position: 2, keyword: true, default: null}
    probability: {position: 3, keyword: true, default: 1.0}
    seed: {position: 4, keyword: true, default: 0}
    match: {position: 5, keyword: true, default: ''}
app.simulator:FaultKind:
  members: {ERROR: error, HTML: html, BUSY: busy, BUSY_200: busy_200, GARBAGE: garbage, RESET: reset, END: end,
    STALL: stall, ABORT: abort, ERROR_EVENT: error_event, UNHEALTHY: unhealthy}
app.simulator:RunningSimulator:
  async: false
  parameters:
    url: {position: 0, keyword: true}
    port: {position: 1, keyword: true}
    faults: {position: 2, keyword: true}
    stats: {position: 3, keyword: true}
app.simulator:SimulatorConfig:
  async: false
  parameters:
    models: {keyword: true, default: '(''simulated'',)'}
    slots: {keyword: true, default: 16}
    decode_speed: {keyword: true, default: 50}
    prefill_speed: {keyword: true, default: 5000}
    batch_slowdown: {keyword: true, default: 0.02}
    cache_tokens: {keyword: true, default: 131072}
    context_tokens: {keyword: true, default: 131072}
    answer_tokens: {keyword: true, default: 128}
    continuation: {keyword: true, default: true}
    api_key: {keyword: true, default: null}
app.simulator:simulate:
  async: false
  parameters:
    config: {position: 0, keyword: true}
    host: {keyword: true, default: 127.0.0.1}
    port: {keyword: true, default: 0}
