// Keyboard shortcuts, and the focus handling that lets them reach the page.

// Handlers by lower-case `event.key`.
const shortcuts = new Map([
  ["b", toggleMode],
  [" ", togglePlayback],
  ["arrowleft", (event) => playAdjacentTurn(-1, event.shiftKey)],
  ["arrowright", (event) => playAdjacentTurn(1, event.shiftKey)],
]);

function focusTimeline() {
  viewport.focus({ preventScroll: true });
}

/** Return whether the focused element has its own use for the key. */
function isNativeKey({ key, target }) {
  if (target.matches("input[type=text]")) return true;
  if (target === player) return key.length > 1 || key === " ";
  return key === " " && target.matches("button");
}

addEventListener("keydown", (event) => {
  const handler = shortcuts.get(event.key?.toLowerCase()); // autofill sends no key
  if (!handler || event.ctrlKey || event.metaKey || event.altKey || isNativeKey(event)) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) handler(event);
});
// Space would press a clicked button again. `detail` is 0 if the keyboard pressed it.
section.addEventListener(
  "click",
  (event) => {
    if (event.detail && event.target.closest("button")) focusTimeline();
  },
  { capture: true },
);
// The player's own controls hide key events from the page for as long as they have the focus.
for (const type of ["play", "pause", "ratechange", "seeked", "volumechange"]) {
  player.addEventListener(type, () => {
    const isSliderEvent = type === "seeked" || type === "volumechange";
    const isKeyboardOnSlider = isSliderEvent && !player.matches(":hover");
    if (document.activeElement === player && !isKeyboardOnSlider) focusTimeline();
  });
}
