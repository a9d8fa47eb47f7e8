// Chart.js in the colours of style.css.
"use strict";

const charts = (() => {
  const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

  // Labelled dashed lines for targets and budgets: options.plugins.rules.lines = [{axis, value, label}].
  const rules = {
    id: "rules",
    beforeDatasetsDraw({ ctx, chartArea: area, scales }, _, { lines = [] }) {
      ctx.save();
      ctx.strokeStyle = ctx.fillStyle = color("muted");
      ctx.font = `12px ${Chart.defaults.font.family}`;
      ctx.setLineDash([4, 4]);
      for (const { axis, value, label } of lines) {
        const scale = scales[axis];
        if (value < scale.min || value > scale.max) continue;
        const at = scale.getPixelForValue(value);
        ctx.beginPath();
        ctx.moveTo(...(axis === "x" ? [at, area.top] : [area.left, at]));
        ctx.lineTo(...(axis === "x" ? [at, area.bottom] : [area.right, at]));
        ctx.stroke();
        const flipped = axis === "y" || at > (area.left + area.right) / 2;
        ctx.textAlign = flipped ? "right" : "left";
        ctx.fillText(label, ...(axis === "x" ? [at + (flipped ? -6 : 6), area.bottom - 8] : [area.right - 4, at + 15]));
      }
      ctx.restore();
    },
  };
  Chart.register(rules);
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.animation = false;
  Chart.defaults.maintainAspectRatio = false;

  function axis({ title, format, ticks, ...rest }) {
    return {
      title: { display: Boolean(title), text: title, color: color("muted") },
      ticks: { color: color("muted"), maxRotation: 0, ...(format && { callback: format }), ...ticks },
      grid: { color: color("grid") },
      border: { display: false },
      ...rest,
    };
  }

  /** A logarithmic axis with ticks at 1, 2 and 5, or only at 1 when it spans many decades. */
  function logAxis(min, max, rest) {
    const steps = max / min > 2000 ? [1] : [1, 2, 5];
    const values = [];
    for (let decade = 10 ** Math.floor(Math.log10(min)); decade <= max; decade *= 10) {
      values.push(...steps.map((step) => step * decade).filter((value) => value >= min && value <= max));
    }
    const afterBuildTicks = (scale) => (scale.ticks = values.map((value) => ({ value })));
    return { type: "logarithmic", min, max, afterBuildTicks, ...rest };
  }

  const series = (label, data, hue, rest) => ({
    label,
    data,
    borderColor: color(hue),
    backgroundColor: color(hue),
    borderWidth: 2,
    pointRadius: 3,
    pointHitRadius: 8,
    ...rest,
  });

  /** Draw on a canvas, replacing what it held. `onPick` gets the dataset's position and the point's. */
  function draw(canvas, { type = "line", labels, datasets, x, y, lines, tooltip, onPick }) {
    Chart.getChart(canvas)?.destroy();
    const legend = { color: color("text"), usePointStyle: true, boxHeight: 7, boxWidth: 7 };
    return new Chart(canvas, {
      type,
      data: { labels, datasets },
      options: {
        scales: { x: axis(x), y: axis(y) },
        interaction: type === "line" ? { mode: "index", intersect: false } : { mode: "nearest" },
        // Deferred, because picking may redraw this chart while it is still handling the click.
        onClick: (_, [hit]) => hit && onPick && setTimeout(onPick, 0, hit.datasetIndex, hit.index),
        onHover: (_, hits) => (canvas.style.cursor = hits.length && onPick ? "pointer" : ""),
        plugins: {
          rules: { lines },
          legend: { align: "start", labels: { ...legend, filter: (item) => item.text } },
          tooltip: { padding: 10, displayColors: type === "line", ...tooltip },
        },
      },
    });
  }

  const onThemeChange = (redraw) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

  return { color, draw, logAxis, onThemeChange, series };
})();
