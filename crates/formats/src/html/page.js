// The rank tree, the timeline and the stacks. Text only ever enters the page as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const search = document.getElementById("search");

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Shows a section, and gives the element to fill. */
function reveal(id) {
  const section = document.getElementById(id);
  section.hidden = false;
  return section.querySelector(".body");
}

/** Draws a screenful of the items, and a button for the next, so that the page is as quick for any size of job. */
function paginate(parent, items, size, draw, start = 0) {
  const end = Math.min(start + size, items.length);
  for (let index = start; index < end; index++) parent.append(draw(items[index], index));
  if (end === items.length) return;
  const more = element("button", { class: "more" }, `Show more (${items.length - end} left)`);
  more.onclick = () => {
    more.remove();
    paginate(parent, items, size * 2, draw, end);
  };
  parent.append(more);
}

const query = () => search.value.trim().toLowerCase();

function drawRanks() {
  const total = data.ranks.reduce((sum, branch) => sum + (branch.depth === 0 ? branch.count : 0), 0);
  const call = ([name, place], index) =>
    element("span", {}, index ? " › " : "", name, place && element("small", {}, ` ${place}`));
  // Of a long chain, the calls that have a line and the last one tell enough.
  const brief = (calls) => {
    const tells = calls.map(([, place], index) => calls.length < 6 || place !== "" || index === calls.length - 1);
    return calls.flatMap((entry, index) => (tells[index] ? [entry] : tells[index + 1] ? [["…", ""]] : []));
  };
  paginate(reveal("ranks"), data.ranks, 30, (branch) =>
    element("div", { class: branch.suspect ? "branch suspect" : "branch", style: `--depth: ${branch.depth}` },
      element("div", { class: "who clip", title: branch.ranks }, branch.ranks),
      element("div", { class: "share", title: `${branch.count} of ${total} ranks` },
        element("div", { style: `width: ${(100 * branch.count) / total}%` })),
      element("div", { class: "calls" }, ...brief(branch.calls).map(call))));
}

function drawTimeline({ seconds, rows }) {
  const time = (percent) => `${Number(((seconds * percent) / 100).toPrecision(3))} s`;
  const states = new Set(rows.flatMap((row) => row.spans.map(([, , state]) => state)));
  document.querySelector(".legend").append(...[...states].map((state) => element("span", { class: state }, state)));
  document.querySelector(".axis").append(...[0, 25, 50, 75, 100].map((percent) => element("span", {}, time(percent))));
  const span = ([from, to, state]) =>
    element("div", { class: state, style: `left: ${from}%; width: ${to - from}%`, title: `${state}, ${time(from)} to ${time(to)}` });
  paginate(reveal("timeline"), rows, 16, (row) =>
    element("div", { class: "lane" },
      element("div", { class: "clip", title: `${row.who}: ${row.activity}` },
        row.who, " ", element("span", { class: "faint" }, row.activity)),
      element("div", { class: "track" }, ...row.spans.map(span))));
}

const { frames, groups } = data.stacks;
const whole = document.getElementById("whole");
const frameTexts = frames.map((frame) => [frame.name, frame.whole, frame.source, frame.module].join("\n").toLowerCase());

function hasRank(group, rank) {
  const ranges = group.ranks ? group.ranks.split(",").map((range) => range.split("-").map(Number)) : [];
  return ranges.some(([low, high = low]) => low <= rank && rank <= high);
}

function drawStack(group, matching) {
  const fileName = (path) => (whole.checked ? path : path.slice(path.lastIndexOf("/") + 1));
  const row = ([id, index]) => {
    const frame = frames[id];
    const name = whole.checked ? frame.whole : frame.name;
    const marks = [frame.doubt, index < group.varying && "varies", frame.kind !== "native" && frame.kind];
    return element("tr", { class: [index === group.focus && "focus", frame.doubt].filter(Boolean).join(" ") },
      element("td", { title: frame.whole }, matching[id] ? element("mark", {}, name) : name),
      element("td", { title: frame.source }, fileName(frame.source)),
      element("td", { title: frame.module }, fileName(frame.module)),
      element("td", {}, marks.filter(Boolean).join(", ")));
  };
  const table = (rows) => {
    const node = element("table", {});
    paginate(node, rows, 200, row);
    return node;
  };
  // Python frames stand in for the interpreter's.
  const hasPython = group.frames.some((id) => frames[id].kind === "python");
  const isShown = ([id]) => whole.checked || matching[id] || !(hasPython && frames[id].plumbing);
  const parts = [table(group.frames.map((id, index) => [id, index]).filter(isShown))];
  if (group.end) parts.push(element("p", { class: "end" }, `No more frames: ${group.end}.`));
  if (group.unplaced.length) {
    parts.push(element("p", { class: "faint" }, "Python frames, whose place among the native ones is not known:"));
    parts.push(table(group.unplaced.map((id) => [id, Infinity])));
  }
  return parts;
}

function drawStacks() {
  const text = query();
  const rank = text.match(/^rank\s*(\d+)$/)?.[1];
  const matching = frameTexts.map((frameText) => text !== "" && frameText.includes(text));
  const matches = (group) => {
    if (rank) return hasRank(group, Number(rank));
    const about = [group.who, group.members, group.activity].join("\n").toLowerCase();
    return about.includes(text) || group.frames.concat(group.unplaced).some((id) => matching[id]);
  };
  const found = groups.filter(matches);
  document.getElementById("matches").textContent = text && `${found.length} of ${groups.length} stacks`;

  const body = reveal("stacks");
  body.replaceChildren();
  paginate(body, found, 20, (group, index) => {
    const details = element("details", { class: `group ${group.state}` },
      element("summary", {}, element("b", {}, group.who), " ", group.activity));
    const fill = () => details.children.length > 1 || details.append(...drawStack(group, matching));
    details.ontoggle = fill;
    details.open = index < 3 && (text !== "" || index === 0 || group.state !== "idle");
    if (details.open) fill();
    return details;
  });
}

if (data.ranks.length) drawRanks();
if (data.timeline) drawTimeline(data.timeline);
search.addEventListener("input", drawStacks);
whole.addEventListener("change", drawStacks);
drawStacks();
