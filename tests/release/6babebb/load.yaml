run:
  exit: 0
  json:
    url: <string>
    model: <string>
    seed: 7
    rate: null
    concurrency: 1
    requests: <number>
    seconds: <number>
    outcomes: {ok: <number>, rejected: <number>, http_error: <number>, timeout: <number>, connection_error: <number>,
      malformed: <number>, cut_short: <number>, cancelled: <number>}
    requests_per_second: <number>
    output_tokens_per_second: <number>
    prompt_tokens: <number>
    cached_tokens: <number>
    output_tokens: <number>
    output_tokens_estimated: <boolean>
    time_to_first_token: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    time_per_token: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    longest_gap: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    duration: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    rejection_duration: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    lag: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    failures:
    - {outcome: rejected, status: 503, code: <number>, count: <number>, error: <string>, body: <string>}
    warnings: []
records:
- start: <number>
  outcome: rejected
  duration: <number>
  time_to_first_token: null
  time_to_last_token: null
  longest_gap: <number>
  lag: <number>
  label: <string>
  status: 503
  headers: {}
  id: null
  text: <string>
  reasoning: <string>
  tool_calls: []
  finish_reason: null
  outputs: <number>
  prompt_tokens: null
  completion_tokens: null
  cached_tokens: null
  dimensions: null
  error: <string>
  code: <number>
  body: <string>
- start: <number>
  outcome: ok
  duration: <number>
  time_to_first_token: <number>
  time_to_last_token: <number>
  longest_gap: <number>
  lag: <number>
  label: <string>
  status: 200
  headers: {}
  id: <string>
  text: <string>
  reasoning: <string>
  tool_calls: []
  finish_reason: stop
  outputs: <number>
  prompt_tokens: <number>
  completion_tokens: <number>
  cached_tokens: <number>
  dimensions: null
  error: <string>
  code: null
  body: <string>
search:
  exit: 0
  json:
    url: <string>
    model: <string>
    seed: 7
    worker_concurrency: <number>
    reason: <string>
    steps:
    - concurrency: 1
      broken: null
      summary:
        requests: <number>
        seconds: <number>
        outcomes: {ok: <number>, rejected: <number>, http_error: <number>, timeout: <number>, connection_error: <number>,
          malformed: <number>, cut_short: <number>, cancelled: <number>}
        requests_per_second: <number>
        output_tokens_per_second: <number>
        prompt_tokens: <number>
        cached_tokens: <number>
        output_tokens: <number>
        output_tokens_estimated: <boolean>
        time_to_first_token: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
        time_per_token: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
        longest_gap: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
        duration: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
        rejection_duration: null
        lag: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
        failures: []
    warnings: []
failed:
  exit: 1
  json:
    url: <string>
    model: <string>
    seed: 7
    rate: <number>
    concurrency: null
    requests: <number>
    seconds: <number>
    outcomes: {ok: <number>, rejected: <number>, http_error: <number>, timeout: <number>, connection_error: <number>,
      malformed: <number>, cut_short: <number>, cancelled: <number>}
    requests_per_second: <number>
    output_tokens_per_second: <number>
    prompt_tokens: <number>
    cached_tokens: null
    output_tokens: <number>
    output_tokens_estimated: <boolean>
    time_to_first_token: null
    time_per_token: null
    longest_gap: null
    duration: null
    rejection_duration: null
    lag: {mean: <number>, p50: <number>, p95: <number>, p99: <number>, max: <number>}
    failures:
    - {outcome: http_error, status: 500, code: <number>, count: <number>, error: <string>, body: <string>}
    warnings: []
