preflight:
  access-control-allow-methods: [get, post, delete]
  access-control-allow-origin: https://app.example.com
  content-type: text/plain; charset=utf-8
  x-request-id: preflight
stream:
  status: 200
  to the worker: {x-request-id: 'Aa0._:/@=+-', traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01,
    tracestate: vendor=1, anthropic-version: '2023-06-01', anthropic-beta: one, openai-beta: two, authorization: Bearer
      sk-worker}
  to the client:
    access-control-allow-origin: https://app.example.com
    access-control-expose-headers: [x-request-id, retry-after, retry-after-ms, x-should-retry]
    cache-control: no-cache
    content-type: text/event-stream; charset=utf-8
    x-accel-buffering: 'no'
    x-request-id: Aa0._:/@=+-
unary:
  status: 200
  to the worker: {x-request-id: 'Aa0._:/@=+-', traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01,
    tracestate: vendor=1, anthropic-version: '2023-06-01', anthropic-beta: one, openai-beta: two, authorization: Bearer
      sk-worker}
  to the client:
    access-control-allow-origin: https://app.example.com
    access-control-expose-headers: [x-request-id, retry-after, retry-after-ms, x-should-retry]
    content-type: application/json
    x-request-id: Aa0._:/@=+-
