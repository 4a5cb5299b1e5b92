// File and class names are users' text: they only ever reach the page as text nodes.

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const sureness = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : percent(share));
const listed = (names) => new Intl.ListFormat("en-GB").format(names);

let key = "";
let card = null;
let upload = null; // The files on show, their answer and their pictures.

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

const tableRow = (...cells) => element("tr", ...cells.map((cell) => element("td", ...[cell].flat())));

async function ask(route, files) {
  const options = { headers: key ? { Authorization: `Bearer ${key}` } : {} };
  if (files) {
    Object.assign(options, { method: "POST", body: new FormData() });
    // A file's name may be a patient's, so it stays in the browser.
    for (const file of files) options.body.append("file", file, "slice");
  }
  const reply = await fetch(route, options).catch(() => {
    throw new Error("The server cannot be reached, or a file cannot be read. Drop files, not a folder.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    byId("key-form").hidden = false;
    throw new Error(key ? "That is not this server’s key." : files ? "Enter the API key first." : "");
  }
  const { error } = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  throw new Error(error.replace(/^File (\d+)/, (_, number) => files[number - 1].name));
}

async function loadCard() {
  try {
    card = await (await ask("v1/model")).json();
  } catch (error) {
    return say("error", error.message);
  }
  say("error", "");
  byId("key-form").hidden = true;
  const phantoms = "This model was trained on generated phantoms, and says nothing about real scans.";
  const unchecked = "This model does not check that an image is like those it was trained on.";
  const beyondTheBadge = card.notice.replace(/^Research use only\. [^.]*\./, "").trim();
  const cautions = [card.synthetic && phantoms, beyondTheBadge, !card.checks_input && unchecked];
  say("cautions", cautions.filter(Boolean).join(" "));
  showScores();
  const facts = {
    Classes: listed(card.classes),
    "Trained on": card.subject && `${card.subject.count} ${card.synthetic ? "phantoms" : "people"}, ${card.slice.count.toLocaleString("en")} slices`,
    Members: listed(card.members),
    Holds: card.holds,
    Scores: card.subject ? `${card.scores} The AUC is of ${card.auc_of}; small figures are ${percent(card.intervals.confidence)} intervals.` : card.scores,
    ID: card.id,
  };
  const known = Object.entries(facts).filter(([, text]) => text);
  byId("facts").replaceChildren(...known.flatMap(([name, text]) => [element("dt", name), element("dd", text)]));
  byId("card").hidden = false;
}

function showScores() {
  byId("scores-table").hidden = !card.subject;
  if (!card.subject) return;
  const row = (name, cell) => tableRow(name, cell("subject"), cell("slice"));
  const scored = (name, score, format) =>
    row(name, (level) => [format(card[level][score]), element("small", card[level].intervals[score].map(format).join("–"))]);
  byId("scores").replaceChildren(
    scored("AUC", "auc", (value) => value.toFixed(2)),
    scored("Accuracy", "accuracy", percent),
    row(`Always answering ${card.baseline.class}`, (level) => percent(card.baseline[level].accuracy)),
    ...(card.ensemble ? [row("True class among the plausible", (level) => percent(card.ensemble[level].coverage))] : []),
  );
}

async function classify(files) {
  if (!files.length) return;
  files.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  const mine = (upload = { files, pictures: new Map(), plain: files.every(({ type }) => /^image\/(jpeg|png)$/.test(type)) });
  byId("answer").hidden = true;
  say("error", "");
  say("status", `Reading ${files.length === 1 ? files[0].name : `${files.length} files`}…`);
  const outcome = await ask("v1/predict", files).then((reply) => reply.json()).catch((error) => error);
  // The card must be that of the model that answered, which a rollout may have changed.
  if (outcome.model && outcome.model !== card?.id) await loadCard();
  if (upload !== mine) return;
  say("status", "");
  if (outcome instanceof Error) return say("error", outcome.message);
  mine.answer = outcome;
  showAnswer(outcome);
  Object.assign(byId("slice"), { max: outcome.slices - 1, hidden: outcome.slices === 1 });
  byId("slice").value = Math.floor(outcome.slices / 2);
  showPicture();
}

function basis({ slices, calibrated_for: level }) {
  const from = slices === 1 ? "From one slice" : `From ${slices} slices of one person`;
  if (!level) return `${from}. The probabilities are not calibrated.`;
  if (level === "person") return `${from}, calibrated for a whole person.`;
  const enough = card?.whole_person ? ` A whole person takes ${card.whole_person} or more different slices.` : "";
  return `${from}, calibrated for a single slice.${enough}`;
}

function showAnswer(answer) {
  const { plausible, decision } = answer;
  say("basis", [basis(answer), ...answer.notes].join(" "));
  say("label", answer.label);
  // An object would put class names such as "2" and "10" in an order of its own.
  const classes = card?.id === answer.model ? card.classes : Object.keys(answer.probabilities);
  byId("probabilities").replaceChildren(...classes.map((name) => {
    const [share, bar] = [answer.probabilities[name], element("div")];
    bar.style.width = `${100 * share}%`;
    const track = Object.assign(element("div", bar), { className: "track" });
    const item = element("li", element("span", name), element("b", sureness(share)), track);
    item.classList.toggle("unlikely", Boolean(plausible) && !plausible.includes(name));
    return item;
  }));
  byId("plausible").replaceChildren(...(plausible ? [
    element("b", plausible.length === classes.length ? "No class can be ruled out. " : `Plausible: ${listed(plausible)}. `),
    `Such a set holds the true class for at least about ${percent(answer.coverage)} of people like those in training.`,
  ] : []));
  say("decision", decision && `The chance of any class but ${decision.control} is ${sureness(decision.probability)}, ` +
    `${decision.positive ? "above" : "not above"} the threshold of ${percent(decision.threshold)}.`);
  byId("votes").replaceChildren(
    ...answer.members.map((vote) => tableRow(vote.name, `${vote.label} (${sureness(vote.probabilities[vote.label])})`, percent(vote.weight))),
    ...answer.sat_out.map((name) => Object.assign(tableRow(name, "Sits out: it needs a whole person", "–"), { className: "unlikely" })),
  );
  byId("answer").hidden = false;
}

function draw(blob, description) {
  const picture = byId("picture");
  URL.revokeObjectURL(picture.src);
  Object.assign(picture, { src: URL.createObjectURL(blob), alt: description });
}

const shownSlice = () => Number(byId("slice").value);

// A browser cannot show a volume, DICOM or TIFF, so the server cuts and draws those.
async function pictureOf({ files, plain, pictures, answer }, number, overlay) {
  if (plain && !overlay) return files[number];
  const query = new URLSearchParams({ label: answer.label, overlay, ...(!plain && { slice: number }) });
  const name = `${number} ${overlay}`;
  if (!pictures.has(name)) pictures.set(name, await (await ask(`v1/explain?${query}`, plain ? [files[number]] : files)).blob());
  return pictures.get(name);
}

async function showPicture(withMap = byId("show-map").checked) {
  const [mine, number] = [upload, shownSlice()];
  say("file-name", mine.plain || mine.answer.slices === 1 ? mine.files[number].name : `Slice ${number + 1} of ${mine.answer.slices}`);
  say("map-note", withMap ? "Drawing the overlay…" : "");
  for (const overlay of withMap ? [false, true] : [false]) {
    const picture = await pictureOf(mine, number, overlay).catch((error) => error);
    if (upload !== mine || shownSlice() !== number || (overlay && !byId("show-map").checked)) return;
    if (picture instanceof Error) return say("map-note", picture.message);
    draw(picture, overlay ? "The slice under its Grad-CAM overlay" : "The uploaded slice");
    if (overlay) say("map-note", `Colour marks the networks’ evidence for ${mine.answer.label}, whatever their weight in the answer. It is not where disease is.`);
  }
}

byId("files").addEventListener("change", ({ target }) => {
  classify([...target.files]);
  target.value = "";
});
for (const type of ["dragover", "dragleave", "drop"]) {
  // On the whole window: a near miss would otherwise open the image in place of the page.
  window.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") classify([...event.dataTransfer.files]);
  });
}
byId("slice").addEventListener("input", () => upload.plain && showPicture(false));
byId("slice").addEventListener("change", () => showPicture());
byId("show-map").addEventListener("change", () => showPicture());
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  loadCard();
});
loadCard();
