// Four small plots, each with its present value in words.

import { byId, html, show, svg } from "./dom.js";
import { amount, count, duration } from "./format.js";
import { now, SPAN, sum } from "./history.js";

const SMOOTHING = 5; // Seconds. Tokens are counted when their answer ends, so they come in lumps.
const UNKNOWN = "–";

export function showPlots(past) {
  const steps = past.last(SPAN);
  const rate = (step) => {
    const recent = past.last(SMOOTHING, step.at);
    return sum(recent, "tokens") / sum(recent, "seconds");
  };
  const waits = sum(steps, "waits");
  const watched = `${Math.min(SPAN, Math.round(sum(steps, "seconds")))} s`;
  const tally = (title, name, tone) =>
    plot({
      title,
      tone,
      value: past.current ? count(sum(steps, name)) : UNKNOWN,
      unit: `in ${watched}`,
      points: points(steps.filter((step) => step[name]), (step) => step[name]),
      mark: "bars",
      label: count,
    });
  show(
    byId("plots"),
    plot({
      title: "Throughput",
      value: past.current && steps.length ? amount(rate(steps.at(-1))) : UNKNOWN,
      unit: "tokens/s",
      points: points(steps, rate),
      mark: "line",
      label: amount,
    }),
    plot({
      title: "Time to first token",
      value: past.current && waits ? duration(sum(steps, "waited") / waits) : UNKNOWN,
      unit: "mean",
      points: points(steps.filter((step) => step.waits), (step) => step.waited / step.waits),
      mark: "dots",
      label: duration,
    }),
    tally("Rejections", "rejected", "warn"),
    tally("Migrations", "migrations", ""),
  );
}

function points(steps, valueOf) {
  const start = now() - SPAN;
  return steps.map((step) => ({ x: (100 * (step.at - start)) / SPAN, value: valueOf(step), run: step.run }));
}

const MARKS = {
  line: (x, y, joined) => (joined ? `L${x} ${y}` : `M${x} ${y}h0`),
  dots: (x, y) => `M${x} ${y}h0`,
  bars: (x, y) => `M${x} 100V${Math.min(y, 96)}`, // One among thousands must still be seen.
};

function plot({ title, tone = "", value, unit, points, mark, label }) {
  const peak = Math.max(0, ...points.map((point) => point.value));
  const path = points.map((point, index) => {
    const y = peak ? 100 - (100 * point.value) / peak : 100;
    return MARKS[mark](point.x.toFixed(2), y.toFixed(2), points[index - 1]?.run === point.run);
  });
  const scale = peak ? `peak ${label(peak)}` : "none";
  const picture = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  return html(
    "figure",
    { class: `card ${tone}` },
    html(
      "figcaption",
      {},
      html("h2", {}, title),
      html("strong", {}, value),
      html("span", { class: "quiet" }, ` ${unit}`),
    ),
    html(
      "div",
      {},
      html("div", { class: "axis", "aria-hidden": true }, peak ? scale : "\u00a0"),
      svg("svg", { ...picture, "aria-label": `${title}: ${scale}` }, svg("path", { class: mark, d: path.join("") })),
      html("div", { class: "axis" }, html("span", {}, `${SPAN / 60} min ago`), html("span", {}, "now")),
    ),
  );
}
