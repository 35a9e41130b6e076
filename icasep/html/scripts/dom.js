// DOM helpers, and the elements that every script uses. The scripts share one scope.

const getElement = (id) => document.getElementById(id);
const queryAll = (selector) => [...document.querySelectorAll(selector)];
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

const [section, player, viewport, timeline] = ["listen", "player", "viewport", "timeline"].map(
  getElement,
);
const lanes = queryAll(".lane");
const durationSeconds = Number(section.dataset.seconds);
// Times are stored from the start of the outputs, but shown and saved from that of the recording.
const startSeconds = Number(section.dataset.start);

function getPointerTime(event, element) {
  const box = element.getBoundingClientRect();
  return (durationSeconds * (event.clientX - box.left)) / box.width;
}

function formatTime(time, decimals) {
  const date = new Date(Math.round(1000 * (startSeconds + time).toFixed(decimals)));
  const [minutes, secondsText] = date
    .toISOString()
    .slice(14, decimals ? 21 : 19)
    .split(":");
  const hours = Math.floor(date / 3.6e6);
  return `${hours ? `${hours}:${minutes}` : Number(minutes)}:${secondsText}`;
}
