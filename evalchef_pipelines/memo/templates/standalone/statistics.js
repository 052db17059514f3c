// The 95% intervals of `evalchef_pipelines.stats`, without sampling weights. A test holds the two equal.

const NORMAL_LIMIT = 1.959963984540054;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;

function groupBy(values, keyOf) {
  const groups = new Map();
  values.forEach((value, index) => {
    const key = keyOf(value, index);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(value);
  });
  return groups;
}

// How far `holds` stays true on the way from `inside` to `outside`.
function edge(holds, inside, outside) {
  if (holds(outside)) return outside;
  for (let step = 0; step < 50; step++) {
    const middle = (inside + outside) / 2;
    if (holds(middle)) inside = middle;
    else outside = middle;
  }
  return inside;
}

// Student's quantile. With t = sqrt(df) tan(a), the density of a is proportional to cos(a)^(df - 1).
function criticalValue(df) {
  if (df === Infinity) return NORMAL_LIMIT;
  const area = (end, steps) => {
    let total = 0;
    for (let step = 0; step <= steps; step++) {
      const weight = step === 0 || step === steps ? 1 : 2 + 2 * (step % 2);
      total += weight * Math.cos((end * step) / steps) ** (df - 1);
    }
    return (total * end) / steps / 3;
  };
  const widest = Math.min(Math.PI / 2, 12 / Math.sqrt(df));
  const wanted = 0.95 * area(widest, 4000);
  return Math.sqrt(df) * Math.tan(edge((angle) => area(angle, 400) <= wanted, 0, widest));
}

// `n` is how many independent rows these are worth, when those of one cluster are alike.
function summarise(values, clusters) {
  const centre = mean(values), rows = values.length;
  const variance = mean(values.map((value) => (value - centre) ** 2));
  const groups = [...groupBy(values, (_, index) => clusters[index]).values()];
  const ifAlike = sum(groups.map((group) => group.length ** 2)) / rows;
  let effect = 1, df = Infinity;
  if (groups.length < rows) {
    df = Math.max(1, groups.length - 1);
    const squares = sum(groups.map((group) => (sum(group) - group.length * centre) ** 2));
    const isUnknown = groups.length === 1 || variance <= 1e-18;
    effect = isUnknown ? ifAlike : Math.max(1, ((groups.length / df) * squares) / rows / variance);
  }
  return { mean: centre, variance, n: rows / effect, df, groups, ifAlike };
}

// One arm's failures may miss its long clusters by chance, so the correlation within them also bounds `n`.
function summariseArm(values, clusters) {
  const summary = summarise(values, clusters);
  if (summary.df === Infinity || values.every((value) => value === values[0])) return summary;
  const squares = summary.groups.map((group) => {
    const centre = mean(group);
    return sum(group.map((value) => (value - centre) ** 2));
  });
  const correlation = Math.max(0, 1 - sum(squares) / (values.length - summary.groups.length) / summary.variance);
  return { ...summary, n: Math.min(summary.n, values.length / (correlation * summary.ifAlike + 1 - correlation)) };
}

function bounded(estimate, centre, reach, floor) {
  const low = Math.max(floor, Math.min(centre - reach, estimate));
  return { estimate, low, high: Math.min(1, Math.max(centre + reach, estimate)) };
}

// Scores are padded with the two most extreme values possible, in case the sample missed a rare large change.
function padded({ mean, variance, n, df }, floor) {
  const centre = (n * mean + floor + 1) / (n + 2);
  const squares = n * (variance + (mean - centre) ** 2) + (floor - centre) ** 2 + (1 - centre) ** 2;
  return { centre, variance: squares / (n + 1) / (n + 2), df: Math.min(n + 1, df) };
}

function tango(changes, { n, df, mean: estimate }) {
  const [lost, gained] = [-1, 1].map((sign) => (n * changes.filter((change) => change === sign).length) / changes.length);
  const limit = criticalValue(df);
  const isPlausible = (difference) => {
    const excess = Math.abs(gained - lost - n * difference) - 0.5;
    const linear = -(lost + gained) + (2 * n - gained + lost) * difference;
    const spread = difference * (1 - difference);
    const lossShare = (Math.sqrt(Math.max(linear ** 2 + 8 * n * lost * spread, 0)) - linear) / (4 * n);
    return excess <= 0 || excess ** 2 <= limit ** 2 * n * (2 * lossShare + spread);
  };
  return { estimate, low: edge(isPlausible, estimate, -1), high: edge(isPlausible, estimate, 1) };
}

function pairedDifference(changes, clusters, isBinary) {
  const summary = summarise(changes, clusters);
  if (isBinary) return tango(changes, summary);
  const { centre, variance, df } = padded(summary, -1);
  return bounded(summary.mean, centre, criticalValue(df) * Math.sqrt(variance) + 0.5 / summary.n, -1);
}

function wilson({ mean: rate, n }, limit) {
  const pull = limit ** 2 / n;
  const reach = Math.sqrt(Math.max(pull * rate * (1 - rate), 0) + pull ** 2 / 4) / (1 + pull);
  return bounded(rate, (rate + pull / 2) / (1 + pull), reach, 0);
}

// Newcombe's interval for verdicts, and Welch's for scores, from each arm's `summariseArm`.
function unpairedDifference(before, after, isBinary) {
  const estimate = after.mean - before.mean;
  if (isBinary) {
    const limit = criticalValue(Math.min(before.df, after.df));
    const first = wilson(before, limit), second = wilson(after, limit);
    const down = Math.hypot(second.estimate - second.low, first.high - first.estimate);
    const up = Math.hypot(second.high - second.estimate, first.estimate - first.low);
    return { estimate, low: estimate - down, high: estimate + up };
  }
  const first = padded(before, 0), second = padded(after, 0), variance = first.variance + second.variance;
  const df = variance ** 2 / (first.variance ** 2 / first.df + second.variance ** 2 / second.df);
  return bounded(estimate, second.centre - first.centre, criticalValue(df) * Math.sqrt(variance), -1);
}

const decide = ({ low, high }, margin) => (low > -margin ? "PASS" : high < 0 ? "FAIL" : "BLIND");
