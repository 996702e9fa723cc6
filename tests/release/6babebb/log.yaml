POST:/v1/chat/completions: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: chat_completions, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/completions: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: completions, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/embeddings: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: embeddings, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/responses: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: responses,
  request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/messages: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: messages,
  request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/messages/count_tokens: {time: <string>, level: info, event: request, request_id: <string>, tenant: web,
  model: m, endpoint: count_tokens, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/rerank: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: rerank,
  request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/images/generations: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: images, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
GET:/v1/responses/ID: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: responses_retrieve, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
POST:/v1/responses/ID/cancel: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: responses_cancel, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
DELETE:/v1/responses/ID: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m,
  endpoint: responses_delete, request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>,
  queue_wait: <number>, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
streamed: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: chat_completions,
  request_type: stream, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: <number>, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
moved-early:
  time: <string>
  level: info
  event: request
  request_id: <string>
  tenant: web
  model: m
  endpoint: chat_completions
  request_type: stream
  worker: <string>
  outcome: served
  status: 200
  duration: <number>
  queue_wait: <number>
  time_to_first_token: <number>
  input_tokens: <number>
  output_tokens: <number>
  tokens_estimated: <boolean>
  failed_attempts:
  - {worker: <string>, kind: status, cause: <string>}
moved:
  time: <string>
  level: info
  event: request
  request_id: <string>
  tenant: web
  model: m
  endpoint: chat_completions
  request_type: stream
  worker: <string>
  outcome: served
  status: 200
  duration: <number>
  queue_wait: <number>
  time_to_first_token: <number>
  input_tokens: <number>
  output_tokens: <number>
  tokens_estimated: <boolean>
  failed_attempts:
  - {worker: <string>, kind: disconnect, cause: <string>}
broken:
  time: <string>
  level: info
  event: request
  request_id: <string>
  tenant: web
  model: m
  endpoint: chat_completions
  request_type: stream
  worker: <string>
  outcome: errored
  status: 502
  duration: <number>
  queue_wait: <number>
  time_to_first_token: <number>
  input_tokens: <number>
  output_tokens: <number>
  tokens_estimated: <boolean>
  error: <string>
  error_type: upstream
  not_continued: several_choices
  failed_attempts:
  - {worker: <string>, kind: disconnect, cause: <string>}
unknown-model: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: unknown_model,
  endpoint: chat_completions, request_type: unary, worker: null, outcome: errored, status: 404, duration: <number>,
  queue_wait: null, time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>,
  error: <string>, error_type: not_found}
allowed: {time: <string>, level: info, event: request, request_id: <string>, tenant: rare, model: m, endpoint: chat_completions,
  request_type: unary, worker: <string>, outcome: served, status: 200, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>}
limited: {time: <string>, level: info, event: request, request_id: <string>, tenant: rare, model: m, endpoint: chat_completions,
  request_type: unary, worker: null, outcome: rejected, status: 429, duration: <number>, queue_wait: null, time_to_first_token: null,
  input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>, error: <string>, error_type: rate_limited}
refused: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: chat_completions,
  request_type: unary, worker: null, outcome: rejected, status: 503, duration: <number>, queue_wait: null, time_to_first_token: null,
  input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>, error: <string>, error_type: overload}
held: {time: <string>, level: info, event: request, request_id: <string>, tenant: web, model: m, endpoint: chat_completions,
  request_type: unary, worker: <string>, outcome: cancelled, status: 499, duration: <number>, queue_wait: <number>,
  time_to_first_token: null, input_tokens: <number>, output_tokens: <number>, tokens_estimated: <boolean>, error: <string>,
  error_type: cancelled}
