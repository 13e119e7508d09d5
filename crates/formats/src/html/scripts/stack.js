// One stack, as lines on the page and as text to copy.

const [VARIES, IS_FOCUS, NOT_IN_ALL] = [1, 2, 4];
const PARTING_NOTE = "… inner frames, which are not the same in all";
const UNPLACED_NOTE = "Python frames, whose place among the native ones is not known:";
const MARKS = {
  ">": "look here first",
  bold: "your own code",
  varies: "not always there, and shown from one sample of one thread",
  "not in all": "from one sample of one thread, and some of the others were never there",
  "×3": "the same frame 3 times, as in a recursion",
  "…": "folded frames, which a click opens",
  guess: "found without an unwind table, so it and its callers may be wrong",
  inferred: "it ended in a tail call, and left no frame",
  inlined: "compiled into its caller",
  "+0x…": "no symbol: the function’s offset in its library",
};
const usedMarks = new Set();

/** Innermost first, with what to show of each. */
function callsOf(line, isWhole) {
  const calls = [];
  for (; line; line = lines[line][0]) {
    const [, id, times, flags, place, fold] = lines[line];
    const frame = frames[id];
    const spread = flags & NOT_IN_ALL ? "not in all" : flags & VARIES && "varies";
    const marks = [times > 1 && `×${times}`, isWhole && frame.kind === "inline" && "inlined", frame.doubt, spread];
    calls.push({
      id, frame, fold,
      isFocus: Boolean(flags & IS_FOCUS),
      varies: Boolean(spread),
      name: isWhole ? texts[frame.whole] : frame.name,
      place: texts[isWhole ? frame.source : place],
      module: isWhole ? texts[frame.module].split("/").pop() : "",
      marks: marks.filter(Boolean),
    });
  }
  return calls;
}

const partsOf = (stack, isWhole) => stacks[stack][isWhole ? "whole" : "brief"].map((line) => callsOf(line, isWhole));
const partingNote = (stack, isWhole) => !isWhole && stacks[stack].parts_further_in && PARTING_NOTE;
const endNote = (stack) => stacks[stack].end && `No more frames: ${stacks[stack].end}.`;

function drawCall({ id, frame, isFocus, varies, name, place, module, marks }) {
  const symbols = [isFocus && ">", frame.is_own && "bold", /\+0x[0-9a-f]+$/.test(name) && "+0x…"];
  for (const mark of [...symbols, ...marks]) if (mark) usedMarks.add(mark.startsWith("×") ? "×3" : mark);
  const tip = [frame.whole, frame.source, frame.module].map((text) => texts[text]).filter(Boolean).join("\n");
  const isMatch = selection.inFrames[id];
  const isPlaceMatch = isMatch && selection.has(place) && !selection.has(name);
  const marked = (text, isMarked) => (isMarked ? element("mark", {}, words(text)) : words(text));
  const kinds = ["line", isFocus && "focus", frame.is_own && "own", varies && "varies", marks.includes("guess") && "guess"];
  return element("div", { class: kinds, title: tip },
    element("span", { class: "name" }, marked(name, isMatch && !isPlaceMatch)),
    element("span", { class: "place" }, marked(place, isPlaceMatch)),
    module !== "" && element("span", { class: "module" }, words(module)),
    marks.length > 0 && element("span", { class: "marks" }, marks.join(", ")));
}

function drawCalls(calls) {
  const runs = [];
  for (const call of calls) {
    if (call.fold !== null && runs.at(-1)?.[0].fold === call.fold) runs.at(-1).push(call);
    else runs.push([call]);
  }
  const drawRun = (run) => {
    if (run[0].fold === null) return drawCall(run[0]);
    const unfolded = () => paginate(element("div", {}), run, 200, drawCall);
    if (run.some(({ id }) => selection.inFrames[id])) return unfolded();
    usedMarks.add("…");
    const varies = run.some((call) => call.varies) && element("span", { class: "marks" }, "varies");
    return button({ class: "line" }, [element("span", {}, words(texts[run[0].fold])), varies], ({ currentTarget }) =>
      currentTarget.replaceWith(unfolded()));
  };
  return paginate(element("div", { class: "calls" }), runs, 200, drawRun);
}

function drawStack(stack, isWhole) {
  const [native, unplaced] = partsOf(stack, isWhole);
  return [
    partingNote(stack, isWhole) && element("div", { class: "line faint" }, PARTING_NOTE),
    drawCalls(native),
    stacks[stack].end && element("p", { class: "end" }, endNote(stack)),
    unplaced.length > 0 && [element("p", { class: "faint" }, UNPLACED_NOTE), drawCalls(unplaced)],
  ];
}

/** Folded frames are spelled out, since text cannot be clicked. */
function stackText(stack, isWhole) {
  const [native, unplaced] = partsOf(stack, isWhole);
  const width = native.concat(unplaced).reduce((most, { name }) => Math.max(most, Math.min(name.length, 48)), 0);
  const text = ({ isFocus, name, place, module, marks }) =>
    `${isFocus ? "  > " : "    "}${[name.padEnd(width), place, module, ...marks].filter(Boolean).join("  ")}`.trimEnd();
  const parting = partingNote(stack, isWhole);
  const used = new Set(native.flatMap(({ marks }) => marks));
  const key = ["varies", "not in all", "guess", "inferred"].filter((mark) => used.has(mark)).map((mark) => `(${mark}: ${MARKS[mark]})`);
  const all = [parting && `    ${parting}`, native.map(text), endNote(stack), unplaced.length && UNPLACED_NOTE, unplaced.map(text), key];
  return all.flat().filter(Boolean).join("\n");
}
