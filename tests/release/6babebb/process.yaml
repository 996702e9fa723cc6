continuation probed: {time: <string>, level: info, event: continuation probed, worker: <string>, model: <string>,
  endpoint: <string>, continues: <boolean>}
worker is down: {time: <string>, level: warning, event: worker is down, worker: <string>, cause: <string>}
reload refused: {time: <string>, level: warning, event: reload refused; the old settings stay, cause: <string>}
tracing is off: {time: <string>, level: warning, event: tracing is off, cause: <string>}
/live while draining:
  status: 200
  body: {status: live}
/ready while draining:
  status: 503
  body: {status: draining}
/health while draining:
  status: 503
  body: {status: draining, workers: <number>, workers_up: <number>}
