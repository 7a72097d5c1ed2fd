// Replays of several champions side by side, with one set of controls.

import { createElement, formatNumber, getElement } from "elements.js";
import { drawNetwork } from "network.js";

const NETWORK_WIDTH = 340;

// Returns a table of named values, and a function that sets them.
function createValueTable(caption, names) {
  const cells = names.map(() => createElement("td"));
  const rows = names.map((name, index) =>
    createElement("tr", {}, createElement("th", {}, name), cells[index]),
  );
  const captionElement = createElement("caption", {}, caption);
  const table = createElement("table", { class: "values" }, captionElement, ...rows);
  table.hidden = names.length === 0;
  const setValues = (values) => {
    for (const [index, cell] of cells.entries()) {
      cell.textContent = values ? formatNumber(values[index]) : "";
    }
  };
  return { table, setValues };
}

function getActivationColour(value) {
  const percentage = 100 * Math.tanh(Math.abs(value ?? 0));
  const colour = value < 0 ? "--orange" : "--blue";
  return `color-mix(in srgb, var(${colour}) ${percentage}%, var(--background))`;
}

function setSource(image, source) {
  image.hidden = !source;
  if (source) {
    image.src = source;
  }
}

// Returns the element of one replay, and a function that shows the sample at an index.
function createPlayer(replay) {
  const frame = createElement("img", { class: "frame", alt: "The env" });
  const planes = createElement("img", { class: "input-planes", alt: "The planes that it reads" });
  const status = createElement("p", { class: "note" });
  const { svg, circles } = drawNetwork(replay.network, NETWORK_WIDTH, false);
  const outputs = createValueTable("Outputs", replay.outputNames);
  const observations = createValueTable("Observation", replay.observationNames);
  const heading = createElement("h3", {}, `Generation ${replay.generation}`);
  const children = [heading, frame, status, planes, svg, outputs.table, observations.table];

  const showSample = (index) => {
    const { samples } = replay;
    const sample = samples[Math.min(index, samples.length - 1)];
    // The last sample follows the last step, so it has no activations of its own.
    const decision = sample.outputs ? sample : (samples.at(-2) ?? {});
    setSource(frame, sample.frame);
    setSource(planes, decision.input);
    status.textContent =
      `Step ${sample.step}: reward ${formatNumber(sample.reward)}, ` +
      `return ${formatNumber(sample.return)}`;
    outputs.setValues(decision.outputs);
    observations.setValues(decision.observation);
    for (const [nodeIndex, circle] of circles.entries()) {
      circle.style.fill = getActivationColour(decision.activations?.[nodeIndex]);
    }
  };
  return { element: createElement("article", {}, ...children), showSample };
}

export class ReplayView {
  #button = getElement("play");
  #scrubber = getElement("scrubber");
  #players = [];
  #secondsPerSample;
  #timer;

  constructor() {
    this.#button.addEventListener("click", () => (this.#timer ? this.#pause() : this.#play()));
    this.#scrubber.addEventListener("input", () => {
      this.#pause();
      this.#showSamples();
    });
  }

  update(replays) {
    getElement("replay-section").hidden = replays.length === 0;
    this.#players = replays.map(createPlayer);
    this.#secondsPerSample = replays[0]?.secondsPerSample;
    this.#scrubber.max = Math.max(1, ...replays.map(({ samples }) => samples.length)) - 1;
    getElement("replays").replaceChildren(...this.#players.map(({ element }) => element));
    this.#showSamples();
  }

  #play() {
    this.#button.textContent = "Pause";
    this.#timer = setInterval(() => {
      this.#scrubber.value = (this.#scrubber.valueAsNumber + 1) % (Number(this.#scrubber.max) + 1);
      this.#showSamples();
    }, 1000 * this.#secondsPerSample);
  }

  #pause() {
    this.#button.textContent = "Play";
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #showSamples() {
    for (const { showSample } of this.#players) {
      showSample(this.#scrubber.valueAsNumber);
    }
  }
}
