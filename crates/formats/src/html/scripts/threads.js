// The processes and threads of the recording. A thread is its index.

const processes = data.processes.map(([pid, rank, isHelper, host, name, names]) => ({ pid, rank, isHelper, host, name, names }));
const kinds = data.threads.kinds.map(([name, names, card, lane, own, isIdle, samples, variables]) => ({
  name, names, card, lane, isIdle, variables,
  stack: own?.[0],
  activity: own?.[1],
  samples: samples.map(([stack, node, all, onCpu]) => ({ stack, node, all, onCpu })),
}));

function runningTotals(differences) {
  let total = 0;
  return Uint32Array.from(differences, (difference) => (total += difference));
}

const [processIds, tids] = [data.threads.processes, data.threads.tids].map(runningTotals);
const allThreads = Array.from(tids, (_, thread) => thread);
const processOf = (thread) => processes[processIds[thread]];
const kindOf = (thread) => kinds[data.threads.kind_of[thread]];
const hasSeveralHosts = processes.some((process) => process.host !== processes[0].host);

/** The threads for each value of a field of their kinds. */
function threadsBy(field, threads) {
  const lists = new Map();
  for (const thread of threads) {
    const key = kindOf(thread)[field];
    lists.get(key)?.push(thread) ?? lists.set(key, [thread]);
  }
  return lists;
}

const [cardThreads, laneThreads] = ["card", "lane"].map((field) => threadsBy(field, allThreads));

/** Each kind among the threads, with how many have it. */
function kindsAmong(threads) {
  const amounts = new Map();
  for (const thread of threads) amounts.set(kindOf(thread), (amounts.get(kindOf(thread)) ?? 0) + 1);
  return [...amounts];
}

/** Rank numbers as ascending pairs of first and last. */
function rangesOf(ranks) {
  const ranges = [];
  for (const rank of Uint32Array.from(ranks).sort()) {
    if (rank <= ranges.at(-1)?.[1] + 1) ranges.at(-1)[1] = rank;
    else ranges.push([rank, rank]);
  }
  return ranges;
}

const sizeOf = (ranges) => sum(ranges, ([first, last]) => last - first + 1);

/** The ranks that are in both. */
function intersect(ones, others) {
  const both = [];
  for (let [one, other] = [0, 0]; one < ones.length && other < others.length; ) {
    const range = [Math.max(ones[one][0], others[other][0]), Math.min(ones[one][1], others[other][1])];
    if (range[0] <= range[1]) both.push(range);
    if (ones[one][1] < others[other][1]) one++;
    else other++;
  }
  return both;
}

/** `rank 3`, `ranks 0-2,5`, `512 ranks (1,3,5,…)`. */
function nameRanks(ranges) {
  const MAX_RANGES = 4;
  const list = ranges.slice(0, MAX_RANGES).map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
  if (ranges.length > MAX_RANGES) return `${count(sizeOf(ranges), "rank")} (${list},…)`;
  return `${sizeOf(ranges) === 1 ? "rank" : "ranks"} ${list}`;
}

/** `rank 3 (pid 24438 on n1)`, `gzip (pid 4242)`. */
function nameProcess({ pid, rank, isHelper, host, name: program }) {
  const name = rank === null ? texts[program] || "process" : `${isHelper ? `${texts[program] || "helper"} of ` : ""}rank ${rank}`;
  const place = [pid !== null && `pid ${pid}`, hasSeveralHosts && texts[host] && `on ${texts[host]}`].filter(Boolean);
  return place.length ? `${name} (${place.join(" ")})` : name;
}

const threadNumber = (thread) => tids[thread] || `#${thread + 1}`;

/** Threads that a search has picked: `rank 4 (pid 18), thread 18 (main)`, `6 threads in ranks 4-5`. */
function nameThreads(threads) {
  const owners = [...new Set(threads.map(processOf))];
  const name = texts[kindOf(threads[0]).name];
  const which = threads.length > 1 ? count(threads.length, "thread") : `thread ${threadNumber(threads[0])}${name && ` (${name})`}`;
  if (processes.length === 1) return which;
  if (owners.length === 1) return `${nameProcess(owners[0])}, ${which}`;
  const areRanks = owners.every(({ rank, isHelper }) => rank !== null && !isHelper);
  return `${which} in ${areRanks ? nameRanks(rangesOf(owners.map(({ rank }) => rank))) : count(owners.length, "process")}`;
}

/** What to search for to find this thread. */
function queryFor(thread) {
  const { rank, pid, host } = processOf(thread);
  const place = rank !== null ? `rank ${rank} ` : hasSeveralHosts && texts[host] && pid !== null ? `host ${texts[host]} ` : "";
  return `${place}thread ${threadNumber(thread)}`;
}
