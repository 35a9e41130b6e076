// The timeline's zoom, scroll position, time axis and cursor.

const MIN_VISIBLE_SECONDS = 10;
const MAX_TIMELINE_PIXELS = 1e6; // browsers cannot render much wider elements

let zoom = 1;
let wasCursorVisible = true;
let scrollFraction = 0; // of the duration, at the viewport's left edge
let viewportPixels = viewport.clientWidth; // the width at which scrollFraction was measured

function getCursorPixels() {
  return Math.min(player.currentTime / durationSeconds, 1) * timeline.offsetWidth;
}

function isCursorVisible() {
  const x = getCursorPixels() - viewport.scrollLeft;
  return x >= 0 && x <= viewport.clientWidth;
}

function updateCursors() {
  for (const cursor of queryAll(".cursor"))
    cursor.style.left = `${(100 * player.currentTime) / durationSeconds}%`;
  // Scroll with the cursor, unless the user has scrolled it out of the viewport.
  if (wasCursorVisible && !isCursorVisible())
    viewport.scrollLeft = getCursorPixels() - viewport.clientWidth / 10;
  wasCursorVisible = isCursorVisible();
}

function revealCursor() {
  wasCursorVisible = true;
  updateCursors();
}

function renderTimeLabels(ruler, start, length) {
  const labels = [0, 0.25, 0.5, 0.75, 1].map((fraction) => {
    const textContent = formatTime(start + fraction * length, length < 60 ? 1 : 0);
    return createElement("span", { textContent });
  });
  ruler.replaceChildren(...labels);
}

function updateRuler() {
  // A resize changes the time that scrollLeft stands for, so restore the time.
  if (viewportPixels !== viewport.clientWidth) {
    viewportPixels = viewport.clientWidth;
    viewport.scrollLeft = scrollFraction * timeline.offsetWidth;
  }
  scrollFraction = viewport.scrollLeft / timeline.offsetWidth;
  renderTimeLabels(getElement("ruler"), durationSeconds * scrollFraction, durationSeconds / zoom);
  wasCursorVisible = isCursorVisible();
}

function applyZoomFactor(factor) {
  const maxZoom = Math.max(
    Math.min(durationSeconds / MIN_VISIBLE_SECONDS, MAX_TIMELINE_PIXELS / viewport.clientWidth),
    1,
  );
  const viewportCenter = (viewport.scrollLeft + viewport.clientWidth / 2) / timeline.offsetWidth;
  const zoomCenter = wasCursorVisible ? player.currentTime / durationSeconds : viewportCenter;
  zoom = Math.min(Math.max(zoom * factor, 1), maxZoom);
  timeline.style.width = `${100 * zoom}%`;
  viewport.scrollLeft = zoomCenter * timeline.offsetWidth - viewport.clientWidth / 2;
  getElement("zoom-in").disabled = zoom === maxZoom;
  getElement("zoom-out").disabled = zoom === 1;
  updateRuler();
}

getElement("zoom-in").addEventListener("click", () => applyZoomFactor(4));
getElement("zoom-out").addEventListener("click", () => applyZoomFactor(1 / 4));
viewport.addEventListener("scroll", updateRuler);
new ResizeObserver(updateRuler).observe(viewport);
player.addEventListener("timeupdate", updateCursors);
for (const ruler of queryAll(".times")) renderTimeLabels(ruler, 0, durationSeconds);
applyZoomFactor(1);
