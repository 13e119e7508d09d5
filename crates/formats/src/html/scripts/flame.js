// The flame graph. Only frames wide enough to see are drawn, so its cost does not grow with the job.

const [ROW_HEIGHT, MIN_SHARE, MAX_FLAMES, MAX_CALLERS] = [19, 0.002, 4000, 40];
const HUES = { python: 180, kernel: 110, signal: 0 };
const SAMPLES = {
  all: { amount: (kind, samples) => samples.all, noun: "sample" },
  busy: { amount: (kind, samples) => (kind.isIdle ? 0 : samples.all), noun: "sample", after: ", leaving out idle threads" },
  cpu: { amount: (kind, samples) => samples.onCpu, noun: "on-CPU sample" },
};

const root = { about: { name: "all", whole: "all", kind: null }, children: [] };
const flameNodes = [root];
for (const [parent, id] of data.flame.nodes) {
  const node = { parent: flameNodes[parent], about: data.flame.functions[id], children: [] };
  node.parent.children.push(node);
  flameNodes.push(node);
}
let zoomed = root;
/** Whether the user has chosen which samples count. */
let hasChosenSamples = data.flame.starts_on_cpu;
/** The nodes that are drawn, row by row and from the left. */
let flameRows = [];

function colour({ name, kind }) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 997;
  return kind ? `hsl(${(HUES[kind] ?? 18) + (hash % 30)} 80% ${72 + (hash % 11)}%)` : "hsl(215 12% 80%)";
}

/** Gives each node its samples, and returns those that the search matches. */
function weigh(scope) {
  const { amount } = SAMPLES[byId("samples").value];
  let matched = 0;
  for (const node of flameNodes) node.weight = 0;
  for (const [kind, threads] of scope) {
    for (const samples of kind.samples) {
      flameNodes[samples.node].weight += threads * amount(kind, samples);
      if (selection.inStack(samples.stack)) matched += threads * amount(kind, samples);
    }
  }
  for (let index = flameNodes.length - 1; index > 0; index--) flameNodes[index].parent.weight += flameNodes[index].weight;
  return matched;
}

/** What a percentage is of, such as `the 909 samples of 9 threads, leaving out idle threads`. */
let allSamples = "";

function describeNode(node) {
  if (node === root) return `The whole width is ${allSamples}.`;
  return `${node.about.whole}: ${count(node.weight, "sample")}, ${percent(node.weight, root.weight)} of ${allSamples}.`;
}

const pointAt = (node) => byId("pointed").replaceChildren(...words(describeNode(node)));

function zoom(node) {
  zoomed = node;
  drawFlames();
  node.button.focus({ preventScroll: true });
}

function moveFrom(node, key) {
  const row = flameRows[node.row];
  return {
    ArrowUp: flameRows[node.row - 1]?.find((other) => other === node.parent) ?? root,
    ArrowDown: flameRows[node.row + 1]?.find((other) => other.parent === node || node.row < zoomed.row) ?? node,
    ArrowLeft: row[row.indexOf(node) - 1] ?? node,
    ArrowRight: row[row.indexOf(node) + 1] ?? node,
  }[key];
}

function drawFlame(node, row, left, width, isAbove) {
  const { name, whole } = node.about;
  const isMatch = node !== root && (selection.has(name) || selection.has(whole));
  node.row = row;
  (flameRows[row] ??= []).push(node);
  node.button = button({
    class: [isAbove && "above", isMatch && "match"],
    style: `top: ${row * ROW_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%; background: ${colour(node.about)}`,
    title: describeNode(node),
    tabindex: node === zoomed ? 0 : -1,
  }, width > 0.025 && name, () => zoom(node));
  node.button.onfocus = node.button.onmouseenter = () => pointAt(node);
  node.button.onkeydown = (event) => {
    const next = moveFrom(node, event.key);
    if (event.key === "Escape") zoom(root);
    else if (next) next.button.focus();
    else return;
    event.preventDefault();
  };
  return node.button;
}

function drawFlames() {
  const body = byId("flame").querySelector(".body");
  if (!zoomed.weight) zoomed = root;
  byId("reset").disabled = zoomed === root;
  pointAt(zoomed);
  if (!root.weight) return body.replaceChildren();

  const callers = [];
  for (let node = zoomed.parent; node; node = node.parent) callers.push(node);
  // Of a deep stack, the root and the nearest callers are enough to find the way back.
  const above = callers.filter((node, index) => index < MAX_CALLERS || node === root).reverse();
  flameRows = [];
  const flames = element("div", { class: "flames" }, above.map((node, row) => drawFlame(node, row, 0, 1, true)));
  const queue = [[zoomed, above.length, 0]];
  for (let next = 0; next < Math.min(queue.length, MAX_FLAMES); next++) {
    let [node, row, left] = queue[next];
    flames.append(drawFlame(node, row, left, node.weight / zoomed.weight, false));
    const wide = node.children.filter(({ weight }) => weight / zoomed.weight >= MIN_SHARE);
    for (const child of wide.sort((one, other) => other.weight - one.weight)) {
      queue.push([child, row + 1, left]);
      left += child.weight / zoomed.weight;
    }
  }
  flames.style.height = `${flameRows.length * ROW_HEIGHT}px`;
  body.replaceChildren(flames);
}

function drawFlameGraph() {
  const scope = kindsAmong(selection.scope);
  clearSection("flame", scope.some(([kind]) => kind.samples.length));
  // Idle pools would dwarf the threads that matter, unless they are all that was searched for.
  const matches = ({ stack }) => !selection.isInSamples || selection.inStack(stack);
  const hasBusy = scope.some(([kind]) => !kind.isIdle && kind.samples.some(matches));
  if (!hasChosenSamples) byId("samples").value = hasBusy ? "busy" : "all";

  const matched = weigh(scope);
  const { amount, noun, after = "" } = SAMPLES[byId("samples").value];
  const counting = new Set(scope.map(([kind]) => kind).filter((kind) => kind.samples.some((it) => amount(kind, it))));
  const counted = selection.scope.filter((thread) => counting.has(kindOf(thread)));
  const whose = counted.length && selection.scope !== allThreads ? nameThreads(counted) : count(counted.length, "thread");
  allSamples = `the ${count(root.weight, noun)} of ${whose}${counted.length < selection.scope.length ? after : ""}`;
  byId("matched").hidden = !selection.isInSamples || !root.weight;
  byId("matched").replaceChildren(...words(`The search matches ${percent(matched, root.weight)} of ${allSamples}. Functions whose name matches are violet.`));
  drawFlames();
}

if (hasChosenSamples) byId("samples").value = "cpu";
byId("samples").onchange = () => {
  hasChosenSamples = true;
  drawFlameGraph();
};
byId("reset").onclick = () => zoom(root);
