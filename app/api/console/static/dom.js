// Everything on the page is built here, from nodes. A string only ever becomes text.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Gives `parent` these children by changing only what differs, so that focus and selection survive. */
export function show(parent, ...children) {
  patch(parent, html("div", {}, ...children));
}

function patch(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (current.isEqualNode(next)) return;
    else if (!isSameThing(current, next)) current.replaceWith(next);
    else {
      for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
      for (const { name, value } of next.attributes) current.setAttribute(name, value);
      patch(current, next);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// The key keeps a focused button from coming to mean another worker.
const isSameThing = (a, b) => a instanceof Element && a.nodeName === b.nodeName && a.dataset.key === b.dataset.key;

export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

export const note = (text) => text && html("small", {}, text);

export function gauge(used, size) {
  const percent = size ? Math.min(100, (100 * used) / size) : 0;
  const bar = svg("rect", { width: `${percent}%`, height: "100%" });
  return [`${used} of ${size}`, svg("svg", { class: "gauge", "aria-hidden": true }, bar)];
}

/** `columns` maps each heading to a function from an item to its cell. The first column names the row. */
export function table(items, columns, keyOf, whenEmpty) {
  if (!items.length) return html("p", { class: "quiet" }, whenEmpty);
  const headings = Object.keys(columns).map((heading) => html("th", { scope: "col" }, heading));
  const cells = (item) =>
    Object.entries(columns).map(([heading, cell], index) =>
      index ? html("td", { "data-label": heading }, cell(item)) : html("th", { scope: "row" }, cell(item)),
    );
  const rows = items.map((item) => html("tr", { "data-key": keyOf(item) }, cells(item)));
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
}
