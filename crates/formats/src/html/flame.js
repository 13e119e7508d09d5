// The flame graph. Only frames wide enough to see are drawn, so its cost does not grow with the job.

const [ROW_HEIGHT, MIN_SHARE, MAX_FLAMES] = [19, 0.002, 4000];
const HUES = { python: 205, kernel: 275, signal: 0 };

const samples = document.getElementById("samples");
const functions = data.flame.functions;
const calls = data.flame.nodes.map(([parent, name, counts]) => ({ parent, name, counts, children: [] }));
for (const call of calls.slice(1)) calls[call.parent].children.push(call);
const [root] = calls;
let zoomed = root;

const weight = (call) => call.counts[samples.value];
const percent = (count) => `${((100 * count) / weight(root)).toFixed(1)}%`;

function colour({ name, kind }) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 997;
  return kind ? `hsl(${(HUES[kind] ?? 18) + (hash % 30)} 85% ${70 + (hash % 11)}%)` : "hsl(215 12% 80%)";
}

/** The samples that have a matching frame, each counted once. */
function matchedSamples(matching) {
  let total = 0;
  for (const pending = root.children.slice(); pending.length; ) {
    const call = pending.pop();
    if (matching[call.name]) total += weight(call);
    else for (const child of call.children) pending.push(child);
  }
  return total;
}

function drawFlame() {
  const body = reveal("flame");
  const text = query();
  const matching = functions.map(({ name, whole }) => text !== "" && `${name}\n${whole}`.toLowerCase().includes(text));
  const matched = matchedSamples(matching);
  document.getElementById("matched").textContent = matched ? `The search matches ${percent(matched)}.` : "";
  if (!weight(root)) return body.replaceChildren("No samples.");
  if (!weight(zoomed)) zoomed = root;

  const flames = element("div", { class: "flames" });
  const draw = (call, row, left, width, kind) => {
    const about = functions[call.name];
    const button = element("button", {
      class: `clip ${matching[call.name] ? "match" : kind}`,
      style: `top: ${row * ROW_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%; background: ${colour(about)}`,
      title: `${about.whole}\n${weight(call)} samples, ${percent(weight(call))}`,
    }, width > 0.015 ? about.name : "");
    button.onclick = () => {
      zoomed = call;
      drawFlame();
    };
    flames.append(button);
    flames.style.height = `${(row + 1) * ROW_HEIGHT}px`;
  };

  const callers = [];
  for (let call = zoomed; call !== root; ) callers.push((call = calls[call.parent]));
  // Of a deep stack, the root and the nearest callers are enough to find the way back.
  const above = callers.filter((call, index) => index < 40 || call === root).reverse();
  above.forEach((call, row) => draw(call, row, 0, 1, "above"));

  const queue = [[zoomed, above.length, 0]];
  for (let next = 0; next < Math.min(queue.length, MAX_FLAMES); next++) {
    let [call, row, left] = queue[next];
    draw(call, row, left, weight(call) / weight(zoomed), "");
    for (const child of call.children.sort((one, other) => weight(other) - weight(one))) {
      const width = weight(child) / weight(zoomed);
      if (width < MIN_SHARE) break;
      queue.push([child, row + 1, left]);
      left += width;
    }
  }
  body.replaceChildren(flames);
}

// Idle pools would dwarf the threads that matter.
samples.value = root.counts[1] ? 1 : 0;
samples.addEventListener("change", drawFlame);
search.addEventListener("input", drawFlame);
drawFlame();
