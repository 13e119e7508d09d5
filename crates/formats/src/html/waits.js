// The wait graph: a column of boxes for each cluster, with arrows from waiters to owners.

const MAX_PARTIES = 24;
// In pixels, as in the style sheet.
const [BOX_HEIGHT, BOX_STEP, GUTTER] = [48, 70, 56];

function arrow([from, to, inCycle]) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  if (to === from + 1) {
    path.setAttribute("d", `M${GUTTER + 40},${from * BOX_STEP + BOX_HEIGHT} V${to * BOX_STEP} m-5,-7 l5,7 l5,-7`);
  } else {
    const [start, end] = [from * BOX_STEP + 34, to * BOX_STEP + 14];
    const bend = -Math.min(5 * Math.abs(to - from), 15);
    path.setAttribute("d", `M${GUTTER},${start} C${bend},${start} ${bend},${end} ${GUTTER},${end} m-7,-5 l7,5 l-7,5`);
  }
  if (inCycle) path.classList.add("cycle");
  return path;
}

function drawCluster({ nodes, arrows }) {
  // The end of a chain is where the blame lies.
  const skipped = Math.max(nodes.length - MAX_PARTIES, 0);
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("width", 1);
  svg.setAttribute("height", 1);
  const shifted = arrows.map(([from, to, inCycle]) => [from - skipped, to - skipped, inCycle]);
  svg.append(...shifted.filter(([from, to]) => from >= 0 && to >= 0).map(arrow));
  const party = (node) =>
    element("div", { class: node.in_cycle ? "party cycle" : "party", title: `${node.who}\n${node.detail}` },
      element("b", { class: "clip" }, node.who), element("div", { class: "faint clip" }, node.detail));
  const rest = skipped ? element("p", { class: "faint" }, `and ${skipped} more; the JSON report lists every wait`) : "";
  return element("div", { class: "cluster" }, svg, ...nodes.slice(skipped).map(party), rest);
}

if (data.waits.length) paginate(reveal("waits"), data.waits, 4, drawCluster);
