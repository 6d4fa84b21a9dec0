/** @import { Metric } from "../api/types" */
import { useState } from "preact/hooks";
import { bytes, clock, counted, percent } from "../format.js";

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {(metric: Metric) => number} read
 * @property {(value: number) => string} format
 * @property {(metric: Metric) => string} capacity
 * @property {(peak: number) => number} ceiling A round number for the top of the plot.
 */

/** @type {Measure} */
export const cpu = {
  name: "CPU",
  read: (metric) => metric.cpuUsedPct,
  format: percent,
  capacity: (metric) => (metric.cpuCount ? `of ${counted(metric.cpuCount, "CPU")}` : ""),
  ceiling: (peak) => [10, 20, 50].find((top) => peak < top) ?? 100,
};

/** @type {Measure} */
export const memory = {
  name: "Memory",
  read: (metric) => metric.memUsed,
  format: bytes,
  capacity: (metric) => (metric.memTotal ? `of ${bytes(metric.memTotal)}` : ""),
  ceiling: (peak) => 2 ** Math.ceil(Math.log2(Math.max(peak * 1.1, 16 << 20))),
};

/**
 * Scales metrics into a square of 100, with time to the right.
 * @param {Measure} measure
 * @param {Metric[]} metrics
 */
function layOut(measure, metrics) {
  const top = measure.ceiling(metrics.reduce((peak, metric) => Math.max(peak, measure.read(metric)), 0));
  const start = metrics[0]?.timestampUnix ?? 0;
  const span = (metrics.at(-1)?.timestampUnix ?? 0) - start;
  const points = metrics.map((metric) => ({
    metric,
    x: span ? (100 * (metric.timestampUnix - start)) / span : 100,
    y: 100 - (100 * measure.read(metric)) / top,
  }));
  return { top, points };
}

/** @param {{ points: { x: number, y: number }[] }} props */
function Curve({ points }) {
  const line = points.length ? `M0 ${points[0].y}${points.map(({ x, y }) => `L${x.toFixed(2)} ${y.toFixed(2)}`).join("")}` : "";
  return (
    <svg class="curve" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
      <path class="area" d={line && `${line}V100H0z`} />
      <path class="line" d={line} />
    </svg>
  );
}

/** @param {{ measure: Measure, metrics: Metric[] }} props */
export function Sparkline({ measure, metrics }) {
  const last = metrics.at(-1);
  return (
    <span class="sparkline" data-measure={measure.name}>
      {last && <Curve points={layOut(measure, metrics).points} />}
      {last ? measure.format(measure.read(last)) : "–"}
    </span>
  );
}

/**
 * A plot over time. The pointer or the arrow keys pick a moment to read.
 * @param {{ measure: Measure, metrics: Metric[] }} props
 */
export function Plot({ measure, metrics }) {
  const [pickedTime, pickTime] = useState(/** @type {number | undefined} */ (undefined));
  const { top, points } = layOut(measure, metrics);
  const picked = points.find(({ metric }) => metric.timestampUnix === pickedTime);
  const shown = picked ?? points.at(-1);
  if (!shown) {
    return (
      <div class="card plot">
        <h2>{measure.name}</h2>
        <p class="muted">Not measured yet</p>
      </div>
    );
  }

  const value = measure.format(measure.read(shown.metric));
  const time = clock(shown.metric.timestampUnix * 1000);
  const index = points.indexOf(shown);
  return (
    <div class="card plot" data-measure={measure.name}>
      <h2>{measure.name}</h2>
      <p>
        <strong>{value}</strong> <span class="muted">{picked ? `at ${time}` : measure.capacity(shown.metric)}</span>
      </p>
      <div
        class="canvas"
        role="slider"
        tabIndex={0}
        aria-label={`${measure.name} over time`}
        aria-valuemax={points.length - 1}
        aria-valuenow={index}
        aria-valuetext={`${value} at ${time}`}
        onPointerMove={({ clientX, currentTarget }) => {
          const { left, width } = currentTarget.getBoundingClientRect();
          const x = (100 * (clientX - left)) / width;
          pickTime(points.reduce((best, point) => (Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best)).metric.timestampUnix);
        }}
        onKeyDown={({ key }) => {
          const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
          if (step) pickTime((points[index + step] ?? shown).metric.timestampUnix);
        }}
        onPointerLeave={() => pickTime(undefined)}
        onBlur={() => pickTime(undefined)}
      >
        <span class="scale">{measure.format(top)}</span>
        <Curve points={points} />
        <span class="dot" style={{ left: `${shown.x}%`, top: `${shown.y}%` }} />
      </div>
      <div class="axis">
        <span>{clock(metrics[0].timestampUnix * 1000)}</span>
        <span>{clock(metrics[metrics.length - 1].timestampUnix * 1000)}</span>
      </div>
    </div>
  );
}
