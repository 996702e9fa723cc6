GET /admin/overview:
  status: 200
  content-type: application/json
  body:
    time: <number>
    started: <number>
    ready: <boolean>
    client_keys: <boolean>
    reload_problem: null
    workers:
    - name: <string>
      url: <string>
      source: config
      state: up
      engine: <string>
      models: [<string>]
      slots: <number>
      usable_slots: <number>
      active: <number>
      busy: <boolean>
      moving: <boolean>
      breaker: closed
      problem: null
      continues: {m: <boolean>}
    - name: <string>
      url: <string>
      source: dns
      state: up
      engine: <string>
      models: [<string>]
      slots: <number>
      usable_slots: <number>
      active: <number>
      busy: <boolean>
      moving: <boolean>
      breaker: closed
      problem: null
      continues: {m: <boolean>}
    dns:
    - name: <string>
      url: <string>
      addresses: [<string>]
      problem: null
    models:
    - name: <string>
      workers: <number>
      slots: <number>
      running: <number>
      queued: <number>
      queue_size: <number>
      totals:
        requests: {served: <number>, errored: <number>, cancelled: <number>, rejected: <number>}
        output_tokens: <number>
        time_to_first_token_sum: <number>
        time_to_first_token_count: <number>
        migrations: <number>
    failures:
    - {time: <number>, request_id: <string>, model: <string>, kind: disconnect, cause: <string>, worker: <string>,
      not_continued: several_choices}
    migrations:
    - {time: <number>, request_id: <string>, model: <string>, kind: disconnect, cause: <string>, from_worker: <string>,
      to_worker: <string>, migration_type: ongoing_request}
    - {time: <number>, request_id: <string>, model: <string>, kind: status, cause: <string>, from_worker: <string>,
      to_worker: <string>, migration_type: new_request}
GET /admin/overview with a client's key:
  status: 401
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: invalid_api_key}
GET /admin/requests/streamed:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: served
    kind: null
    cause: null
    not_continued: null
    attempts:
    - {worker: <string>, migration_type: null, began_after: <number>, duration: <number>, kind: null, cause: null}
GET /admin/requests/moved:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: served
    kind: null
    cause: null
    not_continued: null
    attempts:
    - {worker: <string>, migration_type: null, began_after: <number>, duration: <number>, kind: disconnect, cause: <string>}
    - {worker: <string>, migration_type: ongoing_request, began_after: <number>, duration: <number>, kind: null,
      cause: null}
GET /admin/requests/broken:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: errored
    kind: disconnect
    cause: <string>
    not_continued: several_choices
    attempts:
    - {worker: <string>, migration_type: null, began_after: <number>, duration: <number>, kind: disconnect, cause: <string>}
GET /admin/requests/refused:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: rejected
    kind: overload
    cause: <string>
    not_continued: null
    attempts: []
GET /admin/requests/held:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: cancelled
    kind: cancelled
    cause: <string>
    not_continued: null
    attempts:
    - {worker: <string>, migration_type: null, began_after: <number>, duration: <number>, kind: null, cause: null}
GET /admin/requests/unknown:
  status: 404
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: not_found}
