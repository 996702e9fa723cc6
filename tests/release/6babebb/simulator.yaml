POST /v1/chat/completions:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    id: <string>
    object: <string>
    created: <number>
    model: <string>
    system_fingerprint: <string>
    choices:
    - index: <number>
      message: {role: <string>, content: <string>}
      logprobs: null
      finish_reason: <string>
    usage:
      prompt_tokens: <number>
      completion_tokens: <number>
      total_tokens: <number>
      prompt_tokens_details: {cached_tokens: <number>}
POST /v1/completions:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    id: <string>
    object: <string>
    created: <number>
    model: <string>
    system_fingerprint: <string>
    choices:
    - {index: <number>, text: <string>, logprobs: null, finish_reason: <string>}
    usage:
      prompt_tokens: <number>
      completion_tokens: <number>
      total_tokens: <number>
      prompt_tokens_details: {cached_tokens: <number>}
POST /v1/embeddings:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    id: <string>
    object: <string>
    created: <number>
    model: <string>
    data:
    - index: <number>
      object: <string>
      embedding: [<number>]
    usage: {prompt_tokens: <number>, total_tokens: <number>}
POST /tokenize:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    count: <number>
    max_model_len: <number>
    tokens: [<number>]
POST /simulator/faults:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    faults:
    - {kind: <string>, after_tokens: <number>, count: <number>, probability: <number>, seed: <number>, match: <string>}
GET /simulator/faults:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    faults:
    - {kind: <string>, after_tokens: <number>, count: <number>, probability: <number>, seed: <number>, match: <string>}
DELETE /simulator/faults:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    faults: []
GET /simulator/stats:
  status: 200
  x-tidegate-simulated: 'true'
  body: {received: <number>, faults: <number>, started: <number>, finished: <number>, aborted: <number>, active: <number>,
    running: <number>, waiting: <number>, peak_active: <number>, prompt_tokens: <number>, cached_tokens: <number>,
    output_tokens: <number>, busy_slot_seconds: <number>}
GET /v1/models:
  status: 200
  x-tidegate-simulated: 'true'
  body:
    object: <string>
    data:
    - {id: <string>, object: <string>, created: <number>, owned_by: <string>, max_model_len: <number>}
GET /health: {status: 200, x-tidegate-simulated: 'true', body: null}
GET /props:
  status: 200
  x-tidegate-simulated: 'true'
  body: {total_slots: <number>}
GET /metrics: ['vllm:num_requests_running', 'vllm:num_requests_waiting', 'vllm:kv_cache_usage_perc']
