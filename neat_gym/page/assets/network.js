// Drawing one network as SVG.

import { createSvgElement, formatNumber } from "elements.js";

const CHARACTER_WIDTH = 6.6;
const ROW_HEIGHT = 16;
const MAX_FOCUSABLE_GENES = 200;

function describeNode(node) {
  if (node.bias === undefined) {
    return `${node.name}: an input`;
  }
  const parts = [`${node.activation} of a ${node.aggregation}`, `bias ${formatNumber(node.bias)}`];
  if (node.timeConstant > 1) {
    parts.push(`time constant ${formatNumber(node.timeConstant)}`);
  }
  return `${node.name}: ${parts.join(", ")}${node.isNew ? ", new" : ""}`;
}

function describeLink(link, nodes) {
  const endpoints = `${nodes.get(link.source).name} to ${nodes.get(link.target).name}`;
  const delay = link.isRecurrent ? ", from the previous step" : "";
  return `${endpoints}: weight ${formatNumber(link.weight)}${delay}${link.isNew ? ", new" : ""}`;
}

function createGene(tag, attributes, description) {
  return createSvgElement(tag, attributes, createSvgElement("title", {}, description));
}

function getColumn(network, x) {
  return network.nodes.filter((node) => node.position[0] === x);
}

// Returns a function from the unit square to pixels, and the names that fit beside each column.
function createFrame(network, width, isDetailed) {
  const columns = [getColumn(network, 0), getColumn(network, 1)];
  const rowCount = Math.max(...columns.map((column) => column.length));
  const height = isDetailed ? Math.min(Math.max(280, ROW_HEIGHT * rowCount), 720) : 170;
  const maxCharacters = isDetailed ? Math.floor((0.25 * width) / CHARACTER_WIDTH) : 0;
  const [left, right] = columns.map((column) => {
    const characterCount = Math.max(0, ...column.map((node) => node.name.length));
    return 14 + CHARACTER_WIDTH * Math.min(characterCount, maxCharacters);
  });
  const toPixels = ([x, y]) => [left + x * (width - left - right), (1 - y) * height];
  const labels = (isDetailed ? columns : []).flatMap((column) => {
    const stride = Math.ceil((0.8 * ROW_HEIGHT * column.length) / height);
    return column
      .filter((_, index) => index % stride === 0)
      .map((node) => createLabel(node, toPixels(node.position), maxCharacters));
  });
  return { height, toPixels, labels };
}

function createLabel(node, [x, y], maxCharacters) {
  const isInput = node.position[0] === 0;
  const attributes = { x: x + (isInput ? -12 : 12), y, "text-anchor": isInput ? "end" : "start" };
  const isShort = node.name.length <= maxCharacters;
  const text = isShort ? node.name : `${node.name.slice(0, maxCharacters - 1)}…`;
  return createSvgElement("text", attributes, text);
}

// Returns the SVG element, and the circles in the order of `network.nodes`.
// A detailed drawing has names, marks new genes, and can be traversed by keyboard.
export function drawNetwork(network, width, isDetailed) {
  const { height, toPixels, labels } = createFrame(network, width, isDetailed);
  const nodes = new Map(network.nodes.map((node) => [node.id, node]));
  const maxWeight = Math.max(1e-9, ...network.links.map((link) => Math.abs(link.weight)));
  const maxWidth = Math.min(Math.max(40 / Math.sqrt(network.links.length + 1), 1), 5);
  const marks = [];

  const lines = network.links.map((link) => {
    const path = link.path ?? [nodes.get(link.source).position, nodes.get(link.target).position];
    const points = path.map(toPixels).join(" ");
    const strength = Math.abs(link.weight) / maxWeight;
    const lineWidth = maxWidth * (0.25 + 0.75 * strength);
    if (isDetailed && link.isNew && link.path) {
      const attributes = { points, class: "new", "stroke-width": lineWidth + 5 };
      marks.push(createSvgElement("polyline", attributes));
    }
    const attributes = {
      points,
      class: `gene ${link.weight < 0 ? "negative" : ""} ${link.isRecurrent ? "recurrent" : ""}`,
      "stroke-width": lineWidth,
      "stroke-opacity": 0.35 + 0.6 * strength,
    };
    return createGene("polyline", attributes, describeLink(link, nodes));
  });

  const circles = network.nodes.map((node) => {
    const [cx, cy] = toPixels(node.position);
    const r = Math.max(2, node.diameter * (isDetailed ? 0.55 : 0.4));
    if (isDetailed && node.isNew) {
      marks.push(
        createSvgElement("circle", { cx, cy, r, class: "new", style: "stroke-width: 10" }),
      );
    }
    return createGene("circle", { cx, cy, r, class: "gene" }, describeNode(node));
  });

  if (isDetailed && circles.length + lines.length <= MAX_FOCUSABLE_GENES) {
    for (const gene of [...circles, ...lines]) {
      gene.setAttribute("tabindex", 0);
    }
  }
  const attributes = { class: "network", viewBox: `0 0 ${width} ${height}`, role: "group" };
  const svg = createSvgElement("svg", attributes, ...marks, ...lines, ...circles, ...labels);
  return { svg, circles };
}
