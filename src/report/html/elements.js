// What every view is made of. Text from a report only ever becomes a text node, never markup.
"use strict";

const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** @param {string | number} text @returns {string} with characters that hide or reorder spelled out */
function visible(text) {
  return String(text).replace(
    CONTROLS,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** @param {Element} node @param {Object} attributes @param {Array} children @returns {Element} */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null) node.setAttribute(name, visible(value));
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child !== null && child !== undefined && child !== false) node.append(visible(child));
  }
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const section = (id, title, ...children) =>
  html("section", { id }, html("h2", {}, title), children);
const quiet = (...children) => html("span", { class: "quiet" }, children);
const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** @param {string} label @param {number} width @param {number} height @returns {Element} */
function picture(label, width, height, ...children) {
  const drawing = svg("svg", { width, height, role: "group", "aria-label": label }, children);
  return html("div", { class: "scroll" }, drawing);
}

/** @param {number} value @param {number} base @param {string[]} units @returns {string} */
function scaled(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit + 1 < units.length; unit++) value /= base;
  return `${Number(value).toFixed(unit && Math.abs(value) < 99.95 ? 1 : 0)} ${units[unit]}`;
}

const bytes = (value) => scaled(value, 1024, ["B", "KB", "MB", "GB", "TB"]);
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const count = (value) => Number(value).toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {Object} frame @returns {string} */
function frameName(frame) {
  if (frame.function) return frame.function;
  if (frame.module) return frame.offset ? `${frame.module}+${frame.offset}` : frame.module;
  return frame.address ?? "(unknown)";
}

/** @param {Object} frame @returns {string} "file.c:12", or nothing */
function frameSource(frame) {
  return frame.file ? frame.file.split(/[\\/]/).pop() + (frame.line ? `:${frame.line}` : "") : "";
}

const LIBRARIES =
  /^(lib(c|pthread|stdc\+\+|c\+\+|coreclr)[-.]|ld-|ntdll|kernel(32|base)|System\.Private)/i;
const isLibrary = (frame) => LIBRARIES.test(frame.module ?? "") || frame.function === "_start";

const frameText = (frame) => `${frame.module ?? ""}!${frameName(frame)} ${frameSource(frame)}`;

/** @param {Object[]} frames @param {string} sought in lower case @returns {Element} */
function frameList(frames, sought = "") {
  function kindOf(frame) {
    if (sought && frameText(frame).toLowerCase().includes(sought)) return "match";
    return isLibrary(frame) ? "quiet" : null;
  }
  const items = frames.map((frame) =>
    html(
      "li",
      { class: kindOf(frame) },
      frame.function && frame.module && quiet(`${frame.module}!`),
      frameName(frame),
      frame.file && ` at ${frameSource(frame)}`,
      frame.inlined && quiet(" (inlined)"),
      frame.stale
        ? quiet(" (probably returned)")
        : frame.trust === "scan" && quiet(" (found by scan)"),
    ),
  );
  return html("ol", { class: "frames", start: 0 }, items);
}

/** A fold whose content is made when it first opens. @param {function} content @returns {Element} */
function fold(summary, content, open = false) {
  const details = html("details", { open: open ? "" : null }, html("summary", {}, summary));
  const make = () =>
    details.open && details.children.length === 1 && fill(details, {}, [content()]);
  details.addEventListener("toggle", make);
  make();
  return details;
}

/** Draws the first items into `parent`. @returns {Element} the button that draws more */
function paged(parent, items, draw, first) {
  let shown = 0;
  const more = html("button", { click: () => show(Math.max(shown, first)) });
  function show(extra) {
    fill(parent, {}, items.slice(shown, (shown += extra)).map(draw));
    more.textContent = `Show more (${count(items.length - shown)} left)`;
    more.hidden = shown >= items.length;
  }
  show(first);
  return more;
}

/** @param {function(string)} changed gets the text in lower case @returns {Element} */
function searchBox(label, changed) {
  const input = (event) => changed(event.target.value.trim().toLowerCase());
  return html("input", {
    type: "search",
    placeholder: `${label} ( / )`,
    "aria-label": label,
    input,
  });
}

/**
 * A table that sorts by any column, and can be searched when it is long.
 * @param {Object[]} rows
 * @param {Array<[string, function, function?]>} columns title, value of a row, and how to show that
 * @returns {Element}
 */
function table(rows, columns) {
  const PAGE = 25;
  const kinds = columns.map(([, value]) =>
    rows.some((row) => typeof value(row) === "number") ? "number" : null,
  );
  const body = html("tbody", {});
  const footer = html("p", {});
  let sorted = rows;
  let sought = "";
  const cells = (row) =>
    columns.map(([, value, show = (x) => x], i) =>
      html("td", { class: kinds[i] }, value(row) != null && show(value(row))),
    );
  const matches = (row) =>
    columns.some(([, value]) => String(value(row)).toLowerCase().includes(sought));
  function draw() {
    body.replaceChildren();
    footer.replaceChildren(
      paged(
        body,
        sought ? sorted.filter(matches) : sorted,
        (row) => html("tr", {}, cells(row)),
        PAGE,
      ),
    );
  }
  function sortBy(i) {
    const was = heads[i].getAttribute("aria-sort");
    const down = was ? was === "ascending" : Boolean(kinds[i]);
    const value = columns[i][1];
    sorted = [...rows].sort(
      (a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (down ? -1 : 1),
    );
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[i].setAttribute("aria-sort", down ? "descending" : "ascending");
    draw();
  }
  const heads = columns.map(([title], i) =>
    html("th", { class: kinds[i] }, html("button", { click: () => sortBy(i) }, title)),
  );
  draw();
  return html(
    "div",
    { class: "scroll" },
    rows.length > PAGE && searchBox("Search the table", (text) => draw((sought = text))),
    html("table", {}, html("thead", {}, html("tr", {}, heads)), body),
    footer,
  );
}

/** @param {Array<[string, *]>} pairs @returns {Element} */
function facts(pairs) {
  const rows = pairs.map(
    ([name, value]) => value != null && html("tr", {}, html("th", {}, name), html("td", {}, value)),
  );
  return html("table", {}, rows);
}
