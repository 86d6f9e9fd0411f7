// `leak`, `heap`, `heap diff` and `gctrace`.

/**
 * @param {string} title @param {Array<[number, number]>} points in order of x
 * @param {{unit: function, ends: string[], alarm?: boolean, bars?: boolean}} options
 * @returns {Element} a chart whose scale starts at zero
 */
function chart(title, points, { unit, ends, alarm = false, bars = false }) {
  const LEFT = 70,
    RIGHT = 510,
    TOP = 10,
    BASE = 130;
  const most = points.reduce((high, [, y]) => Math.max(high, y), 1);
  const from = points[0][0],
    span = points.at(-1)[0] - from || 1;
  const at = ([x, y]) =>
    `${(LEFT + ((x - from) / span) * (RIGHT - LEFT)).toFixed(1)} ${(BASE - (y / most) * (BASE - TOP)).toFixed(1)}`;
  const d = bars
    ? points.map((point) => `M${at(point)}V${BASE}`).join("")
    : `M${at(points[0])}L${points.map(at).join("L")}`;
  const drawing = picture(
    `${title}, from ${unit(points[0][1])} to ${unit(points.at(-1)[1])}`,
    RIGHT + 6,
    BASE + 22,
    [
      [TOP, most],
      [BASE, 0],
    ].map(([y, value]) => [
      svg("line", { class: "rule", x1: LEFT, x2: RIGHT, y1: y, y2: y }),
      svg("text", { class: "quiet", x: LEFT - 6, y: y + 4, "text-anchor": "end" }, unit(value)),
    ]),
    svg("text", { class: "quiet", x: LEFT, y: BASE + 16 }, ends[0]),
    svg("text", { class: "quiet", x: RIGHT, y: BASE + 16, "text-anchor": "end" }, ends[1]),
    svg("path", { class: alarm ? "series alarm" : "series", d }),
  );
  return html("figure", {}, html("figcaption", { class: alarm ? "alarm" : null }, title), drawing);
}

const retentionPath = (path) =>
  html(
    "ol",
    { class: "path" },
    path.map((step) => html("li", {}, step)),
  );
const signed = (unit) => (value) => (value > 0 ? "+" : "") + unit(value);

/** @param {Object} report @returns {Array} */
function leakView({
  verdict,
  observations,
  suspects,
  conditions,
  symptom,
  open_questions: questions,
}) {
  const ends = [
    "first sample",
    conditions.seconds ? `${duration(conditions.seconds * 1e9)} later` : "last sample",
  ];
  const grows = ({ trend }) => trend === "growing";
  const charts = observations
    .map((series) => ({
      ...series,
      leaks:
        series.leaks ||
        (verdict === "managed-leak" && series.name === "reachable" && grows(series)),
    }))
    .sort((a, b) => b.leaks - a.leaks || grows(b) - grows(a))
    .map(({ name, trend, values, unit, leaks }) =>
      chart(`${name.replaceAll("_", " ")}: ${trend}`, [...values.entries()], {
        unit: unit === "bytes" ? bytes : count,
        ends,
        alarm: leaks,
      }),
    );
  const held = suspects.map((suspect, i) =>
    fold(
      [
        html("b", {}, suspect.type),
        ` ${signed(count)(suspect.count_growth)} objects, ${signed(bytes)(suspect.bytes_growth)} `,
        quiet(suspect.pattern),
      ],
      () => [retentionPath(suspect.path), i > 0 && html("p", {}, suspect.remedy)],
      i === 0,
    ),
  );
  const measured = [
    ["Symptom", symptom],
    ["Runtime", conditions.runtime],
    ["Method", conditions.method],
    ["Samples", conditions.samples],
  ];
  return [
    charts.length > 0 &&
      section(
        "memory",
        "Memory over time",
        html("div", { class: "charts" }, charts.splice(0, 2)),
        charts.length > 0 &&
          fold(counted(charts.length, "other measure"), () =>
            html("div", { class: "charts" }, charts),
          ),
      ),
    held.length > 0 && section("retention", "What holds it", held),
    section("conditions", "How it was measured", facts(measured)),
    questions.length > 0 &&
      section(
        "questions",
        "Open questions",
        questions.map((question) => html("p", {}, question)),
      ),
  ];
}

/** @param {Object} report @returns {Array} */
function heapView({ types, generations, holders, duplicate_strings: strings }) {
  const sizes = [
    ["Objects", (row) => row.count, count],
    ["Size", (row) => row.bytes, bytes],
  ];
  const retained = holders ? [["Retained", (type) => type.retained, bytes]] : [];
  const holder = ({ type, address, retained, path }, i) =>
    fold(
      [html("b", {}, type), ` at ${address} retains ${bytes(retained)}`],
      () => retentionPath(path),
      i === 0,
    );
  const stringColumns = [
    ["Text", (row) => row.text + (row.truncated ? "…" : "")],
    ["Copies", (row) => row.count, count],
    ["Wasted", (row) => row.wasted, bytes],
  ];
  return [
    holders?.length > 0 && section("retention", "Largest holders", holders.map(holder)),
    section("types", "Types", table(types, [["Type", (type) => type.name], ...sizes, ...retained])),
    section(
      "generations",
      "Generations",
      table(generations, [
        ["Generation", (row) => row.name],
        ...sizes,
        ["Free", (row) => row.free, bytes],
      ]),
    ),
    strings?.length > 0 && section("strings", "Duplicate strings", table(strings, stringColumns)),
  ];
}

/** @param {Object} report @returns {Element} */
function heapDiffView({ types, total }) {
  const stayed = total.idle
    ? [["Stayed when idle", (type) => type.bytes_stayed, signed(bytes)]]
    : [];
  const columns = [
    ["Type", (type) => type.name],
    ["Before", (type) => type.before.bytes, bytes],
    ["After", (type) => type.after.bytes, bytes],
    ["Growth", (type) => type.bytes_growth, signed(bytes)],
    ["Objects", (type) => type.count_growth, signed(count)],
  ];
  return section("types", "Growth by type", table(types, [...columns, ...stayed]));
}

/** @param {Object} report @returns {Array} */
function collectionsView({ collections, types, stacks }) {
  const heapAfter = (gc) => gc.bytes_after && Object.values(gc.bytes_after).reduce((a, b) => a + b);
  function over(title, value, unit, bars) {
    const points = collections
      .filter((gc) => value(gc) !== null)
      .map((gc) => [gc.start_ns, value(gc)]);
    return (
      points.length > 0 &&
      chart(title, points, { unit, bars, ends: [points[0][0], points.at(-1)[0]].map(duration) })
    );
  }
  const columns = [
    ["Number", (gc) => gc.number],
    ["At", (gc) => gc.start_ns, duration],
    ["Generation", (gc) => gc.generation],
    ["Pause", (gc) => gc.pause_ns, duration],
    ["Survived", (gc) => gc.survived_bytes, bytes],
    ["Heap after", heapAfter, bytes],
    ["Reason", (gc) => gc.reason + (gc.background ? ", background" : "")],
  ];
  const charts = [
    over("Heap after each collection", heapAfter, bytes, false),
    over("Pauses", (gc) => gc.pause_ns, duration, true),
  ];
  const samples = stacks.map((stack) => ({
    names: [...outermostFirst(stack.frames), stack.type ?? "(unknown)"],
    weight: stack.bytes,
  }));
  return [
    collections.length > 0 &&
      section("memory", "Memory over time", html("div", { class: "charts" }, charts)),
    types.length > 0 &&
      section(
        "allocations",
        "Allocations",
        searchableFlameGraph(samples, "all allocations", bytes),
        table(types, [
          ["Type", (type) => type.name],
          ["Allocated", (type) => type.bytes, bytes],
        ]),
      ),
    collections.length > 0 && section("collections", "Collections", table(collections, columns)),
  ];
}
