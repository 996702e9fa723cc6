tidegate:
  --version: {}
  --help: {}
serve:
  --worker: {}
  --host: {default: 127.0.0.1}
  --port: {default: '8800'}
  --config: {}
  --help: {}
demo:
  --port: {default: '8800'}
  --gguf: {}
  --llama-server: {}
  --help: {}
simulate:
  --host: {default: 127.0.0.1}
  --port: {default: '8000'}
  --model: {default: simulated}
  --slots: {default: '16'}
  --decode-speed: {default: '50'}
  --prefill-speed: {default: '5000'}
  --batch-slowdown: {default: '0.02'}
  --cache-tokens: {default: '131072'}
  --context-tokens: {default: '131072'}
  --answer-tokens: {default: '128'}
  --continuation: {default: continuation}
  --no-continuation: {default: continuation}
  --api-key: {}
  --fault:
    choices: [error, html, busy, busy_200, garbage, reset, end, stall, abort, error_event, unhealthy]
  --fault-after-tokens: {default: '0'}
  --fault-count: {}
  --fault-probability: {default: '1.0'}
  --fault-seed: {default: '0'}
  --help: {}
check:
  URL: {}
  --model: {}
  --key: {env var: TIDEGATE_CLIENT_KEY}
  --config: {}
  --require: {}
  --timeout: {default: '120'}
  --ca-file: {}
  --json: {}
  --help: {}
chat:
  URL: {default: 'http://127.0.0.1:8800'}
  --model: {}
  --key: {env var: TIDEGATE_CLIENT_KEY}
  --system: {}
  --max-tokens: {}
  --extra: {}
  --timeout: {default: '3600'}
  --ca-file: {}
  --help: {}
load:
  URL: {}
  --model: {}
  --key: {env var: TIDEGATE_CLIENT_KEY}
  --rate: {}
  --concurrency: {default: '1'}
  --duration: {default: '10'}
  --requests: {}
  --workload:
    default: distinct
    choices: [distinct, shared-prefix, multi-turn]
  --endpoint:
    default: chat
    choices: [chat, completions, embeddings]
  --prompt-tokens: {default: '128'}
  --max-tokens: {default: '128'}
  --prefix-tokens: {default: '1024'}
  --prefixes: {default: '8'}
  --turns: {default: '4'}
  --stream: {default: stream}
  --no-stream: {default: stream}
  --extra: {}
  --header: {}
  --seed: {default: random}
  --timeout: {default: '600'}
  --ca-file: {}
  --json: {}
  --records: {}
  --find-limit: {}
  --target-first-token: {}
  --target-per-token: {}
  --help: {}
