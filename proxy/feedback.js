// <splitvane-feedback exchange="ID">: thumbs and a comment on one answer and, on some tasks, "Did this solve it?".
// It has no shadow root and no styles, so the page's own CSS applies.
(() => {
  const endpoint = new URL("feedback", document.currentScript.src);
  const TEXTS = {
    rate: "Rate this answer",
    up: "Helpful",
    down: "Not helpful",
    question: "Did this solve it?",
    yes: "Yes",
    no: "No",
    comment: "Tell us more (optional)",
    send: "Send",
    thanks: "Thank you.",
    failed: "That was not sent. Please try again.",
  };

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  class Feedback extends HTMLElement {
    static observedAttributes = ["exchange"];
    #shown = null;
    #sending = Promise.resolve();

    connectedCallback() {
      this.attributeChangedCallback();
    }

    attributeChangedCallback() {
      const id = this.getAttribute("exchange");
      if (!this.isConnected || id === this.#shown) return;
      this.#shown = id;
      this.replaceChildren(...(id ? this.#parts(id) : []));
    }

    #text(name) {
      return this.getAttribute(`text-${name}`) ?? TEXTS[name];
    }

    #parts(id) {
      const status = make("span", { className: "splitvane-status", role: "status" });
      const box = make("textarea", { maxLength: 10000, required: true, rows: 2 });
      const label = make("label", {}, this.#text("comment"), " ", box);
      const form = make("form", { className: "splitvane-comment", hidden: true }, label, make("button", {}, this.#text("send")));

      // One at a time, so that the last click is the one that counts.
      const send = (feedback, done) => {
        this.#sending = this.#sending.then(async () => {
          status.textContent = "";
          const body = JSON.stringify({ id, ...feedback() });
          const ok = await fetch(endpoint, { method: "POST", body, keepalive: true }).then((reply) => reply.ok, () => false);
          status.textContent = this.#text(ok ? "thanks" : "failed");
          if (ok) done();
        });
      };

      const choice = (metric, title, yes, no) => {
        const buttons = [yes, no].map((name) =>
          make("button", { type: "button", className: `splitvane-${name}`, ariaPressed: "false" }, this.#text(name)),
        );
        for (const button of buttons) {
          button.onclick = () => {
            const pressed = () => button.ariaPressed === "true";
            send(
              () => ({ metric, value: pressed() ? null : button === buttons[0] }),
              () => {
                const chosen = pressed() ? null : button;
                for (const each of buttons) each.ariaPressed = String(each === chosen);
                form.hidden = false;
              },
            );
          };
        }
        const caption = metric === "thumbs" ? [] : [make("span", { ariaHidden: "true" }, this.#text(title), " ")];
        const group = { className: `splitvane-${title}`, role: "group", ariaLabel: this.#text(title) };
        return make("div", group, ...caption, buttons[0], " ", buttons[1]);
      };

      form.onsubmit = (event) => {
        event.preventDefault();
        send(() => ({ comment: box.value }), () => form.reset());
      };
      // The proxy marks the tasks that it picked in their exchanges' ids. See ids.py.
      const asks = parseInt(id[21], 16) % 2 === 1;
      const question = asks ? [choice("asked_solved", "question", "yes", "no")] : [];
      return [...question, choice("thumbs", "rate", "up", "down"), form, status];
    }
  }

  if (!customElements.get("splitvane-feedback")) customElements.define("splitvane-feedback", Feedback);
})();
