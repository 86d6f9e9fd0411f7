// A recording: its timeline with the origin chain, and what `info`, `leak` and `query` say of it.

const sequenceOf = (position) => parseInt(position, 16);

/** @param {string} position @returns {number} its sequence, and a fraction that grows with its steps */
function instantOf(position) {
  const steps = Math.log2(1 + parseInt(position.split(":")[1], 16));
  return sequenceOf(position) + steps / 64;
}

/**
 * Steps are often a few instructions apart in a long run, so each gap between them gets some room.
 * @param {string[]} positions @returns {function(string): number} from 0 to 1
 */
function stretchedScale(positions) {
  const anchors = [...new Set(positions.map(instantOf))].sort((a, b) => a - b);
  const gaps = anchors.length - 1;
  if (!gaps) return () => 0;
  const least = Math.min(0.04, 0.8 / gaps);
  return (position) => {
    const at = Math.min(Math.max(instantOf(position), anchors[0]), anchors[gaps]);
    const i = Math.min(
      anchors.findLastIndex((anchor) => anchor <= at),
      gaps - 1,
    );
    const inGaps = i + (at - anchors[i]) / (anchors[i + 1] - anchors[i]);
    return least * inGaps + ((1 - least * gaps) * (at - anchors[0])) / (anchors[gaps] - anchors[0]);
  };
}

/** @param {Object} timeline @param {Object[]} steps numbered from 1 @returns {Element} */
function timelinePicture(timeline, steps) {
  const LEFT = 170,
    RIGHT = 1060,
    LANE = 28,
    LANES = 12,
    RADIUS = 9;
  const scale = stretchedScale([
    timeline.first_position,
    timeline.last_position,
    ...steps.map((step) => step.position),
  ]);
  const x = (position) => LEFT + scale(position) * (RIGHT - LEFT);
  const laneOf = ({ thread, position }) =>
    timeline.threads.findLast((lane) => lane.id === thread && x(lane.created) <= x(position));
  const involved = new Set(steps.map(laneOf));
  const chosen = new Set(
    [...timeline.threads]
      .sort((a, b) => involved.has(b) - involved.has(a) || b.runs.length - a.runs.length)
      .slice(0, Math.max(LANES, involved.size)),
  );
  const lanes = timeline.threads.filter((lane) => chosen.has(lane));
  const y = (lane) => (lanes.indexOf(lane) + 1.5) * LANE;
  const base = (lanes.length + 1) * LANE + 14;

  const drawLane = (lane) => [
    svg("text", { x: 0, y: y(lane) + 4 }, clip(threadName(lane), 22)),
    svg("line", {
      class: "rule",
      x1: x(lane.created),
      x2: x(lane.ended ?? timeline.last_position),
      y1: y(lane),
      y2: y(lane),
    }),
    svg("path", {
      class: "run",
      d: lane.runs
        .map(([from, to]) => `M${x(from)} ${y(lane)}h${Math.max(x(to) - x(from), 1)}`)
        .join(""),
    }),
  ];
  // A signal strikes at the end of its sequence.
  const eventX = ({ kind, position }) =>
    x(kind === "signal" ? `${(sequenceOf(position) + 1).toString(16)}:0` : position);
  const drawEvent = (event) =>
    svg(
      "path",
      {
        class: event.kind === "signal" ? "arrow alarm" : "arrow",
        d: `M${eventX(event)} ${LANE / 2 + 5}l-5 -10h10z`,
      },
      svg("title", {}, `${event.position} ${event.kind} ${event.name}`),
    );

  const marks = steps
    .map((step, i) => ({ step, number: i + 1, lane: laneOf(step), x: x(step.position) }))
    .filter((mark) => chosen.has(mark.lane));
  const chain = marks
    .filter((mark) => mark.step.inChain)
    .map((mark) => `${mark.x} ${y(mark.lane)}`);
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
    lanes.length < timeline.threads.length &&
      svg(
        "text",
        { class: "quiet", x: 0, y: base },
        `${count(timeline.threads.length - lanes.length)} more threads`,
      ),
    svg(
      "text",
      { class: "quiet", x: LEFT, y: base },
      `${timeline.first_position} · ${timeline.start_time}`,
    ),
    svg(
      "text",
      { class: "quiet", x: RIGHT, y: base, "text-anchor": "end" },
      `${timeline.last_position} · ${timeline.end_time}`,
    ),
  );
}

/** @param {Object} report of `why` @returns {Element} */
function timelineView({ timeline, origin = [], cause, waits = [] }) {
  const steps = [
    ...origin.map((step) => ({ ...step, inChain: true })),
    ...(cause?.related ?? []),
    ...waits,
  ];
  const drawStep = (step, i) =>
    fold(
      [
        html("span", { class: step.inChain ? "tag alarm" : "tag" }, i + 1),
        `Thread ${step.thread} ${step.summary} `,
        quiet(`${threadPlace(step)} · position ${step.position}`),
      ],
      () => [step.source && html("p", {}, html("code", {}, step.source)), frameList(step.frames)],
      i === origin.length - 1,
    );
  const columns = [
    [
      "Position",
      (event) => sequenceOf(event.position),
      (sequence) => sequence.toString(16).toUpperCase(),
    ],
    ["Thread", (event) => event.thread],
    ["Event", (event) => event.kind],
    ["Name", (event) => event.name],
  ];
  return section(
    "timeline",
    "Timeline",
    timelinePicture(timeline, steps),
    html(
      "p",
      { class: "status" },
      "A bar shows when a thread ran; a red triangle is a signal and a grey one a module. ",
      "The axis is position, not time",
      steps.length > 0 && ", and is stretched between the steps",
      ".",
    ),
    steps.length > 0 &&
      html("h3", {}, origin.length ? "Back to the origin" : "How the waits began"),
    steps.map(drawStep),
    timeline.events.length > 0 &&
      fold(counted(timeline.events.length, "event"), () => table(timeline.events, columns)),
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
    report.marks.length > 0 && section("marks", "Marks", valueView(report.marks)),
    section("threads", "Threads", threadTable(report.threads)),
    section(
      "modules",
      "Modules",
      table(report.modules, [
        ["Address", (module) => module.address],
        ["Path", (module) => module.path],
      ]),
    ),
    section(
      "private",
      "Private data in the trace",
      names("Files read", report.files_read),
      names("Environment variables", report.environment_variables),
    ),
  ];
}

/** @param {Object} report of `leak` on a recording @returns {Element | false} */
function unreleasedView({ suspects }) {
  const list = html("div", {});
  const drawGroup = (group, i) =>
    fold(
      [
        html("b", {}, `${count(group.count)} from ${group.type}`),
        group.bytes_growth > 0 && `, ${bytes(group.bytes_growth)}`,
        " ",
        quiet(group.pattern),
      ],
      () => [
        html(
          "p",
          {},
          `From ${group.first_position} to ${group.last_position}`,
          group.file && `: ${group.file}`,
        ),
        frameList(group.frames),
      ],
      i === 0,
    );
  const more = paged(list, suspects, drawGroup, 15);
  const samples = suspects.map((group) => ({
    names: [group.pattern, ...outermostFirst(group.frames)],
    weight: group.bytes_growth,
  }));
  return (
    suspects.length > 0 &&
    section(
      "unreleased",
      "Never released",
      list,
      more,
      flameGraph(samples, "all unreleased memory", bytes),
    )
  );
}

/** @param {*} value any JSON @returns {Element | string} */
function valueView(value) {
  const isNested = (item) => item !== null && typeof item === "object";
  const cell = (item) =>
    isNested(item)
      ? fold(counted(Object.keys(item).length, Array.isArray(item) ? "item" : "field"), () =>
          valueView(item),
        )
      : String(item);
  if (!isNested(value)) return String(value);
  if (!Array.isArray(value))
    return facts(Object.entries(value).map(([name, item]) => [name, cell(item)]));
  if (!value.every((item) => isNested(item) && !Array.isArray(item)))
    return table(
      [...value.entries()],
      [
        ["Index", ([index]) => index],
        ["Value", ([, item]) => item, cell],
      ],
    );
  const names = [...new Set(value.flatMap(Object.keys))];
  return table(
    value,
    names.map((name) => [name, (item) => (Object.hasOwn(item, name) ? item[name] : null), cell]),
  );
}
