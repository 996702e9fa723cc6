service.name: tidegate
POST:/v1/chat/completions:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/completions:
  name: text_completion m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: text_completion, gen_ai.provider.name: tidegate, gen_ai.request.model: m,
    gen_ai.request.stream: false, http.request.method: POST, http.route: /v1/completions, http.response.status_code: 200,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>,
    gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: text_completion m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: text_completion, gen_ai.request.model: m, gen_ai.request.stream: false,
      tidegate.worker: <string>, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 1}
POST:/v1/embeddings:
  name: embeddings m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: embeddings, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/embeddings, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: embeddings m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: embeddings, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/responses:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/responses, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/messages:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/messages, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/messages/count_tokens:
  name: count_tokens m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: count_tokens, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/messages/count_tokens, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>}
  attempts:
  - name: count_tokens m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: count_tokens, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/rerank:
  name: rerank m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: rerank, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/rerank, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: rerank m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: rerank, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
POST:/v1/images/generations:
  name: generate_content m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: generate_content, gen_ai.provider.name: tidegate, gen_ai.request.model: m,
    gen_ai.request.stream: false, http.request.method: POST, http.route: /v1/images/generations, http.response.status_code: 200,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>,
    gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: generate_content m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: generate_content, gen_ai.request.model: m, gen_ai.request.stream: false,
      tidegate.worker: <string>, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 1}
GET:/v1/responses/ID:
  name: responses_retrieve m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: responses_retrieve, gen_ai.provider.name: tidegate, gen_ai.request.model: m,
    gen_ai.request.stream: false, http.request.method: GET, http.route: '/v1/responses/{response_id}', http.response.status_code: 200,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>}
  attempts:
  - name: responses_retrieve m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: responses_retrieve, gen_ai.request.model: m, gen_ai.request.stream: false,
      tidegate.worker: <string>, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 1}
POST:/v1/responses/ID/cancel:
  name: responses_cancel m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: responses_cancel, gen_ai.provider.name: tidegate, gen_ai.request.model: m,
    gen_ai.request.stream: false, http.request.method: POST, http.route: '/v1/responses/{response_id}/cancel', http.response.status_code: 200,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>}
  attempts:
  - name: responses_cancel m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: responses_cancel, gen_ai.request.model: m, gen_ai.request.stream: false,
      tidegate.worker: <string>, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 1}
DELETE:/v1/responses/ID:
  name: responses_delete m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: responses_delete, gen_ai.provider.name: tidegate, gen_ai.request.model: m,
    gen_ai.request.stream: false, http.request.method: DELETE, http.route: '/v1/responses/{response_id}', http.response.status_code: 200,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>}
  attempts:
  - name: responses_delete m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: responses_delete, gen_ai.request.model: m, gen_ai.request.stream: false,
      tidegate.worker: <string>, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 1}
streamed:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: true,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, gen_ai.response.time_to_first_chunk: <number>,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>,
    gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
moved-early:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: true,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, gen_ai.response.time_to_first_chunk: <number>,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>,
    gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_ERROR
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1, error.type: status}
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      tidegate.migration_type: new_request, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 2}
moved:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: true,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, gen_ai.response.time_to_first_chunk: <number>,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>,
    gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_ERROR
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1, error.type: disconnect}
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      tidegate.migration_type: ongoing_request, gen_ai.provider.name: generic, server.address: <string>, server.port: <number>,
      tidegate.attempt: 2}
broken:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_ERROR
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: true,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, gen_ai.response.time_to_first_chunk: <number>,
    tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: errored, tidegate.queue_wait: <number>,
    tidegate.not_continued: several_choices, gen_ai.usage.input_tokens: <number>, gen_ai.usage.output_tokens: <number>,
    tidegate.tokens_estimated: <boolean>, error.type: upstream}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_ERROR
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: true, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1, error.type: disconnect}
unknown-model:
  name: chat
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, http.request.method: POST, http.route: /v1/chat/completions,
    http.response.status_code: 404, tidegate.request_id: <string>, tidegate.tenant: <string>, tidegate.outcome: errored,
    error.type: not_found}
  attempts: []
allowed:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 200, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: served, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1}
limited:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 429, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: rejected, error.type: rate_limited}
  attempts: []
refused:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_ERROR
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 503, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: rejected, error.type: overload}
  attempts: []
held:
  name: chat m
  kind: SPAN_KIND_SERVER
  status: STATUS_CODE_UNSET
  attributes: {gen_ai.operation.name: chat, gen_ai.provider.name: tidegate, gen_ai.request.model: m, gen_ai.request.stream: false,
    http.request.method: POST, http.route: /v1/chat/completions, http.response.status_code: 499, tidegate.request_id: <string>,
    tidegate.tenant: <string>, tidegate.outcome: cancelled, tidegate.queue_wait: <number>, gen_ai.usage.input_tokens: <number>,
    gen_ai.usage.output_tokens: <number>, tidegate.tokens_estimated: <boolean>, error.type: cancelled}
  attempts:
  - name: chat m
    kind: SPAN_KIND_CLIENT
    status: STATUS_CODE_UNSET
    attributes: {gen_ai.operation.name: chat, gen_ai.request.model: m, gen_ai.request.stream: false, tidegate.worker: <string>,
      gen_ai.provider.name: generic, server.address: <string>, server.port: <number>, tidegate.attempt: 1, error.type: cancelled}
