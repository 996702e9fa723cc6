instance: <string>
time: <number>
models:
  m:
    capacity: {workers: <number>, slots: <number>}
    pending: {running: <number>, queued: <number>, tokens: <number>}
    totals:
      served: {requests: <number>, tokens: <number>}
      errored: {requests: <number>, tokens: <number>}
      cancelled: {requests: <number>, tokens: <number>}
      rejected: {requests: <number>, tokens: <number>}
    throughput: {requests_per_second: <number>, tokens_per_second: <number>}
    estimated_wait_seconds: <number>
