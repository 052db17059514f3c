// What `evalchef compare` does with scores taken at face value: pairs the rows, measures them and decides.

const LEAST_REQUESTS = {{ least_requests }};

const isScored = (row) => row.score !== null;
const byItem = (rows) => groupBy(rows.filter((row) => row.item !== null), (row) => row.item);

// Rows that share a conversation, or an item that was answered more than once, get one `cluster`.
function markClusters(rows, hasRepeats) {
  const parents = [...rows.keys()];
  const root = (index) => {
    while (parents[index] !== index) index = parents[index] = parents[parents[index]];
    return index;
  };
  for (const name of hasRepeats ? ["conversation", "item"] : ["conversation"]) {
    for (const [value, indexes] of groupBy([...rows.keys()], (index) => rows[index][name])) {
      if (value !== null) indexes.forEach((index) => (parents[root(index)] = root(indexes[0])));
    }
  }
  rows.forEach((row, index) => (row.cluster = root(index)));
}

// Two lists that line up, or null if under half of the items are shared. A missing partner has no score.
function paired(sides, items) {
  const shares = sides.map((rows, side) => {
    const shared = [...items[side]].filter(([item]) => items[1 - side].has(item));
    const distinct = items[side].size + rows.filter((row) => row.item === null).length;
    return Math.min(sum(shared.map(([, runs]) => runs.length)) / rows.length, shared.length / distinct);
  });
  if (!shares.some((share) => share >= 0.5)) return null;
  const pairs = [];
  for (const [item, first] of items[0]) {
    const second = items[1].get(item);
    const turns = second ? Math.max(first.length, second.length) : 0;
    for (let turn = 0; turn < turns; turn++) pairs.push([first[turn % first.length], second[turn % second.length]]);
  }
  for (const side of [0, 1]) {
    for (const row of sides[side].filter((row) => !items[1 - side].has(row.item))) {
      pairs.push([0, 1].map((own) => (own === side ? row : { ...row, score: null })));
    }
  }
  return [0, 1].map((side) => pairs.map((pair) => pair[side]));
}

function difference([before, after], isPaired, isBinary) {
  const clusters = (rows) => rows.map((row) => row.cluster);
  if (isPaired) return pairedDifference(before.map((row, index) => after[index].score - row.score), clusters(before), isBinary);
  const [first, second] = [before, after].map((rows) => summariseArm(rows.map((row) => row.score), clusters(rows)));
  return unpairedDifference(first, second, isBinary);
}

// The different questions of the arm that has fewest, where questions repeat.
function distinctRequests(scored) {
  const counts = scored.map((rows) => new Set(rows.map((row, index) => row.request || index)).size);
  return Math.min(...counts.filter((count, side) => count < scored[side].length));
}

// Each shared item's group. It is `worse` only if every candidate run is below every baseline run.
function cases(items) {
  const found = [];
  for (const [item, runs] of items[0]) {
    const [before, after] = [runs, items[1].get(item) ?? []].map((rows) => rows.filter(isScored));
    if (!before.length || !after.length) continue;
    const [first, second] = [before, after].map((rows) => rows.map((row) => row.score).sort((a, b) => a - b));
    const isSteady = first[0] === second.at(-1) && second[0] === first.at(-1);
    const steady = first[0] === 1 ? "passing" : first[0] === 0 ? "failing" : "same";
    const group = second.at(-1) < first[0] ? "worse" : second[0] > first.at(-1) ? "better" : isSteady ? steady : "unstable";
    // Were the versions the same, this is the chance that all the highest runs fall to the baseline.
    const all = [...first, ...second].sort((a, b) => a - b), canSplit = all[second.length - 1] < all[second.length];
    const chance = canSplit ? first.reduce((odds, _, run) => (odds * (run + 1)) / (second.length + run + 1), 1) : 0;
    found.push({ item, before, after, group, chance });
  }
  return found;
}

function compare(given, margin) {
  if (!(margin > 0 && margin < 1)) throw new InputError("The margin is the loss that you accept: above 0 and below 100 points.");
  const items = given.map(byItem);
  const hasRepeats = items.some((own) => [...own.values()].some((runs) => runs.length > 1));
  markClusters(given.flat(), hasRepeats);
  const pairs = paired(given, items), isPaired = pairs !== null, sides = pairs ?? given;
  const scored = sides.map((rows) => rows.filter((row, index) => (isPaired ? sides.every((side) => isScored(side[index])) : isScored(row))));
  if (scored.some((rows) => !rows.length)) return { decision: "BLIND", doubt: "no_scores" };

  const isBinary = scored.every((rows) => rows.every((row) => row.score === 0 || row.score === 1));
  const interval = difference(scored, isPaired, isBinary), onScored = decide(interval, margin);
  const missing = sum(sides.map((rows) => rows.filter((row) => !isScored(row)).length));
  const missingShare = Math.max(...sides.map((rows, side) => 1 - scored[side].length / rows.length));
  const requests = distinctRequests(scored);
  let doubt = onScored === "BLIND" ? "too_close" : null;
  if (!doubt && missingShare >= margin / 4) {
    const against = onScored === "PASS" ? [1, 0] : [0, 1];
    const filled = sides.map((rows, side) => rows.map((row) => ({ ...row, score: row.score ?? against[side] })));
    if (decide(difference(filled, isPaired, isBinary), margin) !== onScored) doubt = "missing_rows";
  }
  if (!doubt && onScored === "PASS" && requests < LEAST_REQUESTS) doubt = "few_requests";
  const rates = scored.map((rows) => mean(rows.map((row) => row.score)));
  const figures = { interval, rates, missing, requests, sizes: scored.map((rows) => rows.length) };
  return { decision: doubt ? "BLIND" : onScored, doubt, isPaired, isBinary, hasRepeats, ...figures, cases: isPaired ? cases(items) : [] };
}
