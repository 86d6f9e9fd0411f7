// Stacks merged from their outermost frame down, each box as wide as its share.

/** @typedef {{names: string[], weight: number}} Sample outermost name first */

/** @param {Sample[]} samples @returns {Object} the root of their tree */
function mergeSamples(samples, name) {
  const root = { name, weight: 0, depth: 0, children: new Map() };
  for (const { names, weight } of samples) {
    let node = root;
    root.weight += weight;
    for (const name of names) {
      if (!node.children.has(name))
        node.children.set(name, {
          name,
          weight: 0,
          depth: node.depth + 1,
          parent: node,
          children: new Map(),
        });
      node = node.children.get(name);
      node.weight += weight;
    }
  }
  return root;
}

/** @param {Object[]} frames @returns {string[]} their names, without the code that starts a thread */
function outermostFirst(frames) {
  const end = frames.findLastIndex((frame) => !isLibrary(frame)) + 1 || frames.length;
  return frames.slice(0, end).map(frameName).reverse();
}

/**
 * @param {Sample[]} samples @param {string} title of the root
 * @param {function(number): string} unit @param {string} sought in lower case
 * @returns {Element}
 */
function flameGraph(samples, title, unit, sought = "") {
  const ROW = 20,
    NARROWEST = 0.003,
    DEEPEST = 200;
  const root = mergeSamples(samples, title);
  const area = html("div", {
    class: "flame",
    role: "group",
    "aria-label": `Flame graph of ${title}`,
  });
  const status = html(
    "p",
    { class: "status" },
    "Click or Enter zooms in, Escape zooms out, arrow keys move.",
  );
  const describe = (node) =>
    `${node.name}: ${unit(node.weight)} (${((100 * node.weight) / root.weight).toFixed(1)}%)`;
  let rows;

  function focus(node) {
    if (!node) return;
    area.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    node.box.setAttribute("tabindex", 0);
    node.box.focus();
  }

  function press(event, node) {
    const row = rows[node.depth];
    const moves = {
      ArrowUp: () => focus(node.parent),
      ArrowDown: () => focus(rows[node.depth + 1]?.find((child) => child.parent === node)),
      ArrowLeft: () => focus(row[row.indexOf(node) - 1]),
      ArrowRight: () => focus(row[row.indexOf(node) + 1]),
      Escape: () => focus(zoom(root)),
    };
    if (!moves[event.key]) return;
    event.preventDefault();
    moves[event.key]();
  }

  function addBox(node, left, width) {
    const tell = () => (status.textContent = visible(describe(node)));
    const hue = [...node.name].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 9973, 0) % 70;
    node.box = html(
      "button",
      {
        class: sought && node.name.toLowerCase().includes(sought) ? "match" : null,
        style: `left:${100 * left}%;width:${100 * width}%;top:${node.depth * ROW}px;--hue:${170 + hue}`,
        tabindex: node === root ? 0 : -1,
        "aria-label": describe(node),
        "data-weight": width > 0.15 && node.weight !== node.parent?.weight ? unit(node.weight) : null,
        click: () => focus(zoom(node)),
        keydown: (event) => press(event, node),
        focus: tell,
        mouseenter: tell,
      },
      width > 0.02 && node.name,
    );
    (rows[node.depth] ??= []).push(node);
    area.append(node.box);
  }

  function addTree(node, left, top) {
    addBox(node, left, node.weight / top.weight);
    for (const child of [...node.children.values()].sort((a, b) => b.weight - a.weight)) {
      if (child.weight / top.weight < NARROWEST || child.depth > top.depth + DEEPEST) break;
      addTree(child, left, top);
      left += child.weight / top.weight;
    }
  }

  function zoom(top) {
    rows = [];
    area.replaceChildren();
    for (let node = top.parent; node; node = node.parent) addBox(node, 0, 1);
    addTree(top, 0, top);
    area.style.height = `${rows.length * ROW}px`;
    return top;
  }

  if (!root.weight) return html("div", {});
  zoom(root);
  return html("div", {}, area, status);
}

/** As flameGraph, under a box that narrows it to the stacks with a name in them. @returns {Element} */
function searchableFlameGraph(samples, title, unit) {
  const holder = html("div", {}, flameGraph(samples, title, unit));
  const box = searchBox("Search the stacks", (sought) => {
    const found = samples.filter(({ names }) =>
      names.some((name) => name.toLowerCase().includes(sought)),
    );
    holder.replaceChildren(
      found.length ? flameGraph(found, title, unit, sought) : quiet("No stack matches."),
    );
  });
  return html("div", {}, box, holder);
}
