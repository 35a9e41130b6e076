// One player serves every lane. It streams the audio files, so the page embeds none.

const SEEK_TOLERANCE_SECONDS = 0.25;

let selectedIndex = 0;
let requestedTime = 0; // of the last seek by this script, as opposed to the player's controls

function getMode() {
  return getElement("before").checked ? "before" : "after";
}

function selectSource(index, time, shouldPlay) {
  selectedIndex = index;
  section.dataset.mode = getMode();
  for (const element of queryAll("[data-source]")) {
    element.classList.toggle("selected", Number(element.dataset.source) === selectedIndex);
  }
  getElement("playing").textContent = lanes[selectedIndex].dataset[`${getMode()}Name`];
  const file = lanes[selectedIndex].dataset[getMode()];
  if (player.getAttribute("src") !== file || player.error) {
    getElement("missing").hidden = true;
    player.defaultPlaybackRate = player.playbackRate; // loading a file restores the default
    player.src = file;
  }
  player.currentTime = requestedTime = time;
  if (shouldPlay) startPlayback();
}

function startPlayback() {
  // A newer click aborts this one, and a file that cannot be played raises an error event.
  player.play().catch(() => {});
}

function togglePlayback() {
  if (player.paused) startPlayback();
  else player.pause();
}

function playSource(index, time) {
  selectSource(index, time, true);
  revealCursor();
}

function applyMode() {
  selectSource(selectedIndex, player.currentTime, !player.paused);
}

function toggleMode() {
  getElement(getMode() === "after" ? "before" : "after").checked = true;
  applyMode();
}

for (const element of queryAll("[data-source]")) {
  const index = Number(element.dataset.source);
  const spectrogram = element.querySelector(".spectrogram");
  spectrogram?.addEventListener("click", (event) => {
    playSource(index, getPointerTime(event, spectrogram));
  });
  element.querySelector("button")?.addEventListener("click", () => {
    selectSource(index, player.ended ? 0 : player.currentTime, true);
  });
}
for (const id of ["before", "after"]) getElement(id).addEventListener("change", applyMode);
player.addEventListener("seeking", () => {
  // Switching files also seeks, and must keep the scroll position.
  if (Math.abs(player.currentTime - requestedTime) > SEEK_TOLERANCE_SECONDS) revealCursor();
});
player.addEventListener("error", () => {
  getElement("missing-file").textContent = lanes[selectedIndex].dataset[`${getMode()}File`];
  getElement("missing").hidden = false;
});
selectSource(0, 0, false);
