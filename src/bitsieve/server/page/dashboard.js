"use strict";

(() => {
  const { byId, el, fill, format, stat } = ui;
  const REFRESH_MS = 2000;
  const SHOWN_CHARACTERS = 300;
  let token = "";
  let latest = null;

  // A 64-bit id must not pass through a float.
  const wholeNumbers = (_, value, { source } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  const parse = (text) => JSON.parse(text, wholeNumbers);
  const asText = (value) => [value, value?.$date].find((each) => typeof each === "string") ?? JSON.stringify(value);

  async function ask(path, body) {
    const request = { headers: token ? { Authorization: `Bearer ${token}` } : {} };
    const response = await fetch(path, body ? { ...request, method: "POST", body: JSON.stringify(body) } : request).catch(() => {
      throw new Error("The server did not answer. Is it still running?");
    });
    const answer = parse(await response.text());
    if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
    return answer;
  }

  const shown = (value, write) => (value == null ? "\u2013" : write(value));
  const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hour12: false });

  function verdict({ figures, target, monitored, info }) {
    if (!monitored) return ["", "The quality monitor is off"];
    if (info.plan.rescore === null) return ["", "Recall cannot be measured without stored rows"];
    if (figures.recall == null) return ["", "Waiting for queries"];
    if (target === null) return ["", "The plan sets a shortlist, not a recall target"];
    const low = figures.recall + 2 * figures.recall_error < target;
    return [low ? "bad" : "good", `Recall ${low ? "is below" : "holds"} its ${format.percent(target)} target`];
  }

  function showSummary(state) {
    const { info, figures, history } = state;
    const [tone, words] = verdict(state);
    fill(byId("verdict"), words).className = `badge ${tone}`;
    fill(byId("name"), state.name);
    const facts = [`${format.count(info.rows)} rows`, `${info.dim} dimensions`, info.metric, info.model];
    facts.push(`${info.plan.encoding}, ${info.code_bytes} bytes a code`, state.read_only && "read-only");
    fill(byId("summary"), facts.filter(Boolean).join(" \u00b7 "));

    const busy = history.findLast((point) => point.p50 != null) ?? {};
    const sampled = `${figures.recall_exact ? "" : "provisional, "}${figures.recall_queries} queries, ${clock(figures.recall_time)}`;
    const others = ["p50", "p95"].map((rank) => el("div", `${rank} ${shown(busy[rank], format.milliseconds)}`));
    fill(
      byId("stats"),
      stat("Recall", shown(figures.recall, format.percent), figures.recall != null && sampled),
      stat("nDCG@10", shown(figures.ndcg, (value) => value.toFixed(3)), figures.ndcg == null ? "needs judged queries" : "judged queries"),
      stat("Latency, p99", shown(busy.p99, format.milliseconds), busy.p50 != null && others),
      stat("Queries a second", format.count(Math.round(history.at(-1)?.rate ?? 0)), "all workers"),
      stat("RAM", format.bytes(info.ram_bytes), `float32: ${format.bytes(4 * info.rows * info.dim)}`),
      stat("Disk", format.bytes(info.disk_bytes), `${format.count(info.deleted_rows ?? 0)} deleted rows`),
    );

    const { migration } = info;
    byId("migration").hidden = !migration;
    if (!migration) return;
    const total = migration.done + migration.pending;
    const stage = migration.swapped ? "Swapped to" : "Migrating to";
    const progress = `${format.count(migration.done)} of ${format.count(total)} rows have both models' vectors`;
    fill(byId("migration-text"), `${stage} ${migration.model}: ${progress}`);
    byId("migration-bar").value = total ? migration.done / total : 1;
  }

  function showCharts({ history, target }) {
    const x = { type: "linear", min: history[0]?.time, max: history.at(-1)?.time, format: clock };
    x.ticks = { maxTicksLimit: 5, includeBounds: false, precision: 0 };

    function plot(id, lines, write, y, rules) {
      const datasets = lines
        .filter(([, key]) => history.some((point) => point[key] != null))
        .map(([label, key, hue, rest]) => {
          const data = history.map((point) => ({ x: point.time, y: point[key] ?? null }));
          const alone = ({ dataIndex: i }) => (data[i - 1]?.y == null && data[i + 1]?.y == null ? 2.5 : 0);
          return charts.series(label, data, hue, { pointRadius: alone, clip: 4, ...rest });
        });
      const callbacks = {
        title: ([item]) => clock(item.parsed.x),
        label: (item) => `${item.dataset.label}: ${shown(item.parsed.y, write)}`,
      };
      const axis = { format: write, ticks: { maxTicksLimit: 6 }, ...y };
      charts.draw(byId(id), { datasets, x, y: axis, lines: rules, tooltip: { callbacks } });
    }

    const dashed = { borderDash: [5, 4] };
    const quality = [["Recall", "recall", "accent"], ["At the shortlist", "shortlist_recall", "good", dashed], ["nDCG@10", "ndcg", "second"]];
    const rules = target ? [{ axis: "y", value: target, label: "target" }] : [];
    plot("quality", quality, (value) => value.toFixed(2), { suggestedMin: 0.8, max: 1 }, rules);
    plot("latency", [["p50", "p50", "accent"], ["p95", "p95", "second"], ["p99", "p99", "bad"]], format.milliseconds, { min: 0 });
    plot("size", [["RAM", "ram_bytes", "accent"], ["Disk", "disk_bytes", "second"]], format.bytes, { min: 0 });
    const drift = [["Rows written since", "unfitted", "accent"], ["Of those, unlike the fitted rows", "drift", "second"]];
    plot("drift", drift, format.percent, { min: 0, suggestedMax: 0.1 });
  }

  async function refresh() {
    try {
      latest = await ask("stats");
      byId("login").hidden = true;
      byId("content").hidden = false;
      fill(byId("trouble"));
      showSummary(latest);
      if (!document.querySelector("canvas:hover")) showCharts(latest); // redrawing would close a tooltip
    } catch (error) {
      const locked = error.status === 401;
      byId("login").hidden = !locked;
      fill(byId("trouble"), locked ? token && "That is not the server's token." : error.message).normalize();
    }
  }

  function typed(id, what) {
    try {
      return parse(byId(id).value);
    } catch {
      throw new Error(`That is not ${what}.`);
    }
  }

  async function query() {
    const [mode, text] = [byId("mode").value, byId("query").value];
    if (mode === "text") return { text };
    if (mode === "vector") return { vector: typed("query", "a JSON list of numbers"), model: latest.info.model };
    const row = await ask("get", { ids: [latest.info.id_type === "int" ? typed("query", "a whole number") : text] });
    return { vector: row.vectors[0], model: row.model };
  }

  function field([key, value]) {
    const text = asText(value);
    return el("div", el("span.key", key), text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}\u2026` : text);
  }

  byId("search").onsubmit = async (event) => {
    event.preventDefault();
    try {
      const where = byId("where").value.trim() ? typed("where", "a JSON filter") : null;
      const { ids, scores, metadata } = await ask("search", { ...(await query()), where, with_metadata: true });
      const rows = ids.map((id, i) =>
        el("tr", el("td", asText(id)), el("td", scores[i].toFixed(4)), el("td", Object.entries(metadata[i]).map(field))),
      );
      const head = el("thead", el("tr", ["Id", "Score", "Metadata"].map((name) => el("th", name))));
      fill(byId("results"), rows.length ? el("table", head, el("tbody", rows)) : el("p.muted", "No row matches."));
      fill(byId("search-error"));
    } catch (error) {
      fill(byId("results"));
      fill(byId("search-error"), error.message);
    }
  };

  byId("login").onsubmit = (event) => {
    event.preventDefault();
    token = byId("token").value.trim();
    refresh();
  };

  charts.onThemeChange(() => latest && showCharts(latest));
  (async function poll() {
    if (!document.hidden) await refresh();
    setTimeout(poll, REFRESH_MS);
  })();
})();
