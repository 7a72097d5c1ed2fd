// Connects the sections to the page's data and, under `neat-gym watch`, to each new version of it.

import { ChampionView } from "champions.js";
import { getElement } from "elements.js";
import { ReplayView } from "replays.js";
import { Timeline } from "timeline.js";

const POLL_MILLISECONDS = 1000;
const STATIC_SECTION_IDS = ["result", "figures", "listings"];

const timeline = new Timeline((generation) => championView.selectGeneration(generation));
const championView = new ChampionView((generation) => timeline.markGeneration(generation));
const replayView = new ReplayView();

function showData(page) {
  const data = JSON.parse(page.getElementById("data").textContent);
  timeline.setData(data.timeline);
  championView.update(data.champions);
  if (data.champions.length === 0) {
    timeline.draw(); // Otherwise, marking the champion's generation has drawn it.
  }
  replayView.update(data.replays);
}

// Returns the version of the page that is shown afterwards.
async function fetchUpdate(version) {
  const response = await fetch(location.href, { headers: { "If-None-Match": version } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const newVersion = page.documentElement.dataset.liveVersion;
  if (!newVersion) {
    return version;
  }
  for (const id of STATIC_SECTION_IDS) {
    getElement(id).replaceWith(page.getElementById(id));
  }
  showData(page);
  return newVersion;
}

async function pollForUpdates(version) {
  // The server may have stopped. The page then keeps what it has.
  const newVersion = await fetchUpdate(version).catch(() => version);
  setTimeout(() => pollForUpdates(newVersion), POLL_MILLISECONDS);
}

showData(document);
if (document.documentElement.dataset.liveVersion) {
  pollForUpdates(document.documentElement.dataset.liveVersion);
}
