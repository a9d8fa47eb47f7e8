// Building blocks for pages. Everything goes in through text nodes, so a user's text is never markup.
"use strict";

const ui = (() => {
  const byId = (id) => document.getElementById(id);

  /** el("td.number", "5") is <td class="number">5</td>. Null and false children are skipped. */
  function el(selector, ...children) {
    const [tag, ...classes] = selector.split(".");
    const node = document.createElement(tag);
    if (classes.length) node.className = classes.join(" ");
    return fill(node, ...children);
  }

  function fill(node, ...children) {
    node.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
    return node;
  }

  const figure = (value) => String(Number(value.toPrecision(3)));
  const format = {
    count: (value) => value.toLocaleString("en-US"),
    money: (value) => value.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 }),
    // Rounded down, so that a figure that misses 99% is never shown as 99.0%.
    percent: (share) => `${(Math.floor(share * 1000 + 1e-6) / 10).toFixed(1)}%`,
    milliseconds(time) {
      if (time < 0.9995) return `${figure(time * 1000)} \u00b5s`;
      return time < 999.5 ? `${figure(time)} ms` : `${figure(time / 1000)} s`;
    },
    bytes(count) {
      const units = ["B", "kB", "MB", "GB", "TB", "PB"];
      for (; count >= 999.5 && units.length > 1; count /= 1000) units.shift();
      return `${figure(count)} ${units[0]}`;
    },
  };

  const stat = (label, value, detail) => el("div.stat", el("dt", label), el("dd", value), el("dd.detail", detail));

  function copyable(text) {
    // A command wraps between its words, never at the hyphens of an option.
    const words = () => text.split(/( )/).map((part) => (part === " " ? part : el("span.word", part)));
    const code = el("code", text.includes("\n") ? text : words());
    const button = el("button.copy", "Copy");
    button.type = "button";
    button.onclick = async () => {
      try {
        await navigator.clipboard.writeText(text);
        button.textContent = "Copied";
      } catch {
        getSelection().selectAllChildren(code); // the browser withholds the clipboard
        button.textContent = "Selected";
      }
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
    return el("div.code", el("pre", code), button);
  }

  /** POST JSON and return the answer. A refusal is thrown with the "error" of its body. */
  async function post(path, body) {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(path, request).catch(() => {
      throw new Error("The server did not answer. Is it still running?");
    });
    if (response.ok) return response.json();
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.error ?? `The server answered ${response.status}.`);
  }

  return { data: JSON.parse(byId("data").textContent), byId, el, fill, format, stat, copyable, post };
})();
