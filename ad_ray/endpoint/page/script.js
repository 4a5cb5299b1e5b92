// File and class names are users' text: they only ever reach the page as text nodes.

import { describeInterval, regressionScores } from "./regression.js";
import { chosenFiles, droppedFiles, requireWithinLimits, send } from "./upload.js";

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const sureness = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : percent(share));
const megabytes = (bytes) => Math.round(bytes / 1e6).toLocaleString("en");
const years = (age) => age.toLocaleString("en", { maximumFractionDigits: 1 });
const listed = (names) => new Intl.ListFormat("en-GB").format(names);

let key = "";
let card = null;
let upload = null; // The latest files, the age that went with them, and what cancels their requests.
let ageWasUsed = false; // Whether the age in its field belongs to an answer that was given.
let slices = []; // Those on show, each with its caption, its image and its map.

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

// A refusal is thrown as an error, with the pictures of the scans that were prepared.
async function ask(route, { files, age, cancel } = {}, onProgress = undefined) {
  const { status, reply } = await send(route, { key, files, age, signal: cancel?.signal, onProgress });
  if (status === 200 && reply) return reply;
  if (status === 401) {
    byId("key-form").hidden = false;
    throw new Error(key ? "That is not this server’s key." : files ? "Enter the API key first." : "");
  }
  const cause = reply?.error ?? `The server answered ${status}.`;
  const named = cause.replace(/^File (\d+)/, (_, number) => files[number - 1].path);
  throw Object.assign(new Error(named), { prepared: reply?.prepared });
}

async function loadCard() {
  try {
    card = await ask("v1/model");
  } catch (error) {
    if (error.message) say("error", error.message);
    return false;
  }
  byId("key-form").hidden = true;
  byId("age-form").hidden = !card.age_adjustment?.adjusted;
  const phantoms = "This model was trained on generated phantoms, and says nothing about real scans.";
  const unchecked = "This model does not check that an image is like those it was trained on.";
  const beyondTheBadge = card.notice.replace(/^Research use only\. [^.]*\./, "").trim();
  const cautions = [card.synthetic && phantoms, beyondTheBadge, !card.checks_input && unchecked];
  say("cautions", cautions.filter(Boolean).join(" "));
  showScores();
  const facts = {
    Classes: card.classes && listed(card.classes),
    Estimates: card.target,
    "Trained on": card.trained_on || (card.subject && `${card.subject.count} ${card.synthetic ? "phantoms" : "people"}, ${card.slice.count.toLocaleString("en")} slices`),
    Age: card.age_adjustment?.adjusted && `Adjusted for ages ${card.age_adjustment.ages.map(years).join(" to ")}. The scores are of answers with an age.`,
    Members: listed(card.members),
    Holds: card.holds,
    Scores: card.subject ? `${card.scores} ${card.target ? "Small" : `The AUC is of ${card.auc_of}; small`} figures are ${percent(card.intervals.confidence)} intervals.` : card.scores,
    ID: card.id,
  };
  const known = Object.entries(facts).filter(([, text]) => text);
  byId("facts").replaceChildren(...known.flatMap(([name, text]) => [element("dt", name), element("dd", text)]));
  byId("card").hidden = false;
  return true;
}

function showScores() {
  byId("scores-table").hidden = !card.subject;
  if (!card.subject) return;
  if (card.target) {
    const cell = ([text, interval]) => [text, element("small", interval ?? "")];
    return byId("scores").replaceChildren(...regressionScores(card).map(([name, ...cells]) => tableRow(name, ...cells.map(cell))));
  }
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

// Without a `share` the bar shows work of unknown length. With null there is no bar, and the text
// is only for screen readers.
function showProgress(text, share = undefined, amount = "") {
  if (byId("status").textContent !== text) byId("status").textContent = text;
  byId("status").classList.toggle("unseen-text", share === null);
  if (share === null && document.activeElement === byId("cancel")) byId("files").focus();
  byId("working").hidden = share === null;
  byId("sent").textContent = amount;
  if (typeof share === "number") byId("progress").value = share;
  else byId("progress").removeAttribute("value");
}

// `finding` gives the files, or a promise of them: a dropped folder takes time to list.
async function classify(finding) {
  upload?.cancel.abort();
  // New files may be another person's, who must not get the last one's age.
  if (ageWasUsed && finding !== upload?.files) byId("age").value = "";
  byId("again").hidden = true;
  const age = byId("age-form").hidden ? "" : byId("age").value.trim();
  const mine = (upload = { files: [], age, cancel: new AbortController() });
  byId("answer").hidden = true;
  setSlices([], "");
  showPrepared([]);
  say("error", "");
  showProgress("Finding the files…");
  const outcome = await answerFor(mine, finding).catch((error) => error);
  // The card must be that of the model that answered, which a rollout may have changed.
  if (outcome.model && outcome.model !== card?.id) await loadCard();
  if (upload !== mine) return;
  showProgress(outcome instanceof Error ? "" : `The answer is ${outcome.label}.`, null);
  showPrepared(outcome.prepared ?? []);
  if (outcome instanceof Error) return say("error", outcome.message);
  ageWasUsed = byId("age").value.trim() === age;
  showAnswer(outcome);
  say("picture-status", "Drawing the evidence maps…");
  showSlices(mine, outcome.pictures ? outcome : await fetchPictures(mine, outcome.label));
}

async function answerFor(mine, finding) {
  const files = (mine.files = await finding);
  if (!files.length) throw new Error("The folder holds no scans.");
  requireWithinLimits(files);
  // Pictures are answered at once, and sent again for their maps. A scan is sent and prepared once.
  const arePictures = files.every(({ path }) => /\.(jpe?g|png|tiff?)$/i.test(path));
  const sending = `Sending ${files.length === 1 ? files[0].path : `${files.length.toLocaleString("en")} files`}…`;
  const onProgress = (sent, total) => {
    if (upload !== mine) return;
    if (sent < total) showProgress(sending, sent / total, `${megabytes(sent)} of ${megabytes(total)} MB`);
    else showProgress(arePictures ? "Reading the slices…" : "Preparing the scan. This takes a few seconds…");
  };
  if (upload === mine) showProgress(sending, 0);
  return ask(arePictures ? "v1/predict" : "v1/predict?pictures=true", mine, onProgress);
}

function showPrepared(previews) {
  const alt = "Three planes through the prepared scan, with the outlines of its brain and of the template";
  byId("previews").replaceChildren(...previews.map((jpeg) => picture("jpeg", jpeg, alt)));
  byId("prepared").hidden = !previews.length;
}

function basis({ slices, calibrated_for: level }) {
  const from = slices === 1 ? "From one slice" : `From ${slices} slices of one person`;
  if (!level) return `${from}. The probabilities are not calibrated.`;
  if (level === "person") return `${from}, calibrated for a whole person.`;
  const enough = card?.whole_person ? ` A whole person takes ${card.whole_person} or more different slices.` : "";
  return `${from}, calibrated for a single slice.${enough}`;
}

function reason({ decision, label, probabilities }) {
  const { control, probability, positive, threshold } = decision;
  const among = positive && Object.keys(probabilities).length > 2 ? ` Of those classes, ${label} has the highest chance.` : "";
  return `The chance of any class but ${control} is ${sureness(probability)}, ` +
    `${positive ? "above" : "not above"} the threshold of ${percent(threshold)}.${among}`;
}

function showAge({ age, age_from: origin, adjusted_for_age: isAdjusted }) {
  const from = origin === "header" ? "from the DICOM header" : "as entered";
  const unadjusted = byId("age-form").hidden ? "" : "Not adjusted for age. Enter the age above.";
  say("age-used", isAdjusted ? `Adjusted for age ${years(age)}, ${from}.` : unadjusted);
  byId("age-used").classList.toggle("flag", !isAdjusted);
}

function showAnswer(answer) {
  const { plausible, decision } = answer;
  say("basis", [basis(answer), ...answer.notes].join("\n"));
  say("label", answer.label);
  showAge(answer);
  // An object would put class names such as "2" and "10" in an order of its own.
  const classes = card?.id === answer.model && card.classes ? card.classes : Object.keys(answer.probabilities);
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
  say("decision", answer.interval ? describeInterval(answer) : decision && reason(answer));
  byId("votes").replaceChildren(
    ...answer.members.map((vote) => tableRow(vote.name, answer.interval ? vote.label : `${vote.label} (${sureness(vote.probabilities[vote.label])})`, percent(vote.weight))),
    ...answer.sat_out.map((name) => Object.assign(tableRow(name, "Sits out: it needs a whole person", "–"), { className: "unlikely" })),
  );
  byId("answer").hidden = false;
}

const picture = (type, base64, alt) => Object.assign(new Image(), { src: `data:image/${type};base64,${base64}`, alt });

async function decoded(png, alt) {
  const image = picture("png", png, alt);
  await new Promise((settle) => (image.onload = image.onerror = settle));
  return image;
}

// One request brings every slice and map, so that the slider needs no server.
async function fetchPictures(mine, label) {
  try {
    return { pictures: await ask(`v1/slices?${new URLSearchParams({ label })}`, mine) };
  } catch (error) {
    const pictures = await ask("v1/slices?overlay=false", mine).catch(() => ({ slices: [] }));
    return { pictures, map_error: error.message };
  }
}

async function showSlices(mine, { pictures, map_error: problem }) {
  const loaded = await Promise.all(pictures.slices.map(async ({ file, image, map }, number, all) => ({
    caption: file === null ? `Slice ${number + 1} of ${all.length}` : mine.files[file].path,
    image: await decoded(image, "The uploaded slice"),
    map: map && (await decoded(map, "The slice with its evidence map, and a colour key below")),
  })));
  if (upload !== mine) return;
  setSlices(loaded, pictures.label);
  say("picture-status", problem ? `There is no evidence map. ${problem}` : "");
}

function setSlices(loaded, label) {
  slices = loaded;
  byId("pictures").replaceChildren(...slices.flatMap(({ image, map }) => (map ? [image, map] : [image])));
  Object.assign(byId("slice"), { max: slices.length - 1, hidden: slices.length < 2 });
  byId("slice").value = Math.floor(slices.length / 2);
  byId("toggle").hidden = !label;
  say("map-note", label && `Red is evidence for ${label}, and blue is evidence against it, as the key below the slice shows. The map does not show where disease is.`);
  showSlice();
}

function showSlice() {
  const slice = slices[byId("slice").valueAsNumber];
  const shown = (byId("show-map").checked && slice?.map) || slice?.image;
  for (const image of byId("pictures").children) image.classList.toggle("unseen", image !== shown);
  byId("map-note").classList.toggle("unseen", shown !== slice?.map);
  say("file-name", slice?.caption);
}

for (const id of ["files", "folder"]) {
  byId(id).addEventListener("change", ({ target }) => {
    if (target.files.length) classify(chosenFiles(target));
    target.value = "";
  });
}
byId("age").addEventListener("input", () => {
  ageWasUsed = false;
  byId("again").hidden = !upload?.files.length;
});
byId("age-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (upload?.files.length) classify(upload.files);
});
byId("cancel").addEventListener("click", () => {
  upload.cancel.abort();
  upload = null;
  showProgress("Cancelled.", null);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  // On the whole window: a near miss would otherwise open the image in place of the page.
  window.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) classify(droppedFiles(event.dataTransfer));
  });
}
byId("slice").addEventListener("input", showSlice);
byId("show-map").addEventListener("change", showSlice);
byId("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  say("error", "");
  // Files that were dropped before the key need not be dropped again.
  if ((await loadCard()) && upload) classify(upload.files);
});
loadCard();
