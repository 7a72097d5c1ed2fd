// Fitness, size and species on one axis of generations, drawn by Plotly.

import { createElement, formatNumber, getElement } from "elements.js";

const FITNESS_STYLES = {
  mean: { name: "Mean", colour: "muted", dash: "dot" },
  best: { name: "Best", colour: "blue" },
  untuned: { name: "Best, untuned", colour: "green", dash: "dash" },
  learner: { name: "Learner", colour: "purple", dash: "dashdot" },
  training_score: { name: "Champion, training env", colour: "orange", dash: "dash", shape: "hv" },
  validated: { name: "Champion", colour: "orange", width: 3, shape: "hv" },
};
// Okabe and Ito's palette for colour-blind readers.
const SPECIES_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const MAX_MARKED_POINTS = 12;

function getColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function createCurve([x, y], { name, colour, dash, shape, width = 1.5 }, yaxis) {
  const mode = x.length > MAX_MARKED_POINTS ? "lines" : "lines+markers";
  return { x, y, name, yaxis, mode, line: { color: getColour(colour), dash, shape, width } };
}

function createFitnessTraces({ fitness, hasOtherOpponents }) {
  return Object.entries(FITNESS_STYLES)
    .filter(([column]) => column in fitness)
    .map(([column, style]) => {
      const axis = column === "validated" && hasOtherOpponents ? "y4" : "y";
      return createCurve(fitness[column], style, axis);
    });
}

function createSizeTraces({ generations, links, hiddenNodes }) {
  return [
    createCurve([generations, links], { name: "Links", colour: "green" }, "y2"),
    createCurve(
      [generations, hiddenNodes],
      { name: "Hidden nodes", colour: "text", dash: "dash" },
      "y2",
    ),
  ];
}

function createSpeciesTraces(timeline, selected) {
  const createBand = (name, y, fillcolor) => ({
    x: timeline.speciesGenerations,
    y,
    name,
    fillcolor,
    yaxis: "y3",
    stackgroup: "species",
    mode: "lines",
    line: { width: 0.5, color: getColour("background") },
    showlegend: false,
    hoverinfo: "none",
  });
  const bands = timeline.species.map((species, index) => {
    let colour = SPECIES_COLOURS[index % SPECIES_COLOURS.length];
    if (selected && species !== selected) {
      colour = selected.ancestors.includes(species.id) ? `${colour}70` : getColour("surface");
    }
    return createBand(`Species ${species.id}`, species.sizes, colour);
  });
  return [...bands, createBand("Smaller species", timeline.otherSizes, getColour("muted"))];
}

function createLayout(timeline, generation) {
  const createAxis = (text, options) => ({
    title: { text, standoff: 6 },
    gridcolor: getColour("surface"),
    zeroline: false,
    automargin: true,
    ...options,
  });
  const line = { color: getColour("text"), dash: "dot", width: 1 };
  const shapes = [];
  if (generation !== undefined) {
    shapes.push({
      type: "line",
      x0: generation,
      x1: generation,
      yref: "paper",
      y0: 0,
      y1: 1,
      line,
    });
  }
  if (timeline.target !== null) {
    const [y0, y1] = [timeline.target, timeline.target];
    const label = { text: "Target", textposition: "start" };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0, y1, line, label });
  }
  const isShort = timeline.generations.length <= MAX_MARKED_POINTS;
  return {
    uirevision: "constant", // Plotly then keeps the reader's zoom when the data change.
    height: 640,
    margin: { l: 40, r: 10, t: 10, b: 40 },
    font: { color: getColour("text") },
    paper_bgcolor: getColour("background"),
    plot_bgcolor: getColour("background"),
    legend: { orientation: "h", yanchor: "bottom", y: 1.01, traceorder: "normal" },
    hovermode: "x unified",
    hoversubplots: "axis",
    grid: { rows: 3, columns: 1, subplots: [["xy"], ["xy2"], ["xy3"]] },
    xaxis: createAxis("Generation", { anchor: "y3", dtick: isShort ? 1 : undefined }),
    yaxis: createAxis(timeline.unit, { domain: [0.5, 1], range: timeline.limits?.slice() }),
    yaxis2: createAxis("Mean size", { domain: [0.27, 0.46], rangemode: "tozero" }),
    yaxis3: createAxis("Genomes by species", { domain: [0, 0.23] }),
    yaxis4: createAxis("Champion, against other opponents", {
      overlaying: "y",
      side: "right",
      showgrid: false,
      tickmode: "auto",
    }),
    shapes,
  };
}

function describeSpecies(species) {
  const { born, lastGeneration, ancestors, children } = species;
  const sentences = [
    `Species ${species.id} lived from generation ${born} to ${lastGeneration},`,
    `and its last best score was ${formatNumber(species.lastBest)}.`,
    ancestors.length
      ? `It descends from species ${ancestors.join(", from ")}.`
      : "It has no parent.",
  ];
  if (children.length) {
    sentences.push(`Species ${children.join(", ")} split off from it.`);
  }
  return sentences.join(" ");
}

export class Timeline {
  #chart = getElement("timeline");
  #select = getElement("species");
  #timeline;
  #generation;
  #onClick;

  // `onClick` receives the generation that the reader has clicked.
  constructor(onClick) {
    this.#onClick = onClick;
    this.#select.addEventListener("input", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  setData(timeline) {
    this.#timeline = timeline;
    getElement("timeline-section").hidden = !timeline;
    const selectedId = this.#select.value;
    const options = (timeline?.species ?? []).map(({ id }) => createElement("option", {}, id));
    this.#select.replaceChildren(createElement("option", { value: "" }, "All"), ...options);
    this.#select.value = selectedId;
  }

  markGeneration(generation) {
    this.#generation = generation;
    this.draw();
  }

  draw() {
    const timeline = this.#timeline;
    if (!timeline) {
      return;
    }
    const species = timeline.species.find(({ id }) => String(id) === this.#select.value);
    getElement("species-text").textContent = species ? describeSpecies(species) : "";
    const traces = [
      ...createFitnessTraces(timeline),
      ...createSizeTraces(timeline),
      ...createSpeciesTraces(timeline, species),
    ];
    const isFirstDrawing = !this.#chart.data;
    const options = { responsive: true, displayModeBar: false };
    globalThis.Plotly.react(this.#chart, traces, createLayout(timeline, this.#generation), options);
    if (isFirstDrawing) {
      this.#chart.on("plotly_click", ({ points }) => this.#onClick(points[0].x));
    }
  }
}
