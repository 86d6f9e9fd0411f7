// A recording: its timeline with the origin chain, what `info` lists, and a query's result.

const sequenceOf = (position) => parseInt(position, 16);

/** @param {Object} timeline @param {Object[]} steps numbered from 1 @returns {Element} */
function timelinePicture(timeline, steps) {
  const LEFT = 170, RIGHT = 1060, LANE = 28, MOST_LANES = 24, RADIUS = 9;
  const first = sequenceOf(timeline.first_position), span = sequenceOf(timeline.last_position) - first || 1;
  const x = (position) => LEFT + ((sequenceOf(position) - first) / span) * (RIGHT - LEFT);
  const laneOf = ({ thread, position }) => timeline.threads.findLast((lane) => lane.id === thread && x(lane.created) <= x(position));
  const involved = new Set(steps.map(laneOf));
  const signals = timeline.events.filter((event) => event.kind === "signal");
  const chosen = new Set([...timeline.threads].sort((a, b) => involved.has(b) - involved.has(a) || b.runs.length - a.runs.length).slice(0, MOST_LANES));
  const lanes = timeline.threads.filter((lane) => chosen.has(lane));
  const y = (lane) => (lanes.indexOf(lane) + 1.5) * LANE;
  const base = (lanes.length + 1) * LANE + 14;

  const drawLane = (lane) => [
    svg("text", { x: 0, y: y(lane) + 4 }, clip(threadName(lane), 22)),
    svg("line", { class: "rule", x1: x(lane.created), x2: x(lane.ended ?? timeline.last_position), y1: y(lane), y2: y(lane) }),
    svg("path", { class: "run", d: lane.runs.map(([from, to]) => `M${x(from)} ${y(lane)}h${Math.max(x(to) - x(from), 1)}`).join("") }),
  ];
  const drawEvent = (event) =>
    svg(
      "path",
      { class: signals.includes(event) ? "arrow alarm" : "arrow", d: `M${x(event.position)} ${LANE / 2 + 5}l-5 -10h10z` },
      svg("title", {}, `${event.position} ${event.kind} ${event.name}`),
    );

  // Steps are often a few instructions apart, so each is moved left of the one that follows it.
  const marks = steps.map((step, i) => ({ step, number: i + 1, lane: laneOf(step) })).filter((mark) => chosen.has(mark.lane));
  let edge = Infinity;
  for (const mark of [...marks].sort((a, b) => x(b.step.position) - x(a.step.position)))
    mark.x = edge = Math.max(LEFT, Math.min(x(mark.step.position), edge - 2.6 * RADIUS));
  const chain = marks.filter((mark) => mark.step.inChain).map((mark) => `${mark.x} ${y(mark.lane)}`);
  const drawMark = ({ step, number, lane, x }) =>
    svg(
      "g",
      { class: "step", transform: `translate(${x} ${y(lane)})` },
      svg("title", {}, `${step.position} ${step.summary}`),
      svg("circle", { r: RADIUS }),
      svg("text", { y: 4, "text-anchor": "middle", "font-size": 11 }, number),
    );
  return picture(
    "Timeline of threads and events",
    RIGHT + 14,
    base + 8,
    svg("text", { class: "quiet", x: 0, y: LANE / 2 + 4 }, "signals and modules"),
    timeline.events.map(drawEvent),
    lanes.map(drawLane),
    chain.length > 1 && svg("path", { class: "edge alarm", d: `M${chain.join("L")}` }),
    marks.map(drawMark),
    lanes.length < timeline.threads.length && svg("text", { class: "quiet", x: 0, y: base }, `${count(timeline.threads.length - lanes.length)} more threads`),
    svg("text", { class: "quiet", x: LEFT, y: base }, `${timeline.first_position}  ${timeline.start_time}`),
    svg("text", { class: "quiet", x: RIGHT, y: base, "text-anchor": "end" }, `${timeline.last_position}  ${timeline.end_time}`),
  );
}

/** @param {Object} report of `why` @returns {Element} */
function timelineView({ timeline, origin = [], cause, waits = [] }) {
  const steps = [...origin.map((step) => ({ ...step, inChain: true })), ...(cause?.related ?? []), ...waits];
  const drawStep = (step, i) =>
    fold(
      [html("span", { class: step.inChain ? "tag alarm" : "tag" }, i + 1), step.summary, " ", quiet(`thread ${step.thread} at ${step.position}`)],
      () => [step.source && html("p", {}, html("code", {}, step.source)), frameList(step.frames)],
      i === origin.length - 1,
    );
  const columns = [
    ["Position", (event) => sequenceOf(event.position), (sequence) => sequence.toString(16).toUpperCase()],
    ["Thread", (event) => event.thread],
    ["Event", (event) => event.kind],
    ["Name", (event) => event.name],
  ];
  return section(
    "timeline",
    "Timeline",
    timelinePicture(timeline, steps),
    steps.length > 0 && html("h3", {}, origin.length ? "Back to the origin" : "How the waits began"),
    steps.map(drawStep),
    timeline.events.length > 0 && fold(counted(timeline.events.length, "event"), () => table(timeline.events, columns)),
  );
}

/** @param {Object} report of `info` @returns {Array} */
function recordingView(report) {
  const names = (title, items) => table(items, [[title, (item) => item]]);
  const overview = [
    ["Process", `${report.pid} (${report.mode})`],
    ["Recorded", `${report.start_time} to ${report.end_time}`],
    ["Positions", `${report.first_position} to ${report.last_position}`],
    ["Size", bytes(report.bytes)],
    ["System calls", count(report.system_calls)],
    ["Signals", count(report.signals)],
    ["Thread switches", count(report.thread_switches)],
    ["Kernel", report.kernel],
    ["Processor", report.processor],
    ["CPU needs", report.cpu_features.join(" ")],
    ["Lacks here", report.missing_cpu_features.join(" ") || null],
  ];
  return [
    section("overview", "Overview", facts(overview)),
    section("threads", "Threads", threadTable(report.threads)),
    section("modules", "Modules", table(report.modules, [["Address", (module) => module.address], ["Path", (module) => module.path]])),
    section("private", "Private data in the trace", names("Files read", report.files_read), names("Environment variables", report.environment_variables)),
  ];
}

/** @param {*} value any JSON @returns {Element | string} */
function valueView(value) {
  const isNested = (item) => item !== null && typeof item === "object";
  const cell = (item) =>
    isNested(item) ? fold(counted(Object.keys(item).length, Array.isArray(item) ? "item" : "field"), () => valueView(item)) : String(item);
  if (!isNested(value)) return String(value);
  if (!Array.isArray(value)) return facts(Object.entries(value).map(([name, item]) => [name, cell(item)]));
  if (!value.every((item) => isNested(item) && !Array.isArray(item)))
    return table([...value.entries()], [["Index", ([index]) => index], ["Value", ([, item]) => item, cell]]);
  const names = [...new Set(value.flatMap(Object.keys))];
  return table(value, names.map((name) => [name, (item) => (Object.hasOwn(item, name) ? item[name] : null), cell]));
}
