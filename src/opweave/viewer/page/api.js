// Calls to the server. The token is kept in memory alone, so a reload asks for it again.

// A proxy may add a prefix to the page's path, with or without a slash at its end.
const BASE_URL = location.origin + location.pathname.replace(/\/?$/, "/");

class NoAnswerError extends Error {}

class Api {
  #token = "";
  #form = byId("token-form");

  constructor(onToken) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#token = byId("token").value;
      this.#form.reset();
      this.#form.hidden = true;
      onToken();
    });
  }

  get needsToken() {
    return !this.#form.hidden;
  }

  async json(path, options) {
    return (await this.call(path, options)).json();
  }

  // Resolves to a response that is no failure.
  async call(path, options = {}) {
    const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
    const asking = fetch(BASE_URL + path, { ...options, headers, cache: "no-store" });
    const response = await asking.catch(() => {
      throw new NoAnswerError("The server does not answer.");
    });
    if (response.ok) return response;
    if (response.status === 401) this.#askForToken();
    const failure = await response.json().catch(() => ({}));
    if (failure.error && response.status !== 503) throw new Error(failure.error);
    // A proxy says so when the server is gone, and the server itself when it is stopping.
    const Kind = [502, 503, 504].includes(response.status) ? NoAnswerError : Error;
    throw new Kind(failure.error ?? `The server answered with the status ${response.status}.`);
  }

  #askForToken() {
    byId("token-error").textContent = this.#token ? "The server refused that token." : "";
    this.#form.hidden = false;
    byId("token").focus();
  }
}
