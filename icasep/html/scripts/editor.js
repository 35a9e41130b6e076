// Name lanes, add lanes, and move turns between them.

const MAX_SHORTCUT_LANES = 9;

let hasUnsavedEdits = false;
let draggedTurn;

/** Return the lane's name, with no character that ends a field or a line of a label file. */
function getLaneName(laneIndex) {
  const input = lanes[laneIndex].querySelector("input");
  const name = input.value.replace(/[\s\p{Cc}]+/gu, " ").trim();
  return name || input.placeholder;
}

function renderLane(laneIndex) {
  const svg = lanes[laneIndex].querySelector("svg");
  const cellsPerSecond = svg.viewBox.baseVal.width / durationSeconds;
  const formatPath = (isMoved) =>
    turns
      .filter((turn) => turn.laneIndex === laneIndex && (turn.sourceIndex !== laneIndex) === isMoved)
      .map(({ start, end }) => `M${start * cellsPerSecond} 0H${end * cellsPerSecond}`)
      .join("");
  svg.querySelector("path").setAttribute("d", formatPath(false));
  svg.querySelector("path.moved").setAttribute("d", formatPath(true));
}

/** Update the buttons in place, so that a pressed one keeps the focus. */
function renderMoveButtons() {
  const container = getElement("move-buttons");
  for (const laneIndex of lanes.keys()) {
    const button = container.children[laneIndex] ?? container.appendChild(createElement("button"));
    button.textContent = `${laneIndex + 1}: ${getLaneName(laneIndex)}`;
    button.disabled = !selectedTurn;
    button.ariaPressed = String(selectedTurn?.laneIndex === laneIndex);
    button.onclick = () => moveTurn(selectedTurn, laneIndex);
  }
}

function moveTurn(turn, laneIndex) {
  if (!turn || !lanes[laneIndex] || laneIndex === turn.laneIndex) return;
  const previousIndex = turn.laneIndex;
  turn.laneIndex = laneIndex;
  hasUnsavedEdits = true;
  renderLane(previousIndex);
  renderLane(laneIndex);
  selectTurn(turn);
}

/** Add a lane for a speaker who has no output yet. */
function addLane() {
  const lane = getElement("lane-template").content.firstElementChild.cloneNode(true);
  const defaultNames = new Set(queryAll(".lane input").map((input) => input.placeholder));
  let number = lanes.length + 1;
  while (defaultNames.has(`source_${number}`)) number++;
  lanes.at(-1).after(lane);
  lanes.push(lane);
  const input = lane.querySelector("input");
  input.placeholder = `source_${number}`;
  input.focus();
  renderMoveButtons();
}

function findLaneIndex(event) {
  return lanes.indexOf(event.target.closest(".lane"));
}

timeline.addEventListener("input", () => {
  hasUnsavedEdits = true;
  renderMoveButtons();
});
timeline.addEventListener("keydown", (event) => {
  if (!event.target.matches("input") || event.isComposing) return;
  if (event.key === "Enter" || event.key === "Escape") focusTimeline();
});
timeline.addEventListener("pointerdown", (event) => {
  if (event.button === 0 && event.target.closest(".seek-area"))
    draggedTurn = findTurn(findLaneIndex(event), event);
});
timeline.addEventListener("pointermove", (event) => {
  const targetIndex = draggedTurn ? findLaneIndex(event) : -1;
  for (const [index, lane] of lanes.entries())
    lane.classList.toggle("drop-target", index === targetIndex && index !== draggedTurn.laneIndex);
});
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, (event) => {
    if (draggedTurn && type === "pointerup") moveTurn(draggedTurn, findLaneIndex(event));
    draggedTurn = undefined;
    for (const lane of lanes) lane.classList.remove("drop-target");
  });
}
for (let index = 0; index < MAX_SHORTCUT_LANES; index++)
  shortcuts.set(String(index + 1), () => moveTurn(selectedTurn, index));
section.addEventListener("turnselect", renderMoveButtons);
getElement("add-lane").addEventListener("click", addLane);
addEventListener("beforeunload", (event) => {
  if (hasUnsavedEdits) event.preventDefault();
});
renderMoveButtons();
