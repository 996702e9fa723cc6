described:
  /v1/chat/completions: [POST]
  /v1/completions: [POST]
  /v1/embeddings: [POST]
  /v1/responses: [POST]
  /v1/messages: [POST]
  /v1/messages/count_tokens: [POST]
  /v1/rerank: [POST]
  /v1/images/generations: [POST]
  /v1/responses/{}: [DELETE, GET]
  /v1/responses/{}/cancel: [POST]
  /v1/models: [GET]
  /v1/models/{}: [GET]
  /live: [GET]
  /ready: [GET]
  /health: [GET]
  /load: [GET]
  /admin/overview: [GET]
  /admin/requests/{}: [GET]
  /admin/workers: [GET, POST]
  /admin/workers/{}/drain: [POST]
  /admin/workers/{}/resume: [POST]
  /admin/workers/{}: [DELETE]
  /admin/limits: [DELETE, GET, PATCH]
  /metrics: [GET]
statuses: {'POST:/v1/chat/completions': 200, 'POST:/v1/completions': 200, 'POST:/v1/embeddings': 200, 'POST:/v1/responses': 200,
  'POST:/v1/messages': 200, 'POST:/v1/messages/count_tokens': 200, 'POST:/v1/rerank': 200, 'POST:/v1/images/generations': 200,
  'GET:/v1/responses/ID': 200, 'POST:/v1/responses/ID/cancel': 200, 'DELETE:/v1/responses/ID': 200, streamed: 200,
  moved-early: 200, moved: 200, broken: 200, unknown-model: 404, allowed: 200, limited: 429, refused: 503}
