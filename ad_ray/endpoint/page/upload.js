// Finding the files that a user chose or dropped, and sending them. Each is a { file, path }.

const byPath = new Intl.Collator(undefined, { numeric: true });
const inOrder = (files) => files.sort((a, b) => byPath.compare(a.path, b.path));
// What lies beside the scans in a folder. The server gets no names, so it could not tell as well.
const NO_SCAN = /^\.|\.(bval|bvec|cs[sv]|db|dll|docx?|exe|gif|html?|ini|jar|js|json|log|md|pdf|tsv|txt|xlsx?|xml)$/i;
const isSkipped = (path) => path.split("/").slice(1).some((name) => NO_SCAN.test(name));

export function chosenFiles(input) {
  const files = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
  return inOrder(files.filter(({ path }) => !isSkipped(path)));
}

export async function droppedFiles({ items }) {
  // The items can be read only until the first await.
  const found = [...items].filter(({ kind }) => kind === "file").map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesIn(entry) : { file, path: file.name };
  });
  return inOrder((await Promise.all(found)).flat());
}

async function filesIn(entry) {
  const path = entry.fullPath.slice(1);
  if (isSkipped(path)) return [];
  if (entry.isFile) return [{ file: await new Promise((...settle) => entry.file(...settle)), path }];
  const [reader, entries] = [entry.createReader(), []];
  // Each call gives only some of a folder's entries.
  for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    entries.push(...some);
  }
  return (await Promise.all(entries.map(filesIn))).flat();
}

// The server's limits. It refuses at once, but a browser would send everything before it looked.
export const LIMITS = { bytes: 2 ** 31, files: 20_000 };

export function requireWithinLimits(files) {
  if (files.length > LIMITS.files || files.reduce((sum, { file }) => sum + file.size, 0) > LIMITS.bytes) {
    const most = `${LIMITS.bytes / 2 ** 30} GiB or ${LIMITS.files.toLocaleString("en")} files`;
    throw new Error(`That is over the limit of ${most}. Give one person’s study, or only its T1 series.`);
  }
}

// Gives the status and the JSON of the reply. Unlike fetch, XMLHttpRequest reports an upload's progress.
export function send(route, { key, files, age, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open(files ? "POST" : "GET", route);
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded, total);
    request.onload = () => resolve({ status: request.status, reply: request.response });
    request.onerror = request.onabort = () => reject(new Error("The server cannot be reached, or a file cannot be read."));
    signal?.addEventListener("abort", () => request.abort());
    const form = files && new FormData();
    // In the body, since a URL may reach a proxy's log.
    if (age) form.append("age", age);
    // A file's name may be a patient's, so it stays in the browser.
    for (const { file } of files ?? []) form.append("file", file, "slice");
    request.send(form);
  });
}
