// Creating elements. Strings always become text nodes, so users' names cannot become markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function getElement(id) {
  return document.getElementById(id);
}

export function formatNumber(value) {
  return value?.toLocaleString("en", { maximumSignificantDigits: 4 }) ?? "not finite";
}
