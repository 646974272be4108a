// Everything from the broker enters the page as a text node or an attribute, never as markup.

const REFRESH_MS = 2000;
const KEPT_SECONDS = 3600;
const SPAN_MIN_SECONDS = 60; // a young broker's few samples fill the chart, down to this
const GAP_PERIODS = 5; // samples further apart than this are not joined
const LONG_SPANS = { 86400: "day", 604800: "week" }; // the broker keeps fewer samples of these
const EVENTS_KEPT = 1000;
const EVENTS_SHOWN = 10;
const QUEUE_SHOWN = 50;
const GUTTER = 58; // pixels left of a chart, for its scale
const CHART_HEIGHT = 84;
const LANE_HEIGHT = 20;
const AXIS_HEIGHT = 16;

const state = { status: null, span: "hour", period: 0, samples: [], events: [], now: 0 };
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const muted = (text) => html("span", { class: "muted" }, text);
const badge = (name) => html("span", { class: `badge ${name}` }, name);
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function bytes(value) {
  if (value == null) return "unknown";
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const unit = Math.max(0, Math.floor(Math.log2(value) / 10));
  const scaled = value / 1024 ** unit;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${units[unit]}`;
}

function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${Math.floor(seconds)} s`;
  if (minutes < 60) return `${minutes}m ${Math.floor(seconds % 60)}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });
const eventTime = (event) => Date.parse(event.at) / 1000;
const weekday = (at) => new Date(at * 1000).toLocaleDateString([], { weekday: "short" });

// The time axis that every chart shares.
function makeAxis() {
  const known = state.now - (state.samples[0]?.at ?? state.now);
  const span = Math.min(Number(byId("span").value), Math.max(known, SPAN_MIN_SECONDS));
  const width = byId("cards").clientWidth - 34; // less a section's padding and border
  const start = state.now - span;
  const x = (at) => GUTTER + (Math.max(0, at - start) / span) * (width - GUTTER);
  return { start, span, width, x };
}

// Each lease's time on a card: while it was held, then while its memory was on the way back.
function bandsOf(card) {
  const bands = [];
  const open = new Map();
  const move = (lease, at, phase) => {
    if (open.has(lease)) open.get(lease).end = at;
    open.delete(lease);
    if (!phase) return;
    bands.push({ lease, phase, start: at, end: state.now });
    open.set(lease, bands.at(-1));
  };
  const phaseAfter = {
    "lease.granted": "held", "lease.resumed": "held", "lease.released": "returning",
    "lease.parked": null, "lease.freed": null, "lease.interrupted": null, "lease.written_off": null,
  };

  for (const event of state.events)
    if (event.card === card && event.kind in phaseAfter)
      move(event.lease, eventTime(event), phaseAfter[event.kind]);
  // A long lease can be older than every event still kept.
  for (const lease of state.status.leases)
    if (lease.card === card && lease.state !== "parked" && !bands.some((b) => b.lease === lease.id))
      move(lease.id, state.now - lease.age_seconds, "held");
  return bands;
}

// The events do not reach back a day, but each sample names a lease that held the card.
function sampledBandsOf(card) {
  const bands = [];
  for (const { at, gpus } of state.samples) {
    const lease = gpus[card]?.lease;
    const start = Math.max(at - state.period, bands.at(-1)?.end ?? 0);
    if (lease && bands.at(-1)?.lease === lease) bands.at(-1).end = at;
    else if (lease) bands.push({ lease, phase: "held", start, end: at });
  }
  return bands;
}

function bandRect(axis, band, height) {
  const x = axis.x(band.start);
  const width = Math.max(1, axis.x(band.end) - x);
  const what = band.phase === "held" ? "held for" : "memory returning for";
  return svg("rect", { class: `band ${band.phase}`, x, width, height },
    svg("title", {}, `${band.lease}: ${what} ${duration(band.end - band.start)}`));
}

function lane(axis, bands) {
  // A nested svg clips the name to its band.
  const name = (band) => {
    const x = axis.x(band.start);
    return svg("svg", { x, width: Math.max(0, axis.x(band.end) - x) },
      svg("text", { x: 4, y: 14 }, band.lease));
  };
  return svg("svg", { class: "lane", height: LANE_HEIGHT },
    bands.map((band) => bandRect(axis, band, LANE_HEIGHT)),
    bands.filter((band) => band.phase === "held").map(name));
}

// Runs of [at, value] that have no unknown figure and no gap in them.
function runsOf(axis, pick) {
  const runs = [];
  let last = -Infinity;
  for (const sample of state.samples) {
    const value = pick(sample);
    if (value == null || sample.at < axis.start) continue;
    // A long span's sample stands for its whole period, so even one makes a line.
    if (sample.at - last > GAP_PERIODS * state.period)
      runs.push(state.span === "hour" ? [] : [[sample.at - state.period, value]]);
    runs.at(-1).push([sample.at, value]);
    last = sample.at;
  }
  return runs;
}

function timeLabels(axis) {
  const anchors = ["start", "middle", "end"];
  return svg("svg", { height: AXIS_HEIGHT }, anchors.map((anchor, i) => {
    const at = axis.start + (axis.span * i) / 2;
    const label = state.span === "hour" ? clock(at) : `${weekday(at)} ${clock(at).slice(0, 5)}`;
    return svg("text", { x: axis.x(at), y: 12, "text-anchor": anchor }, label);
  }));
}

function chart(axis, { series, title, caption, total, value, reference, bands }) {
  const runs = runsOf(axis, value);
  const references = runsOf(axis, reference);
  // A power of two above the data: against a 120 GiB ceiling, a 2 GiB job would be a flat line.
  const highest = Math.max(2 ** 20, ...[...runs, ...references].flat().map(([, v]) => v));
  const top = Math.min(2 ** Math.ceil(Math.log2(highest * 1.05)), Math.max(total ?? 0, highest));
  const y = (v) => CHART_HEIGHT - 1 - (v / top) * (CHART_HEIGHT - 7);
  const points = (run) => run.map(([at, v]) => `${axis.x(at)},${y(v)}`).join(" ");
  const closed = (run) => [[run[0][0], 0], ...run, [run.at(-1)[0], 0]];

  return html("figure", { style: `--series: var(--${series})` },
    html("figcaption", {}, html("b", {}, title), " ", caption),
    svg("svg", { height: CHART_HEIGHT, role: "img", "aria-label": `${title} over time` },
      bands.map((band) => bandRect(axis, band, CHART_HEIGHT)),
      [0, top / 2, top].flatMap((v) => [
        svg("line", { class: "grid", x1: GUTTER, x2: axis.width, y1: y(v), y2: y(v) }),
        svg("text", { y: Math.min(y(v) + 4, CHART_HEIGHT - 1) }, v ? bytes(v) : "0"),
      ]),
      runs.map((run) => svg("polygon", { class: "area", points: points(closed(run)) })),
      runs.map((run) => svg("polyline", { class: "line", points: points(run) })),
      references.map((run) => svg("polyline", { class: "reference", points: points(run) }))));
}

function poolChart(axis, gpu, bands, series, prefix) {
  const [total, used] = [gpu[`${prefix}total`], gpu[`${prefix}used`]];
  const reference = (sample) => sample?.gpus[gpu.card]?.[`${prefix}baseline`];
  const baseline = reference(state.samples.at(-1));
  return total != null && chart(axis, {
    series, total, bands, reference,
    title: series.toUpperCase(),
    caption: [`${bytes(used)} of ${bytes(total)} `, muted(`· baseline ${bytes(baseline)}, dashed`)],
    value: (sample) => sample.gpus[gpu.card]?.[`${prefix}used`],
  });
}

const holding = (row) => joined(
  row.used > 0 && `VRAM ${bytes(row.used)}`,
  row.gtt_used > 0 && `GTT ${bytes(row.gtt_used)}`,
  row.host_used > 0 && `host ${bytes(row.host_used)}`);

// A waiter has no use to show yet.
const budgets = (row) => [["VRAM", "vram"], ["host", "host"]].map(([label, key]) => {
  const [budget, used] = [row[`${key}_needs`], row[`${key}_charged`]];
  return budget > 0 && html("div", { class: "muted" },
    used != null && html("meter", { value: Math.min(used, budget), max: budget }),
    `${label} ${used == null ? "" : `${bytes(used)} of `}${bytes(budget)} ${row.budget}`);
});

function cardSection(axis, gpu) {
  const here = (row) => row.card === gpu.card;
  const bands = (state.span === "hour" ? bandsOf : sampledBandsOf)(gpu.card)
    .filter((band) => band.end > axis.start);
  const idle = gpu.scheduled ? "No lease." : "Not scheduled.";

  return html("section", {},
    html("h2", {}, `${gpu.card} ${gpu.name ?? ""} `,
      muted(joined(gpu.arch, gpu.apu && "APU", gpu.addr))),
    html("ol", { "data-empty": gpu.passthrough ? "Passed through to a virtual machine." : idle },
      state.status.leases.filter(here).map((lease) =>
        html("li", {}, badge(lease.state), " ", html("b", {}, lease.id), " ",
          lease.over_budget && [html("span", { class: "badge stuck" }, "over budget"), " "],
          muted(joined(lease.user, duration(lease.age_seconds), holding(lease), lease.command)),
          budgets(lease))),
      state.status.squatters.filter(here).map((row) =>
        html("li", {}, badge("stowaway"), " ", html("b", {}, row.name), " ",
          muted(joined(`PID ${row.pid}`, holding(row)))))),
    html("figure", {},
      html("figcaption", {}, html("b", {}, "Leases"), " ",
        muted("· grey while held, amber while their memory returns")),
      lane(axis, bands)),
    poolChart(axis, gpu, bands, "vram", ""),
    poolChart(axis, gpu, bands, "gtt", "gtt_"),
    timeLabels(axis));
}

function hostCharts(axis, { ram_available, ram_total, ram_floor }) {
  return [
    chart(axis, {
      series: "host", title: "Host headroom", total: ram_total, bands: [],
      caption: [`${bytes(ram_available)} of ${bytes(ram_total)} `,
        muted(`· floor ${bytes(ram_floor)}, dashed`)],
      value: (sample) => sample.ram_available,
      reference: () => ram_floor,
    }),
    timeLabels(axis),
  ];
}

const alertsOf = ({ host, gpus, leases, state_error }) => [
  state_error,
  gpus.length === 0 && "The broker has found no card.",
  (host.ram_machine_available ?? host.ram_available ?? Infinity) < host.ram_floor &&
    "Host headroom is under its floor, so APU leases wait.",
  ...gpus.map((gpu) => gpu.probe_error && `${gpu.card} cannot be read: ${gpu.probe_error}`),
  ...leases.map((lease) => lease.state === "stuck" && `${lease.id} is stuck: ${lease.reason}`),
].filter(Boolean);

function queueRows(waiting) {
  const rows = waiting.slice(0, QUEUE_SHOWN).map((row) =>
    html("li", {}, `${row.position}. `, html("b", {}, row.id), " ",
      muted(joined(row.user, row.priority, duration(row.age_seconds),
        row.estimate_start_s >= 1 && `starts in about ${duration(row.estimate_start_s)}`)),
      html("div", {}, row.reason), budgets(row)));
  const more = waiting.length - rows.length;
  return more > 0 ? [...rows, html("li", {}, muted(`and ${more} more`))] : rows;
}

const modelRow = (model) =>
  html("li", {}, html("b", {}, model.name), " ",
    muted(joined(model.state, model.bytes > 0 && bytes(model.bytes),
      `loads ${model.loads ?? 0}`, `waits ${model.waits ?? 0}`,
      model.tokens_per_second > 0 && `${model.tokens_per_second} tokens/s`)));

const serverRows = (server) => [
  html("h2", {}, `${server.name} `, muted(joined(server.url, server.user))),
  html("ol", { "data-empty": "No model has been asked for yet." },
    server.models.filter((model) => model.loads > 0 || model.state !== "unloaded").map(modelRow)),
];

const eventRow = (event) =>
  html("li", {}, muted(clock(eventTime(event))), " ", html("b", {}, event.kind), " ",
    event.lease ?? event.card, " ", muted(event.detail));

function render() {
  const { status } = state;
  if (!status) return;
  const axis = makeAxis();
  const show = (id, nodes) => byId(id).replaceChildren(...nodes);

  byId("origin").textContent = joined(status.version, status.sysroot && "reading a sysroot");
  show("alerts", alertsOf(status).map((text) => html("div", { class: "alert" }, text)));
  show("cards", status.gpus.map((gpu) => cardSection(axis, gpu)));
  show("host", hostCharts(axis, status.host));
  show("servers", status.engines.flatMap(serverRows));
  show("queue", queueRows(status.waiting));
  show("events", state.events.slice(-EVENTS_SHOWN).reverse().map(eventRow));
}

function showConnection(name) {
  byId("connection").className = `badge ${name}`;
  byId("connection").textContent = name;
}

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  byId("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

async function refresh() {
  // A long span's newest sample keeps changing, so it is fetched again.
  const span = LONG_SPANS[byId("span").value] ?? "hour";
  const kept = span !== state.span ? [] : state.samples.slice(0, span === "hour" ? undefined : -1);
  const timeline = await (await get(`v1/timeline?span=${span}&since=${kept.at(-1)?.at ?? 0}`)).json();
  state.status = await (await get("v1/status")).json();
  const oldest = timeline.now - Math.max(KEPT_SECONDS, Number(byId("span").value));
  const samples = [...kept, ...timeline.samples].filter((sample) => sample.at > oldest);
  Object.assign(state, { span, samples, period: timeline.period, now: timeline.now });
  // A broker that lost its state numbers its events from 1 again.
  if (state.status.last_event < state.events[0]?.seq) location.reload();
  showConnection("live");
  render();
}

// By fetch, since EventSource cannot send the token.
async function followEvents() {
  const response = await get(`v1/events?since=${state.events.at(-1)?.seq ?? 0}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = "", read; !(read = await reader.read()).done;) {
    const lines = (partial + read.value).split("\n");
    partial = lines.pop();
    const events = lines.filter((line) => line.startsWith("data: "))
      .map((line) => JSON.parse(line.slice("data: ".length)));
    state.events = [...state.events, ...events].slice(-EVENTS_KEPT);
    if (events.length > 0) render();
  }
}

async function repeat(step) {
  for (;;) {
    await step().catch(() => showConnection("offline"));
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  location.reload();
});
byId("span").addEventListener("change", () => refresh().catch(() => showConnection("offline")));
addEventListener("resize", render);
repeat(refresh);
repeat(followEvents);
