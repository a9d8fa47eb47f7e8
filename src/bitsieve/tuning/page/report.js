"use strict";

(() => {
  const { data, byId, el, fill, format, stat, copyable } = ui;
  const { goal, trials, measure } = data;
  const { percent, bytes, count, milliseconds } = format;
  const judged = data.data.judged_queries > 0;
  const baseline = trials.find((trial) => trial.baseline);
  const first = trials[data.shown];
  const keptLabel = judged ? `${measure} kept` : measure;
  const targetLine = { axis: "y", value: goal.retain, label: `Target ${+(goal.retain * 100).toFixed(4)}%` };
  const shareAxis = { format: (share) => `${+(share * 100).toFixed(1)}%` };
  const items = (sentences) => sentences.map((sentence) => el("li", sentence));
  const interval = (trial) => `${percent(trial.share_low)} to ${percent(trial.share_high)}`;
  let current = first;

  // The three controls, most significant first: each offers what was run for the ones before it.
  const controls = {
    encoding: { order: (a, b) => a.encoding.localeCompare(b.encoding), name: (trial) => trial.encoding },
    size: { order: (a, b) => a.code_bytes - b.code_bytes, name: (trial) => trial.size },
    shortlist: {
      order: (a, b) => a.shortlist - b.shortlist,
      name: ({ shortlist }) => (shortlist ? `${count(shortlist)} (${+(shortlist / goal.k).toFixed(1)}x)` : "None"),
    },
  };
  const keys = Object.keys(controls);

  /** One trial for each value of `key`, among those that share the `fixed` keys with the current one. */
  function along(key, fixed) {
    const alike = trials.filter((trial) => fixed.every((other) => trial[other] === current[other]));
    const distance = (trial) =>
      100 * Math.abs(Math.log((trial.plan.dims ?? data.data.dim) / (current.plan.dims ?? data.data.dim))) +
      (trial.plan.code_bytes ? 10 * Math.abs(Math.log(trial.code_bytes / current.code_bytes)) : 0) +
      Math.abs(Math.log((trial.shortlist + 1) / (current.shortlist + 1))) / 10;
    alike.sort((a, b) => distance(b) - distance(a)); // the nearest is set last, and so is kept
    const nearest = new Map([...alike, current].map((trial) => [trial[key], trial]));
    return [...nearest.values()].sort(controls[key].order);
  }

  function showControls() {
    keys.forEach((key, position) => {
      const offered = along(key, keys.slice(0, position));
      const select = fill(byId(key), offered.map((trial) => el("option", controls[key].name(trial))));
      select.selectedIndex = offered.indexOf(current);
      select.onchange = () => pick(offered[select.selectedIndex]);
    });
    byId("reset").disabled = current === first;
  }

  function showFigures() {
    const trial = current;
    const [badge, text] = trial.chosen
      ? [el("span.badge.good", "Recommended"), "The cheapest setting of the sweep that clears every budget."]
      : trial.fails.length
        ? [el("span.badge.bad", "Does not clear"), `It ${trial.reasons.join(", and ")}.`]
        : [el("span.badge.good", "Clears"), "It keeps the quality within every budget."];
    fill(byId("status"), badge, text);
    const atShortlist = trial.shortlist_recall == null ? "against exact search" : `${percent(trial.shortlist_recall)} shortlisted`;
    fill(
      byId("stats"),
      stat(keptLabel, percent(trial.share), interval(trial)),
      judged && stat(measure, trial.ndcg.toFixed(3), `RR ${trial.rr.toFixed(3)}, R ${trial.r.toFixed(3)}`),
      judged && stat(`recall@${goal.k}`, percent(trial.recall), atShortlist),
      stat("RAM", bytes(trial.ram_bytes), `${count(trial.code_bytes)} B a code`),
      stat("Disk", bytes(trial.disk_bytes), `float32: ${bytes(baseline.disk_bytes)}`),
      stat("Latency, p95", milliseconds(trial.p95_ms), `p50 ${milliseconds(trial.p50_ms)}`),
      trial.monthly_bill != null &&
        stat("Monthly bill", format.money(trial.monthly_bill), `float32: ${format.money(baseline.monthly_bill)}`),
    );
    fill(byId("setting-command"), !trial.chosen && copyable(trial.command));
  }

  function drawAlong(key, title, tick) {
    const points = along(key, keys.filter((other) => other !== key));
    const line = (label, field, hue, rest) =>
      charts.series(label, points.map((trial) => trial[field]), hue, {
        pointRadius: points.map((trial) => (trial === current ? 6 : 3)),
        ...rest,
      });
    const highest = Math.max(1, ...points.map((trial) => trial.share_high));
    const lowest = Math.min(goal.retain - 0.02, ...points.map((trial) => trial.recall));
    const band = { borderWidth: 0, pointRadius: 0, pointHoverRadius: 0 };
    charts.draw(byId(`by-${key}`), {
      labels: points.map(tick),
      datasets: [
        line(keptLabel, "share", "accent"),
        ...(judged ? [line(`recall@${goal.k}`, "recall", "second", { pointStyle: "rect" })] : []),
        line("", "share_low", "accent-soft", band),
        line("", "share_high", "accent-soft", { ...band, fill: "-1" }),
      ],
      x: { title, offset: true, grid: { display: false } },
      y: {
        ...shareAxis,
        suggestedMin: goal.retain - 0.02,
        max: highest + (highest - lowest) / 25,
        ticks: { maxTicksLimit: 8, includeBounds: false },
      },
      lines: [targetLine],
      tooltip: {
        filter: (item) => item.dataset.label,
        callbacks: {
          title: ([item]) => item && points[item.dataIndex].setting,
          label: (item) => ` ${item.dataset.label}: ${percent(item.raw)}`,
        },
      },
      onPick: (_, index) => pick(points[index]),
    });
  }

  function drawFrontier() {
    const ring = { backgroundColor: "transparent", pointRadius: 10, pointHoverRadius: 11 };
    const groups = [
      ["Recommended", (trial) => trial.chosen, "good", { pointRadius: 6, pointHoverRadius: 7 }],
      ["Knee", (trial) => trial.knee, "second", { pointStyle: "rectRot", pointRadius: 7, pointHoverRadius: 8 }],
      ["Selected", (trial) => trial === current, "text", { ...ring, borderWidth: 1.5 }],
      ["Frontier", (trial) => trial.frontier, "accent", { showLine: true }],
      ["Too slow", (trial) => trial.fails.includes("latency"), "bad", { pointStyle: "crossRot", borderWidth: 1 }],
      ["Other settings", (trial) => !trial.fails.includes("latency"), "faint", { borderWidth: 0, pointHitRadius: 2 }],
    ]
      .map(([label, test, hue, style]) => ({ label, members: trials.filter(test), hue, style }))
      .filter(({ members }) => members.length);
    const sizes = [...trials.map((trial) => trial.ram_bytes), goal.memory_bytes ?? baseline.ram_bytes];
    // The decision is made near the top, so the axis stops just under the frontier and not at the worst setting.
    const marked = trials.filter((trial) => trial.frontier || trial === current).map((trial) => trial.share);
    const lowest = Math.max(0, Math.floor((Math.min(goal.retain - 0.05, ...marked) - 0.01) * 20) / 20);
    const budget = goal.memory_bytes && { axis: "x", value: goal.memory_bytes, label: `Budget ${bytes(goal.memory_bytes)}` };
    const trialAt = (dataset, index) => groups[dataset].members[index];
    charts.draw(byId("frontier"), {
      type: "scatter",
      datasets: groups.map(({ label, members, hue, style }) =>
        charts.series(label, members.map((trial) => ({ x: trial.ram_bytes, y: trial.share })), hue, style),
      ),
      x: charts.logAxis(Math.min(...sizes) / 1.5, Math.max(...sizes) * 1.3, {
        title: `RAM at ${count(goal.rows)} rows`,
        format: bytes,
      }),
      y: { ...shareAxis, title: keptLabel, min: lowest, suggestedMax: 1.01 },
      lines: [targetLine, budget].filter(Boolean),
      tooltip: {
        filter: (_, position) => position === 0,
        callbacks: {
          title: ([item]) => item && trialAt(item.datasetIndex, item.dataIndex).setting,
          label(item) {
            const trial = trialAt(item.datasetIndex, item.dataIndex);
            const figures = `${percent(trial.share)} in ${bytes(trial.ram_bytes)}, ${milliseconds(trial.p95_ms)} at p95`;
            return [figures, ...trial.reasons];
          },
        },
      },
      onPick: (dataset, index) => pick(trialAt(dataset, index)),
    });
  }

  function drawCharts() {
    drawAlong("shortlist", "Rows rescored", ({ shortlist }) => (shortlist ? count(shortlist) : "None"));
    const sized = Boolean(current.plan.code_bytes);
    drawAlong("size", sized ? "Code size" : "Dimensions", (trial) => (sized ? trial.size.split(" in ") : trial.size.split(" ")[0]));
    drawFrontier();
  }

  function showTable() {
    const columns = [
      ["RAM", "", (trial) => bytes(trial.ram_bytes)],
      baseline.monthly_bill != null && ["A month", ".wide-only", (trial) => format.money(trial.monthly_bill)],
      [keptLabel, "", (trial) => percent(trial.share)],
      ["95% interval", ".wide-only", interval],
      judged && [`recall@${goal.k}`, ".wide-only", (trial) => percent(trial.recall)],
      ["p95", "", (trial) => milliseconds(trial.p95_ms)],
    ].filter(Boolean);
    const listed = trials.filter((trial) => trial.frontier || trial.baseline || trial === first);
    const rows = listed.map((trial) => {
      const marks = [
        trial.chosen && el("span.badge.good", "Recommended"),
        trial.knee && el("span.badge.warn", "Knee"),
        trial.baseline && el("span.badge", "Exact"),
      ];
      const cells = columns.map(([, style, cell]) => el(`td${style}`, cell(trial)));
      const row = el("tr", el("td", el("button.link", trial.setting), marks), cells);
      row.onclick = () => pick(trial);
      return row;
    });
    const head = el("tr", el("th", "Setting"), columns.map(([name, style]) => el(`th${style}`, name)));
    fill(byId("frontier-table"), el("thead", head), el("tbody", rows));
    return () => rows.forEach((row, at) => row.classList.toggle("current", listed[at] === current));
  }

  const named = ({ id, text }) => [el("span.id", id), text && el("span", text)];

  function resultList(title, side, other, absent) {
    const results = side.rows.map((row, rank) => {
      const grade = side.grades[rank];
      const label = el("span.document", named(data.documents[row]));
      label.title = data.documents[row].text;
      return el(
        grade ? "li.relevant" : "li",
        el("span.rank", String(rank + 1)),
        label,
        grade > 0 && el("span.badge.good", grade > 1 ? `Grade ${grade}` : "Relevant"),
        !other.rows.includes(row) && absent(),
      );
    });
    return el("div", el("h3", `${title}: ${measure} ${side.score.toFixed(3)}`), el("ol.results", results));
  }

  function showLosses() {
    const total = data.data.judged_queries || data.data.queries;
    const better = judged ? ` and ${count(current.queries_better)} higher` : "";
    fill(
      byId("losses-summary"),
      `With ${current.setting}: of ${count(total)} queries, ${count(current.queries_worse)} scored lower${better} than with exact search.`,
      current.losses.length > current.queries_worse && " Those with no loss are listed for how much their results changed.",
    );
    const panels = current.losses.map((loss) => {
      const exact = data.queries[loss.query];
      const change = el(loss.score < exact.score ? "span.badge.bad" : "span.badge", `${exact.score.toFixed(2)} \u2192 ${loss.score.toFixed(2)}`);
      return el(
        "details",
        el("summary", change, el("span", named(exact))),
        el(
          "div.columns",
          resultList("Exact search", exact, loss, () => el("span.badge.bad", "Lost")),
          resultList("This setting", loss, exact, () => el("span.badge", "New")),
        ),
      );
    });
    if (panels.length) panels[0].open = true;
    fill(byId("losses"), panels).hidden = !panels.length;
  }

  function showEquivalents() {
    const badges = { same: ["good", "Same code"], close: ["warn", "Close"], none: ["bad", "No equivalent"] };
    fill(byId("equivalents-summary"), `The nearest to ${current.setting}. The figures above are bitsieve's; measure these before relying on them.`);
    const blocks = current.equivalents.map(({ system, match, note, code }) => {
      const [tone, verdict] = badges[match];
      const about = el("div", el("h3", system, el(`span.badge.${tone}`, verdict)), el("p.muted", note));
      return el("div.equivalent", about, copyable(code));
    });
    fill(byId("equivalents"), blocks);
  }

  function showVerdict() {
    const { name, synthetic, rows, dim, metric, queries, judged_queries } = data.data;
    const facts = [
      name,
      synthetic && "synthetic",
      `${count(rows)} \u00d7 ${dim}, ${metric}`,
      judged ? `${count(judged_queries)} judged queries` : `${count(queries)} queries`,
      `${count(trials.length)} settings`,
    ];
    fill(byId("dataset"), facts.filter(Boolean).join(" \u00b7 "));
    byId("verdict").classList.toggle("failed", !data.plan);
    fill(byId("verdict-badge"), data.plan ? "Recommendation" : "Nothing clears").classList.add(data.plan ? "good" : "bad");
    fill(byId("headline"), data.headline);
    fill(byId("command"), data.command && copyable(data.command)).hidden = !data.command;
    for (const list of ["explanation", "cautions", "disagreements"]) fill(byId(list), items(data[list]));
    byId("disagreements-card").hidden = !data.disagreements.length;
    byId("diagnosis-card").hidden = !data.diagnosis;
    if (!data.diagnosis) return;
    const findings = Object.entries(data.diagnosis.sentences);
    fill(byId("diagnosis-sample"), `Measured on ${data.diagnosis.rows < rows ? "a sample of" : "all"} ${count(data.diagnosis.rows)} rows.`);
    fill(byId("diagnosis"), findings.map(([topic, finding]) => el("div", el("dt", topic), el("dd", finding))));
  }

  const form = byId("live-form");
  const choiceFields = ["center", "rotate"];
  const numberFields = ["dims", "bits", "code_bytes"];

  function showRelevantFields() {
    for (const label of form.querySelectorAll("[data-for]")) {
      label.hidden = label.control.disabled = !label.dataset.for.split(" ").includes(form.elements.encoding.value);
    }
  }

  function fillForm() {
    const { elements } = form;
    elements.encoding.value = current.plan.encoding;
    elements.shortlist.value = current.shortlist;
    for (const name of numberFields) elements[name].value = current.plan[name] ?? "";
    for (const name of choiceFields) elements[name].value = JSON.stringify(current.plan[name]);
    showRelevantFields();
  }

  async function runSetting(event) {
    event.preventDefault();
    const values = new FormData(form);
    const plan = { encoding: values.get("encoding") };
    for (const name of numberFields) plan[name] = values.get(name) ? Number(values.get(name)) : null;
    for (const name of choiceFields) plan[name] = JSON.parse(values.get(name));
    fill(byId("live-error"));
    fill(byId("run"), "Running\u2026").disabled = true;
    try {
      const answer = await ui.post("trial", { plan, shortlist: Number(values.get("shortlist")) });
      Object.assign(data.queries, answer.queries);
      Object.assign(data.documents, answer.documents);
      const [trial] = answer.trials;
      const known = trials.find((other) => other.setting === trial.setting);
      if (!known) trials.push(trial);
      pick(known ?? trial);
    } catch (error) {
      fill(byId("live-error"), error.message);
    } finally {
      fill(byId("run"), "Run").disabled = false;
    }
  }

  function pick(trial) {
    current = trial;
    for (const show of [showControls, showFigures, drawCharts, markRow, showLosses, showEquivalents, fillForm]) show();
  }

  showVerdict();
  const markRow = showTable();
  byId("reset").onclick = () => pick(first);
  byId("live").hidden = !data.live;
  form.elements.dims.max = data.data.dim;
  form.elements.encoding.onchange = () => {
    // What suited the last encoding may be refused by this one.
    for (const name of choiceFields) form.elements[name].value = "null";
    form.elements.bits.value = form.elements.code_bytes.value = "";
    showRelevantFields();
  };
  form.onsubmit = runSetting;
  charts.onThemeChange(drawCharts);
  pick(first);
})();
