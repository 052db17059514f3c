// Reads the form and shows the result. Whatever the user gave is only ever put in text nodes.

const MOST_CASES = 200;
const MOST_ARMS = 100;
const form = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
let table = null;

function element(tag, content = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of [content].flat()) node.append(child);
  return node;
}

const count = (number) => number.toLocaleString("en");
const points = (share) => `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}`;
const shortened = (text, most = 160) => (text.length > most ? `${text.slice(0, most)}…` : text);
const tableRow = (cells, tag = "td") => element("tr", cells.map((cell) => element(tag, cell, { dir: "auto" })));
const tableOf = (heads, rows) => element("table", [tableRow(heads, "th"), ...rows.map((row) => tableRow(row))]);
const chosenRoles = () => [...form.columns.querySelectorAll("select")].map((menu) => menu.value);

function showColumns() {
  const guessed = guessRoles(table.names);
  const rows = table.names.map((name, index) => {
    const choices = Object.entries(ROLES).map(([role, [label]]) => new Option(label, role));
    const menu = element("select", [new Option("Not used", ""), ...choices], { ariaLabel: `What ${name} holds` });
    menu.value = guessed[index];
    return [name, shortened(table.rows[0].cells[index] ?? "", 60), menu];
  });
  form.columns.replaceChildren(tableOf(["Column", "First row", "Holds"], rows));
  showArms();
}

function showArms() {
  const arms = armsOf(table, chosenRoles());
  form.versions.hidden = !arms.length;
  SIDES.forEach((side, place) => {
    const kept = form[side].value;
    form[side].replaceChildren(...arms.slice(0, MOST_ARMS).map((arm) => new Option(arm, arm)));
    form[side].value = arms.includes(kept) ? kept : arms[place] ?? arms[0];
  });
}

function sentences(found, margin) {
  const limit = `${+(100 * margin).toFixed(2)} points`;
  if (found.decision === "PASS") return ["The candidate is not worse by more than you accept", `A loss of ${limit} or more is ruled out.`];
  if (found.decision === "FAIL") return ["The candidate is worse", "The loss is beyond luck, and may be more than you accept."];
  return ["These results cannot tell", {
    no_scores: "One version has no score to compare. Check what each column holds.",
    too_close: `Neither a loss of ${limit} nor no change is ruled out. Add more cases.`,
    missing_rows: "The results that are missing could change the decision. Fill them in.",
    few_requests: `Only ${found.requests} different questions were asked, and a PASS needs ${LEAST_REQUESTS}. Add more.`,
  }[found.doubt]];
}

function figures({ interval, rates, sizes, isPaired, isBinary, missing, hasRepeats, cases }, names) {
  const [before, after] = rates.map((rate) => `${(100 * rate).toFixed(1)}%`);
  const kind = isBinary ? "Pass rate" : "Mean score, as a share of the range";
  const pairs = count(sizes[0]) + (hasRepeats ? `, from ${count(cases.length)} cases` : "");
  const lines = [
    ["Change", `${points(interval.estimate)} points (95% interval: ${points(interval.low)} to ${points(interval.high)})`],
    [kind, [`${before} (`, element("bdi", names[0]), `) → ${after} (`, element("bdi", names[1]), ")"]],
    isPaired ? ["Pairs", pairs] : ["Answers", `${count(sizes[0])} and ${count(sizes[1])}, unpaired: too few share a case id`],
    ...(missing ? [["Missing results", count(missing)]] : []),
  ];
  return element("dl", lines.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
}

function groups({ cases, hasRepeats, isBinary }) {
  const every = hasRepeats ? " in every run" : "", sizes = groupBy(cases, (one) => one.group);
  const names = { worse: `Worse${every}`, better: `Better${every}`, passing: `${isBinary ? "Passed" : "Highest score"} in both${every}` };
  names.failing = `${isBinary ? "Failed" : "Lowest score"} in both${every}`;
  if (!isBinary) names.same = `Another score, the same in both${every}`;
  if (hasRepeats) names.unstable = "Unstable: the runs differ";
  const note = hasRepeats
    ? `If the versions were the same, about ${sum(cases.map((one) => one.chance)).toFixed(1)} cases would be worse in every run by chance.`
    : "Each case was run once, so a change in one case may be noise. Repeat the runs to tell stable cases from unstable ones.";
  const rows = Object.entries(names).map(([group, name]) => [name, count(sizes.get(group)?.length ?? 0)]);
  const changed = ["worse", "better", "unstable"].flatMap((group) => sizes.get(group) ?? []);
  const results = (runs) => shortened(runs.map((run) => run.text.trim() || "(empty)").join(" · "));
  const listed = changed.slice(0, MOST_CASES).map(({ item, group, before, after }) => {
    return [[item, element("small", shortened(before[0].input))], group, results(before), results(after)];
  });
  const heading = changed.length > MOST_CASES ? `The first ${MOST_CASES} of ${count(changed.length)} changed cases` : "Changed cases";
  return [
    element("section", [element("h2", "Groups of cases"), tableOf(["Group", "Cases"], rows), element("p", note)], { id: "groups" }),
    ...(listed.length ? [element("section", [element("h2", heading), tableOf(["Case", "Change", "Baseline", "Candidate"], listed)], { id: "cases" })] : []),
  ];
}

function showResult() {
  const roles = chosenRoles(), margin = form.margin.valueAsNumber / 100;
  const arms = SIDES.map((side) => form[side].value);
  const found = compare(readSides(table, roles, arms, [form.lowest.valueAsNumber, form.highest.valueAsNumber]), margin);
  const names = roles.includes("arm") ? arms : SIDES.map((side) => table.names.filter((_, index) => roles[index] === side).join(", "));
  const [headline, reason] = sentences(found, margin);
  const parts = [element("strong", found.decision), element("h2", headline), element("p", reason)];
  const decision = element("section", [...parts, ...(found.interval ? [figures(found, names)] : [])], { id: "decision", className: found.decision });
  Object.assign(decision.dataset, found.interval);
  form.result.append(decision, ...(found.cases?.length ? groups(found) : []));
}

// Runs `prepare`, then compares. No earlier result stays beside an error.
function update(prepare = () => {}) {
  form.result.replaceChildren();
  form.problem.textContent = "";
  try {
    prepare();
    if (table) showResult();
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    form.problem.textContent = error.message;
  }
  form.settings.hidden = !table;
}

function load(text, refusal) {
  table = null;
  update(() => {
    if (refusal) throw new InputError(refusal);
    if (!text.trim()) return;
    table = readTable(text);
    showColumns();
  });
}

function loadFile(file) {
  form.cells.value = "";
  if (file.size > MOST_CHARACTERS) return load("", "This file is over 50 MB. Use evalchef compare, which takes 1 GB.");
  const reader = new FileReader();
  const refusal = `${file.name} cannot be read as text. Save it as "CSV UTF-8", or copy its cells and paste them.`;
  reader.onloadend = () => load(reader.result, (reader.error || reader.result.includes("\ufffd")) && refusal);
  reader.readAsText(file);
}

form.cells.oninput = () => load(form.cells.value);
form.file.onchange = () => form.file.files.length && loadFile(form.file.files[0]);
form.settings.onchange = (event) => update(() => form.columns.contains(event.target) && showArms());
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  form.file.files = event.dataTransfer.files;
  loadFile(event.dataTransfer.files[0]);
};
