GET /admin/workers:
  status: 200
  content-type: application/json
  body:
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
POST /admin/workers/second/drain?move=true:
  status: 200
  content-type: application/json
  body:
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
      state: drained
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
GET /admin/requests/held:
  status: 200
  content-type: application/json
  body:
    request_id: <string>
    model: <string>
    state: running
    kind: null
    cause: null
    not_continued: null
    attempts:
    - {worker: <string>, migration_type: null, began_after: <number>, duration: <number>, kind: null, cause: null}
POST /admin/workers/first/drain:
  status: 200
  content-type: application/json
  body:
    workers:
    - name: <string>
      url: <string>
      source: config
      state: draining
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
      state: drained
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
POST /admin/workers/first/resume:
  status: 200
  content-type: application/json
  body:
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
      state: drained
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
DELETE /admin/workers/second@127.0.0.1:
  status: 409
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: conflict}
DELETE /admin/workers/first?move=true:
  status: 200
  content-type: application/json
  body:
    workers:
    - name: <string>
      url: <string>
      source: config
      state: removed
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
      state: drained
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
POST /admin/workers:
  status: 201
  content-type: application/json
  body:
    workers:
    - name: <string>
      url: <string>
      source: config
      state: removed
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
      state: drained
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
      source: admin
      state: starting
      engine: <string>
      models: []
      slots: <number>
      usable_slots: <number>
      active: <number>
      busy: <boolean>
      moving: <boolean>
      breaker: closed
      problem: null
      continues: {}
    dns:
    - name: <string>
      url: <string>
      addresses: [<string>]
      problem: null
POST /admin/workers again:
  status: 409
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: <string>, code: conflict}
POST /admin/workers/unknown/drain:
  status: 404
  content-type: application/json
  body:
    error: {message: <string>, type: invalid_request_error, param: null, code: not_found}
