"use strict";

// Labels come from a corpus, so they are only ever set as text.
const $ = (id) => document.getElementById(id);
const video = $("video");
let cues = [], objectUrls = [], limit = Infinity, recorder = null, latest = 0;

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").className = isError ? "error" : "";
}

function objectUrl(blob) {
  objectUrls.push(URL.createObjectURL(blob));
  return objectUrls.at(-1);
}

function reset() {
  objectUrls.splice(0).forEach(URL.revokeObjectURL);
  cues = [];
  $("caption").textContent = "";
  $("results").hidden = $("unplayable").hidden = true;
  $("stage").hidden = false;
  return ++latest;
}

function list(id, items, label) {
  $(`${id}-title`).hidden = !items.length;
  $(id).replaceChildren();
  for (const item of items) {
    const button = $(id).appendChild(document.createElement("li")).appendChild(document.createElement("button"));
    const detail = document.createElement("small");
    const note = item.cut ? ", cut short" : "confidence" in item ? `, ${Math.round(100 * item.confidence)}%` : "";
    detail.textContent = `${item.start.toFixed(1)}–${item.end.toFixed(1)} s${note}`;
    button.append(item[label], detail);
    button.onclick = () => { video.currentTime = item.start + 0.001; };
    cues.push({ start: item.start, end: item.end, label: item[label], button });
  }
}

function follow() {
  const now = cues.filter((cue) => cue.start <= video.currentTime && video.currentTime < cue.end);
  for (const cue of cues) cue.button.classList.toggle("now", now.includes(cue));
  $("caption").textContent = now.map((cue) => cue.label).join("  ·  ");
}

function show(result, name) {
  list("sentences", result.sentences ?? [], "text");
  list("glosses", result.glosses, "gloss");
  $("downloads").replaceChildren(...Object.entries(result.downloads).map(([kind, content]) =>
    Object.assign(document.createElement("a"), {
      className: "button",
      textContent: `Download .${kind}`,
      download: `${name.replace(/\.[^.]*$/, "")}.${kind}`,
      href: objectUrl(new Blob([content], { type: "application/octet-stream" })),
    })));
  $("results").hidden = false;
  const notes = result.notes ? ` (${result.notes.join("; ")})` : "";
  say(cues.length ? `Done: ${name}${notes}` : `Done: no signs were recognised${notes}.`);
  follow();
}

async function transcribe(blob, name) {
  if (blob.size > limit * 2 ** 20) return say(`The clip is larger than ${limit} MB.`, true);
  const turn = reset();
  Object.assign(video, { srcObject: null, src: objectUrl(blob) });
  say("Reading the clip…");
  try {
    const response = await fetch(`transcribe?name=${encodeURIComponent(name)}`, { method: "PUT", body: blob });
    const result = await response.json();
    if (turn === latest) response.ok ? show(result, name) : say(result.error, true);
  } catch {
    say("The server did not answer. Is it still running?", true);
  }
}

async function record() {
  if (recorder) return recorder.stop();
  let camera;
  try {
    camera = await navigator.mediaDevices.getUserMedia({ video: true });
  } catch {
    return say("The camera cannot be opened.", true);
  }
  reset();
  video.srcObject = camera;
  video.play().catch(() => {});
  const chunks = [];
  recorder = new MediaRecorder(camera);
  recorder.ondataavailable = (event) => chunks.push(event.data);
  recorder.onstop = () => {
    const type = chunks[0]?.type ?? "";
    camera.getTracks().forEach((track) => track.stop());
    recorder = null;
    $("record").textContent = "Record";
    transcribe(new Blob(chunks, { type }), type.includes("mp4") ? "recording.mp4" : "recording.webm");
  };
  recorder.start();
  $("record").textContent = "Stop";
  say("Recording…");
}

$("file").onchange = ({ target }) => {
  if (target.files.length) transcribe(target.files[0], target.files[0].name);
  target.value = "";
};
$("record").onclick = record;
video.ontimeupdate = video.onseeked = follow;
video.onerror = () => { $("unplayable").hidden = false; };
video.onplay = function tick() {
  follow();
  if (!video.paused) requestAnimationFrame(tick);
};
fetch("model").then((response) => response.json()).then((model) => {
  limit = model.megabytes;
  const abilities = [model.glosses && `knows ${model.glosses} glosses`, model.translates && "writes text"].filter(Boolean);
  const caveat = model.synthetic ? " It was trained on drawn, invented signs." : "";
  $("model").textContent = `This model ${abilities.join(" and ")}.${caveat}`;
});
