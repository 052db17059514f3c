// From pasted text to each version's rows.

class InputError extends Error {}

const MOST_CHARACTERS = 50_000_000;
const MOST_COLUMNS = 200;
const WORDS = {{ words | tojson }};

// What a column can be: its name in the menu, and the headings that suggest it, the likeliest first.
const ROLES = {
  item: ["Case id", /^item$/, /^(item|case|question|task|test)id$|^(id|case)$/],
  arm: ["Version", /^arm$/, /^(version|variant|system|model)$/],
  score: ["Score", /^score$/, /^(correct|pass|passed|verdict|result|grade|reward)$/],
  output: ["Answer", /^output$/, /^(answer|response|prediction)$/],
  reference: ["Key", /^reference$/, /^(key|answerkey|expected|gold|correctanswer)$/],
  input: ["Question", /^input$/, /^(question|prompt|query)$/],
  context: ["Context", /^context$/],
  conversation: ["Conversation", /^conversation$/],
  baseline: ["Baseline's result"],
  candidate: ["Candidate's result"],
};
const SIDES = ["baseline", "candidate"];
const SIDE_NAMES = { baseline: /^(baseline|old|before|control|current)/, candidate: /^(candidate|new|after|treatment)/ };

const plain = (text) => text.normalize("NFKC").trim().toLowerCase();
const nameKey = (name) => plain(name).replace(/[\s_-]+/g, "");
const asId = (text) => text.trim().normalize("NFC") || null;
const asAnswer = (text) => text.normalize("NFKC").replace(/^[ \t\r\n."']+|(?<![ \t\r\n."'])[ \t\r\n."']+$/g, "").toLowerCase();

// A row's `number` is the one that a spreadsheet shows.
function readTable(text) {
  if (text.length > MOST_CHARACTERS) throw new InputError("This is over 50 MB. Use evalchef compare, which takes 1 GB.");
  if (text.includes("\0")) throw new InputError("This is no text. Save it as CSV, or copy its cells and paste them.");
  const heading = text.match(/[^\r\n]+/)[0].replace(/"[^"]*"/g, "");
  const mark = heading.includes("\t") ? "\t" : heading.split(";").length > heading.split(",").length ? ";" : ",";
  const cell = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${mark}\\r\\n]*))(${mark}|\\r\\n?|\\n|$)`, "y");
  const rows = [];
  for (let cells = [], number = 1, end = mark; end; ) {
    const found = cell.exec(text);
    cells.push(found[1]?.replaceAll('""', '"') ?? found[2]);
    end = found[3];
    if (end === mark) continue;
    if (cells.some((one) => one.trim())) rows.push({ number, cells });
    [cells, number] = [[], number + 1];
  }
  const names = rows.shift()?.cells ?? [];
  if (names.length < 2 || !rows.length) throw new InputError("Give a row of headings, and rows of at least two cells.");
  if (names.length > MOST_COLUMNS) throw new InputError(`There are over ${MOST_COLUMNS} columns. Copy only those that you need.`);
  if (names.slice(-2).every((name) => /^[01]$/.test(name.trim()) || [...WORDS.passes, ...WORDS.fails].includes(plain(name)))) {
    throw new InputError("The first row holds results. Put a row of headings above it.");
  }
  const wide = rows.find((row) => row.cells.slice(names.length).some((one) => one.trim()));
  if (wide) throw new InputError(`Row ${wide.number} has more cells than there are headings. Put quotes around a cell that has a separator.`);
  return { names, rows };
}

// A role for each column, or "". With no column of versions, each version has columns of its own.
function guessRoles(names) {
  const keys = names.map(nameKey), roles = names.map(() => "");
  for (const [role, [, ...patterns]] of Object.entries(ROLES)) {
    const found = patterns.map((pattern) => keys.findIndex((key) => pattern.test(key))).find((index) => index >= 0);
    if (found !== undefined) roles[found] = role;
  }
  if (roles.includes("arm")) return roles;
  const free = [...keys.keys()].filter((index) => !roles[index]);
  for (const index of free) roles[index] = SIDES.find((side) => SIDE_NAMES[side].test(keys[index])) ?? "";
  const stems = [...groupBy(free, (index) => (free.length > 2 ? keys[index].replace(/(run)?\d+$/, "") : index)).values()];
  if (stems.length === 2 && free.every((index) => !roles[index])) {
    stems.forEach((indexes, side) => indexes.forEach((index) => (roles[index] = SIDES[side])));
  }
  return roles;
}

function armsOf(table, roles) {
  const column = roles.indexOf("arm");
  const arms = column < 0 ? [] : [...new Set(table.rows.map((row) => asId(row.cells[column] ?? "")))].filter(Boolean);
  const rank = (arm) => SIDE_NAMES.candidate.test(nameKey(arm)) - SIDE_NAMES.baseline.test(nameKey(arm));
  return arms.sort((first, second) => rank(first) - rank(second));
}

function readScore(text, [lowest, highest], where) {
  const cell = plain(text), word = cell.replace(/\.$/, "");
  if (WORDS.empty.includes(cell)) return null;
  let value = WORDS.passes.includes(word) ? 1 : WORDS.fails.includes(word) ? 0 : null;
  if (value === null) {
    const found = cell.replace("−", "-").match(/^([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?) ?(%?)$/);
    if (!found) throw new InputError(`${where()} is not a score. Write a number, or pass or fail. For answers, mark the column with the key.`);
    if (/^[1-9]\d{0,2},\d{3}$/.test(cell)) throw new InputError(`${where()} could be two numbers. Write it with a decimal point, or no separator.`);
    value = Number(found[1].replace(",", ".")) / (found[2] ? 100 : 1);
  }
  if (value < lowest || value > highest) throw new InputError(`${where()} is outside ${lowest} to ${highest}. Set the lowest and highest score possible.`);
  return (value - lowest) / (highest - lowest);
}

// The columns that hold each version's results, and whether those are answers to check against a key.
function resultColumns(roles) {
  const columnsOf = (role) => [...roles.keys()].filter((index) => roles[index] === role);
  const twice = Object.keys(ROLES).find((role) => !SIDES.includes(role) && columnsOf(role).length > 1);
  if (twice) throw new InputError(`Two columns are marked "${ROLES[twice][0]}". Keep one.`);
  const hasKey = roles.includes("reference");
  if (!roles.includes("arm")) {
    if (SIDES.every((side) => roles.includes(side))) return { columns: SIDES.map(columnsOf), hasKey };
    throw new InputError("Mark the column that names the version, or the columns with the baseline's and the candidate's results.");
  }
  if (roles.includes("score")) return { columns: SIDES.map(() => columnsOf("score")), hasKey: false };
  if (hasKey && roles.includes("output")) return { columns: SIDES.map(() => columnsOf("output")), hasKey };
  throw new InputError("Mark the column of scores, or those of the answers and the key.");
}

// Each version's rows. A row has `score` from 0 to 1, or null; one whose key is empty is left out.
function readSides(table, roles, arms, range) {
  const { columns, hasKey } = resultColumns(roles), isWide = !roles.includes("arm");
  if (!(range[0] < range[1])) throw new InputError("The lowest score must be below the highest.");
  if (!isWide && arms[0] === arms[1]) throw new InputError("Choose two different versions.");
  const at = Object.fromEntries(Object.keys(ROLES).map((role) => [role, roles.indexOf(role)]));
  const pin = table.names.map(nameKey).indexOf("pin"), pins = new Set(), sides = [[], []];
  const folded = arms.map(plain);
  for (const { number, cells } of table.rows) {
    const cell = (role) => cells[at[role]] ?? "", arm = asId(cell("arm"));
    if (!isWide && !arm) throw new InputError(`Row ${number} names no version. Fill it in, or delete the row.`);
    if (!isWide && !arms.includes(arm) && folded.includes(plain(arm).replace(/\.+$/, ""))) {
      throw new InputError(`Row ${number}: "${arm}" differs from a version only in case or a full stop. Spell each one way.`);
    }
    if (hasKey && !asAnswer(cell("reference"))) continue;
    const item = asId(cell("item")) ?? (isWide ? `row ${number}` : null);
    if (/^\d([.,]\d+)?E\+\d\d$/.test(item)) throw new InputError(`Row ${number}: a spreadsheet has rounded the id. Format that column as text.`);
    const request = cell("input") && (cell("input") + cell("context") + cell("reference")).toLowerCase().replace(/\s+/g, "");
    for (const side of [0, 1].filter((side) => isWide || arm === arms[side])) {
      pins.add(asId(cells[pin] ?? ""));
      for (const column of columns[side]) {
        const text = cells[column] ?? "", where = () => `Row ${number}, column "${table.names[column]}": "${text.slice(0, 60)}"`;
        const score = hasKey ? Number(asAnswer(text) === asAnswer(cell("reference"))) : readScore(text, range, where);
        sides[side].push({ item, score, text, request, input: cell("input"), conversation: asId(cell("conversation")) });
      }
    }
  }
  pins.delete(null);
  if (pins.size > 1) throw new InputError("These rows were judged under several pins, whose scores do not compare. Judge both versions under one.");
  return sides;
}
