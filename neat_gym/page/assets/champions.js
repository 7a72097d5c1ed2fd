// The section that shows one of the run's champions.

import { formatNumber, getElement } from "elements.js";
import { drawNetwork } from "network.js";

const LEGEND =
  "Blue links are positive, orange ones negative, and dashed ones recurrent. Genes that the " +
  "previous kept champion lacked are highlighted. Point at a node or a link for its values.";

function describeChampion(champion, shownLinkCount) {
  const parts = [`${champion.hiddenNodeCount} hidden nodes`, `${champion.linkCount} links`];
  if (champion.score !== null) {
    parts.unshift(`score ${formatNumber(champion.score)}`);
  }
  if (shownLinkCount < champion.linkCount) {
    parts.push(`of which the strongest ${shownLinkCount} are drawn`);
  }
  return `Generation ${champion.generation}: ${parts.join(", ")}.`;
}

export class ChampionView {
  #champions = [];
  #slider = getElement("champion");
  #allLinks = getElement("all-links");
  #container = getElement("network");
  #generation = Infinity;
  #onSelect;

  // `onSelect` receives the generation of each champion that is shown.
  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#slider.addEventListener("input", () => {
      this.selectGeneration(this.#champions[this.#slider.value].generation);
    });
    this.#allLinks.addEventListener("input", () => this.#draw());
    window.addEventListener("resize", () => this.#draw());
    for (const type of ["pointerover", "focusin"]) {
      this.#container.addEventListener(type, ({ target }) => {
        getElement("gene-text").textContent = target.matches(".gene") ? target.textContent : LEGEND;
      });
    }
  }

  update(champions) {
    this.#champions = champions;
    getElement("champion-section").hidden = champions.length === 0;
    this.#slider.max = champions.length - 1;
    this.#slider.disabled = champions.length < 2;
    this.#draw();
  }

  selectGeneration(generation) {
    // The latest champion stays selected as a live run finds new ones.
    this.#generation = generation >= this.#champions.at(-1).generation ? Infinity : generation;
    this.#draw();
  }

  #draw() {
    const index = this.#champions.findLastIndex((item) => item.generation <= this.#generation);
    const champion = this.#champions[Math.max(0, index)];
    if (!champion) {
      return;
    }
    const network = (this.#allLinks.checked && champion.fullNetwork) || champion.network;
    const description = describeChampion(champion, network.links.length);
    this.#slider.value = index;
    this.#slider.setAttribute("aria-valuetext", description);
    getElement("all-links-label").hidden = !champion.fullNetwork;
    getElement("champion-text").textContent = description;
    getElement("gene-text").textContent = LEGEND;
    this.#container.replaceChildren(drawNetwork(network, this.#container.clientWidth, true).svg);
    this.#onSelect(champion.generation);
  }
}
