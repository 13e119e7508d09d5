// Each thread's states over time. Times are in hundredths of the recording.

const STATES = {
  progressing: "works, or its waits end",
  blocked: "asleep until something else acts",
  spinning: "uses a CPU to wait, or as a helper",
  polling: "wakes on a timer and waits again",
  idle: "awaits work, input or its own timer",
  stopped: "by a signal or a debugger",
  unknown: "the samples do not tell",
  blank: "not sampled",
};

function timeAt(step) {
  const seconds = (data.timeline.seconds * step) / 100;
  const [unit, size] = [["h", 3600], ["min", 60], ["s", 1]].find(([, size]) => data.timeline.seconds >= 3 * size) ?? ["s", 1];
  return `${Number((seconds / size).toPrecision(seconds / size >= 10 ? 3 : 2))} ${unit}`;
}

function drawLane({ who, card, changes, end }, threads) {
  const span = ([from, state], index) => {
    const to = changes[index + 1]?.[0] ?? end;
    return element("div", { class: state, style: `left: ${from}%; width: ${to - from}%`, title: `${state}, ${timeAt(from)} to ${timeAt(to)}` },
      to - from >= 16 && state);
  };
  const [since, last] = changes.at(-1);
  const { activity, state } = narrowCard(card, threads);
  // The card describes the judged window as a whole, in which a thread that has since come to a stop still worked.
  const summary = changes.length > 1 && last !== state ? `${last} from ${timeAt(since)} on` : activity;
  return element("div", { class: "lane" },
    element("div", {}, stackLink([card], who), " ", element("span", { class: "faint" }, words(summary))),
    element("div", { class: "track" }, changes.map(span)));
}

function drawTimeline() {
  const kept = selection.query ? threadsBy("lane", selection.threads) : laneThreads;
  const all = data.timeline?.rows ?? [];
  const lanes = all.map((_, index) => index).filter((index) => kept.has(index));
  const body = clearSection("timeline", lanes.length);
  if (!lanes.length) return;
  const states = new Set(lanes.flatMap((index) => all[index].changes.map(([, state]) => state)));
  if (lanes.some((index) => all[index].changes[0][0] > 0 || all[index].end < 100)) states.add("blank");
  explain(byId("timeline").querySelector(".key"), STATES, (state) => states.has(state));
  byId("timeline").querySelector(".axis").replaceChildren(...[0, 25, 50, 75, 100].map((step) => element("span", {}, timeAt(step))));
  const draw = (index) => {
    const threads = kept.get(index);
    return drawLane(threads.length < laneThreads.get(index).length ? { ...all[index], who: nameThreads(threads) } : all[index], threads);
  };
  const label = (minor) => `Show ${count(sum(minor, (index) => kept.get(index).length), "idle or helper thread")}`;
  paginateMajor(body, lanes, (index) => isMinorCard(all[index].card), 16, draw, label);
}
