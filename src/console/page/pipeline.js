// The live views: the diagram with its charts, the tables and the rules.

import { call } from "./api.js";
import { figure, html, note, section, svg, table } from "./dom.js";

/** @import { Counts, Sample, Status } from "./api.js" */
/** @typedef {{x: number, y: number}} Point */

const [WIDTH, HEIGHT] = [196, 76];
const CHART_SECONDS = 600;
const IDLE_SECONDS = 10;
const COLOURS = 5;
/** @type {Record<string, string>} */
const TONES = { running: "good", copying: "good", starting: "warn", waiting: "warn", paused: "warn" };

/** @type {(status: Status) => string} */
const toneOf = (status) => TONES[status.state ?? ""] ?? "bad";

/** @type {(text: string, most: number) => string} */
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** @type {(status: Status, at: Point) => SVGElement} */
function node(status, at) {
  const isIdle = status.state === "running" && (status.idle_seconds ?? Infinity) >= IDLE_SECONDS;
  const open = status.open_exceptions
    ? `${figure(status.open_exceptions)} open exception${status.open_exceptions > 1 ? "s" : ""}`
    : "";
  return svg(
    "g",
    { class: `node ${toneOf(status)}`, transform: `translate(${at.x} ${at.y})` },
    svg("title", {}, status.name),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { x: 12, y: 24, class: "name" }, clipped(status.name, 17)),
    svg(
      "text",
      { x: 12, y: 44 },
      svg("tspan", { class: "faint" }, `${status.stage} · `),
      isIdle ? "idle" : (status.state ?? "unknown"),
    ),
    open
      ? svg("a", { href: `#exceptions?apply=${status.name}` }, svg("text", { x: 12, y: 63, class: "bad" }, open))
      : svg("text", { x: 12, y: 63, class: "faint" }, `${figure(status.received)} changes`),
  );
}

/** @type {(statuses: Status[], last: Sample | undefined) => HTMLElement} */
function diagram(statuses, last) {
  const isDown = innerWidth < 760;
  const byName = new Map(statuses.map((status) => [status.name, status]));
  /** @type {(name: string) => number} */
  const depthOf = (name) => Math.max(0, ...(byName.get(name)?.from ?? []).map((input) => depthOf(input) + 1));
  const depths = statuses.map((status) => depthOf(status.name));
  const lanes = depths.map((depth) => depths.filter((other) => other === depth).length);
  const [gap, step] = isDown ? [64, WIDTH + 16] : [128, HEIGHT + 28];
  const length = (isDown ? HEIGHT : WIDTH) + gap;
  const places = new Map(
    statuses.map((status, index) => {
      const lane = depths.slice(0, index).filter((other) => other === depths[index]).length;
      const [along, across] = [
        gap + depths[index] * length,
        4 + (lane + (Math.max(...lanes) - lanes[index]) / 2) * step,
      ];
      return [status.name, isDown ? { x: across, y: along } : { x: along, y: across }];
    }),
  );
  /** @type {(name: string, side: 0 | 1) => Point} */
  const port = (name, side) => {
    const { x, y } = places.get(name) ?? { x: 0, y: 0 };
    return isDown ? { x: x + WIDTH / 2, y: y + side * HEIGHT } : { x: x + side * WIDTH, y: y + HEIGHT / 2 };
  };
  /** @type {(status: Status) => SVGElement[]} */
  const hops = (status) => {
    const end = port(status.name, 0);
    const back = isDown ? { x: end.x, y: end.y - gap + 4 } : { x: end.x - gap + 4, y: end.y };
    const bend = isDown ? `${end.x} ${end.y - gap + 16}` : `${end.x - gap + 24} ${end.y}`;
    const starts = status.from.length > 0 ? status.from.map((input) => port(input, 1)) : [back];
    const head = isDown ? "m-5 -8 l5 8 l5 -8" : "m-8 -5 l8 5 l-8 5";
    const [rate, lag] = [last?.entries[status.name]?.rate, status.lag_seconds];
    const [x, y] = isDown ? [end.x + 10, end.y - 34] : [end.x - 100, end.y - 8];
    return [
      ...starts.map((start) =>
        svg("path", { class: "hop", d: `M${start.x} ${start.y} L${bend} L${end.x} ${end.y} ${head}` }),
      ),
      svg("text", { x, y }, typeof rate === "number" ? `${figure(rate)} /s` : "– /s"),
      svg("text", { x, y: y + (isDown ? 17 : 25), class: "faint" }, lag === null ? "lag –" : `lag ${figure(lag)} s`),
    ];
  };
  const [along, across] = [(Math.max(...depths) + 1) * length + 4, Math.max(...lanes) * step - (isDown ? 8 : 20)];
  const [width, height] = isDown ? [across, along] : [along, across];
  const boxes = statuses.map((status) => node(status, places.get(status.name) ?? { x: 0, y: 0 }));
  const picture = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, ...statuses.flatMap(hops), ...boxes);
  return html("div", { id: "diagram" }, picture);
}

/** @type {(title: string, field: "rate" | "lag_seconds", names: string[], samples: Sample[]) => HTMLElement} */
function chart(title, field, names, samples) {
  const [width, height, left] = [innerWidth < 760 ? 340 : 580, 150, 52];
  const times = samples.map((sample) => Date.parse(sample.time) / 1000);
  const end = times.at(-1) ?? 0;
  const minutes = Math.min(CHART_SECONDS / 60, Math.max(1, Math.ceil((end - (times[0] ?? 0)) / 60)));
  const highest = Math.max(1, ...samples.flatMap((sample) => names.map((name) => sample.entries[name]?.[field] ?? 0)));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const top = Math.ceil(highest / unit) * unit;
  /** @type {(value: number) => number} */
  const level = (value) => 10 + (1 - value / top) * (height - 34);
  /** @type {(name: string) => string} */
  const line = (name) =>
    samples
      .map((sample, index) => {
        const [value, age] = [sample.entries[name]?.[field], (end - times[index]) / 60 / minutes];
        if (typeof value !== "number" || age > 1) return "|";
        return `${(left + (1 - age) * (width - left - 2)).toFixed(1)},${level(value).toFixed(1)} `;
      })
      .join("")
      .split("|")
      .map((run) => run && `M${run}`)
      .join("");
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: level(value), y2: level(value) }),
    svg("text", { class: "faint", x: left - 6, y: level(value) + 4, "text-anchor": "end" }, figure(value)),
  ]);
  const picture = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    ...grid,
    svg("text", { class: "faint", x: left, y: height - 4 }, `${minutes} min ago`),
    svg("text", { class: "faint", x: width, y: height - 4, "text-anchor": "end" }, "now"),
    // The first are wider, so that equal lines all show.
    ...names.map((name, index) =>
      svg("path", {
        class: `series colour${index % COLOURS}`,
        d: line(name),
        "stroke-width": Math.max(1.5, 4.5 - 1.5 * index),
      }),
    ),
  );
  const legend = names.map((name, index) => html("span", { class: `colour${index % COLOURS}` }, `━ ${name}`));
  return section(title, picture, html("div", { class: "row" }, ...legend));
}

/** @type {(status: Status) => HTMLElement[]} */
function remarks(status) {
  const { name, last_error: last } = status;
  const said = [
    ["bad", status.error],
    [toneOf(status), status.detail],
    ["bad", status.rules_error && `the last good rules are in effect, because ${status.rules_error}`],
    ...status.warnings.map((warning) => ["warn", warning]),
    [
      "faint",
      last && last.message !== status.detail
        ? `its last error, at ${last.time.slice(0, 19)}Z, was ${last.message}`
        : null,
    ],
  ];
  return said.flatMap(([tone, text]) => (tone && text ? [note(tone, `${name}: ${text}`)] : []));
}

/** @type {(statuses: Status[]) => Promise<Node[]>} */
export async function pipelineView(statuses) {
  const samples = /** @type {Sample[]} */ (await call("history"));
  const names = statuses.map((status) => status.name);
  const charts = [
    chart("Changes a second", "rate", names, samples),
    chart("Lag in seconds", "lag_seconds", names, samples),
  ];
  return [
    section("Pipeline", diagram(statuses, samples.at(-1)), ...statuses.flatMap(remarks)),
    html("div", { class: "charts" }, ...charts),
  ];
}

/** @type {(copy: Status["copies"][string] | undefined) => HTMLElement | undefined} */
function copyProgress(copy) {
  if (!copy?.estimated_rows) return copy && html("span", { class: "faint" }, "waiting");
  const bar = html("progress", { value: copy.rows, max: copy.estimated_rows });
  return html("span", {}, bar, ` ${figure(copy.rows)} of about ${figure(copy.estimated_rows)}`);
}

/** @type {(statuses: Status[]) => Node[]} */
export const tablesView = (statuses) =>
  statuses.map((status) => {
    /** @type {(keyof Counts)[]} */
    const outcomes = status.stage === "apply" ? ["filtered", "resolved", "parked"] : ["filtered"];
    const isCopying = Object.keys(status.copies).length > 0;
    const rows = [...new Set([...Object.keys(status.tables), ...Object.keys(status.copies)])].toSorted().map((name) => {
      const ops = Object.entries(status.tables[name] ?? {});
      /** @type {(outcome: keyof Counts, only?: string[]) => number} */
      const sum = (outcome, only) =>
        ops.reduce((all, [op, counts]) => all + (only?.includes(op) === false ? 0 : counts[outcome]), 0);
      const byOp = [["upsert"], ["insert"], ["update"], ["delete", "erase"]].map((only) => sum("delivered", only));
      const copy = isCopying ? [copyProgress(status.copies[name])] : [];
      return [name || "(messages)", ...copy, sum("delivered"), ...byOp, ...outcomes.map((outcome) => sum(outcome))];
    });
    const further = outcomes.map((outcome) => outcome[0].toUpperCase() + outcome.slice(1));
    const headings = [
      "Table",
      ...(isCopying ? ["Copy"] : []),
      "Delivered",
      "Copied or upserted",
      "Inserts",
      "Updates",
      "Deletes",
      ...further,
    ];
    return section(`${status.name} (${status.stage})`, table(headings, rows, "Nothing has passed yet."));
  });

/** @type {(statuses: Status[]) => Node[]} */
export const rulesView = (statuses) =>
  statuses.map((status) => {
    const rows = status.rules.map((rule) => [String(rule.line), html("code", {}, rule.rule), rule.matches]);
    const error = status.rules_error && note("bad", `The file as saved is not in effect: ${status.rules_error}`);
    return section(
      `${status.name} (${status.stage})`,
      error,
      table(["Line", "Rule", "Matches"], rows, "No rules are loaded."),
    );
  });
