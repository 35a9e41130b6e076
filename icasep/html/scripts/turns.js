// The turns of all lanes in time order, and the selection of one.

const CLICK_TOLERANCE_PIXELS = 3;

// `sourceIndex` is the output that has the turn's audio, and `laneIndex` the lane that shows it.
const turns = lanes
  .flatMap((lane, index) =>
    JSON.parse(lane.dataset.turns).map(([start, end]) => ({
      start,
      end,
      sourceIndex: index,
      laneIndex: index,
    })),
  )
  .sort((first, second) => first.start - second.start);
const turnMarker = createElement("div", { id: "turn-marker" });
let selectedTurn;

function selectTurn(turn) {
  selectedTurn = turn;
  turnMarker.remove();
  let description = "No turn is selected.";
  if (turn) {
    turnMarker.style.left = `${(100 * turn.start) / durationSeconds}%`;
    turnMarker.style.width = `${(100 * (turn.end - turn.start)) / durationSeconds}%`;
    lanes[turn.laneIndex].append(turnMarker);
    const times = `${formatTime(turn.start, 1)} to ${formatTime(turn.end, 1)}`;
    description = `Turn ${turns.indexOf(turn) + 1} of ${turns.length}, ${times}.`;
  }
  getElement("turn-description").textContent = description;
  section.dispatchEvent(new Event("turnselect"));
}

/** Return the turn under the pointer. Of overlapping turns, that is the shortest. */
function findTurn(laneIndex, event) {
  const time = getPointerTime(event, timeline);
  const tolerance = (CLICK_TOLERANCE_PIXELS * durationSeconds) / timeline.offsetWidth;
  const getDistance = (turn) => Math.max(turn.start - time, time - turn.end, 0);
  return turns
    .filter((turn) => turn.laneIndex === laneIndex && getDistance(turn) <= tolerance)
    .sort((a, b) => getDistance(a) - getDistance(b) || a.end - a.start - (b.end - b.start))[0];
}

/** Play the next (`step` 1) or the previous (-1) turn, of any lane or of the current one. */
function playAdjacentTurn(step, isWithinLane) {
  const laneIndex = selectedTurn?.laneIndex ?? selectedIndex;
  const candidates = turns.filter((turn) => !isWithinLane || turn.laneIndex === laneIndex);
  const time = player.currentTime;
  let turn;
  // Once playback has left the selected turn, navigation starts from the cursor.
  if (time > selectedTurn?.start - SEEK_TOLERANCE_SECONDS && time <= selectedTurn.end) {
    turn = candidates[candidates.indexOf(selectedTurn) + step];
  } else if (step > 0) {
    turn = candidates.find(({ start }) => start >= time);
  } else {
    turn = candidates.findLast(({ start }) => start < time);
  }
  if (!turn) return;
  selectTurn(turn);
  playSource(turn.sourceIndex, turn.start);
}

timeline.addEventListener("click", (event) => {
  const lane = event.target.closest(".seek-area")?.closest(".lane");
  if (!lane) return;
  selectTurn(findTurn(lanes.indexOf(lane), event));
  const sourceIndex = selectedTurn?.sourceIndex ?? Number(lane.dataset.source ?? selectedIndex);
  playSource(sourceIndex, getPointerTime(event, timeline));
});
getElement("previous-turn").addEventListener("click", () => playAdjacentTurn(-1, false));
getElement("next-turn").addEventListener("click", () => playAdjacentTurn(1, false));
selectTurn(undefined);
