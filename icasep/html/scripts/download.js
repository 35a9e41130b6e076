// Download the edited turns as an Audacity label file.

function formatGuide() {
  const names = lanes.map((_, laneIndex) => getLaneName(laneIndex));
  const formatSeconds = (time) => (startSeconds + time).toFixed(3);
  return turns
    .map(({ start, end, laneIndex }) => `${formatSeconds(start)}\t${formatSeconds(end)}\t${names[laneIndex]}\n`)
    .join("");
}

function downloadGuide() {
  const href = URL.createObjectURL(new Blob([formatGuide()], { type: "text/plain;charset=utf-8" }));
  // The URL is not revoked, because a Save dialog may stay open for any time.
  createElement("a", { href, download: getElement("guide-name").textContent }).click();
  hasUnsavedEdits = false;
}

getElement("download").disabled = !turns.length;
getElement("download").addEventListener("click", downloadGuide);
