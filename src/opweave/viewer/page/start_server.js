// Keeps the cards fresh, and the form and the graph in step with the chosen model.

const REFRESH_MS = 2000;
const LIST_TIMEOUT_MS = 10000;

class Dashboard {
  #models = [];
  #chosen = null;
  #shown = null;
  #graphRequest = null;
  #graph = new Graph();
  #api = new Api(() => this.refresh());
  #cards = new Cards((name) => this.#choose(name));
  #form = new RequestForm(this.#api, (name, signature) => this.#loadGraph(name, signature));

  async refresh() {
    let failure = "";
    try {
      const signal = AbortSignal.timeout(LIST_TIMEOUT_MS);
      this.#models = (await this.#api.json("opweave/models", { signal })).models;
      this.#form.serverIsBack();
      this.#choose(this.#chosen);
    } catch (error) {
      failure = `${error.message} Trying again…`;
    }
    // Writing the same text again would have a screen reader repeat it.
    if (byId("server-error").textContent !== failure) byId("server-error").textContent = failure;
    byId("cards").classList.toggle("stale", Boolean(failure));
    byId("cards-loading").hidden = true;
    byId("models").hidden = this.#api.needsToken;
  }

  async poll() {
    if (!this.#api.needsToken) await this.refresh();
    setTimeout(() => this.poll(), REFRESH_MS);
  }

  #choose(name) {
    const isServing = (each) => each.state === "AVAILABLE";
    const model = this.#models.find((each) => each.name === name) ?? this.#models.find(isServing);
    this.#chosen = model?.name;
    this.#cards.update(this.#models, this.#chosen);
    const shown = JSON.stringify([model?.name, model?.load_id]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.#replaceGraph("No version is being served.");
    this.#form.show(model);
  }

  #replaceGraph(...message) {
    this.#graphRequest?.abort();
    this.#graph.clear();
    setChildren(byId("graph-state"), message);
    byId("graph-state").hidden = false;
  }

  async #loadGraph(name, signature) {
    this.#replaceGraph("Loading the graph…");
    const { signal } = (this.#graphRequest = new AbortController());
    const query = new URLSearchParams({ signature });
    try {
      const path = `opweave/models/${encodeURIComponent(name)}/graph?${query}`;
      this.#graph.show(await this.#api.json(path, { signal }));
      byId("graph-state").hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      const retry = html("button", {}, "Try again");
      retry.addEventListener("click", () => this.#loadGraph(name, signature));
      this.#replaceGraph(html("p", { class: "error" }, error.message), retry);
    }
  }
}

new Dashboard().poll();
