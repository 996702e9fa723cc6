// Each model's queue, and the latest failures and migrations.

import { badge, byId, gauge, html, note, show, table } from "./dom.js";
import { clock, count } from "./format.js";

const QUEUES = {
  Model: (model) => model.name,
  Running: (model) => gauge(model.running, model.slots),
  Queued: (model) => gauge(model.queued, model.queue_size),
  Served: (model) => count(model.totals.requests.served),
  Rejected: (model) => count(model.totals.requests.rejected),
  Errored: (model) => count(model.totals.requests.errored),
};

const EVENTS = {
  Time: (event) => clock(event.time),
  Event: (event) => (event.to_worker ? badge("warn", "Moved") : badge("bad", "Failed")),
  Where: (event) => [
    event.to_worker ? `${event.from_worker} → ${event.to_worker}` : (event.worker ?? "The gateway"),
    note(event.model),
  ],
  Cause: (event) => [html("div", {}, event.cause), note(particulars(event))],
};

export function showQueues(models) {
  show(byId("queues"), table(models, QUEUES, (model) => model.name, "No worker has named a model yet."));
}

export function showEvents({ failures, migrations, started }) {
  const events = [...failures, ...migrations].sort((a, b) => b.time - a.time);
  show(byId("events"), table(events, EVENTS, (event) => event.time, `None since the start at ${clock(started)}.`));
}

const particulars = (event) =>
  [
    event.kind,
    event.migration_type === "ongoing_request" && "in mid-answer",
    event.not_continued && `not continued: ${event.not_continued}`,
    event.request_id,
  ]
    .filter(Boolean)
    .join(" · ");
